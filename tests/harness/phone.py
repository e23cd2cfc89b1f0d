"""People with a modern XMPP client, which `tests/lab/slixmpp_peer.py` runs."""

import json
import queue
import subprocess
import threading

from . import PATIENCE
from .gateway import ROOT
from .websub import TOOLS


class Phone:
    def __init__(self, user):
        self.user, self.messages, self.answers = user, [], queue.SimpleQueue()
        command = [TOOLS / "bin/python", "-B", ROOT / "tests/lab/slixmpp_peer.py", user]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        for line in map(json.loads, self.process.stdout):
            if "message" in line:
                self.messages.append(line["message"])
            else:
                self.answers.put(line["answer"])

    def do(self, command, **arguments):
        print(json.dumps([command, arguments]), file=self.process.stdin, flush=True)
        return self.answers.get(timeout=PATIENCE)

    def join(self, room):
        self.do("join", room=room)
        return Thread(self, room, "groupchat")

    def chat(self, person):
        return Thread(self, person, "chat")

    def close(self):
        self.process.kill()
        self.process.wait()


class Thread:
    """One room, or the chat with one person."""

    def __init__(self, phone, jid, kind):
        self.phone, self.jid, self.kind = phone, jid, kind

    def do(self, command, **arguments):
        return self.phone.do(command, to=self.jid, kind=self.kind, **arguments)

    def messages(self):
        return [it for it in self.phone.messages if it["from"].split("/")[0] == self.jid and it["type"] == self.kind]
