"""The real BarnOwl, in a terminal of its own."""

import json
import os
import subprocess
from pathlib import Path

from . import Collector, eventually, unique

CONFIG = r"""
use JSON::PP;
sub note_down {
    open(my $file, ">>", "%s");
    print $file encode_json(shift), "\n";
    close($file);
}
$BarnOwl::Hooks::receiveMessage->add(sub {
    my $message = shift;
    note_down({map { $_ => $message->{$_} } qw(class instance opcode sender zsig body)}) if $message->is_zephyr;
});
1;
"""


class BarnOwl(Collector):
    """`received` has each personal as `sender/instance: text`."""

    def __init__(self, user, folder, buddies=()):
        self.folder = folder / unique("owl")
        self.folder.mkdir()
        self.notes, config = self.folder / "notes", self.folder / "config.pl"
        self.notes.touch()
        config.write_text(CONFIG % self.notes)
        self.buddies = Path(os.environ["ZEPHYR_LAB"], "home", user, ".anyone")
        self.buddies.write_text("".join(f"{name}\n" for name in buddies))
        command = ["zephyr-as", user, "barnowl", "-c", config, "-s", self.folder]
        self._tmux("new-session", "-d", "-x", "120", "-y", "60", *command)
        eventually(lambda: "Welcome to BarnOwl" in self.screen(), lambda: f"BarnOwl; it shows {self.screen()}")

    def _tmux(self, *arguments, check=True):
        command = ["tmux", "-S", self.folder / "tmux", "-f", "/dev/null", *arguments]
        environment = os.environ | {"LC_ALL": "C.UTF-8"}
        return subprocess.run(command, capture_output=True, text=True, check=check, env=environment).stdout

    def screen(self):
        return self._tmux("capture-pane", "-p")

    def _write(self, text):
        eventually(lambda: "----> " in self.screen(), lambda: f"the editor; it shows {self.screen()}")
        self._tmux("send-keys", text, "Enter", ".", "Enter")
        eventually(lambda: "----> " not in self.screen(), "the editor to close")

    def command(self, line):
        self._tmux("send-keys", ":", line, "Enter")

    def zwrite(self, arguments, text):
        self.command(f"zwrite {arguments}")
        self._write(text)

    def reply(self, text):
        """Presses `r` on the newest message."""
        self._tmux("send-keys", ">", "r")
        self._write(text)

    def notices(self):
        return [json.loads(line) for line in self.notes.read_text().splitlines(True) if line.endswith("\n")]

    def logins(self):
        return [(it["opcode"], it["instance"]) for it in self.notices() if it["class"].lower() == "login"]

    def received(self):
        realm = "@" + os.environ["ZEPHYR_REALM"]
        personals = [it for it in self.notices() if it["class"].lower() == "message" and it["opcode"] != "PING"]
        return [f"{it['sender'].removesuffix(realm)}/{it['instance']}: {it['body'].strip()}" for it in personals]

    def quit(self):
        self.command("quit")

    def close(self):
        self._tmux("kill-server", check=False)
        self.buddies.unlink(missing_ok=True)
