"""People in the realm that `tests/lab/zephyr` runs, using the real zwrite and libzephyr."""

import json
import os
import subprocess
import threading
from pathlib import Path

from . import Collector, eventually, unique


def has_kerberos():
    return os.environ["ZEPHYR_FLAVOUR"] == "krb5"


def realm():
    return os.environ["ZEPHYR_REALM"]


def shown(user):
    """How the gateway names a user. Without Kerberos, nobody can prove who they are."""
    return user if has_kerberos() else f"{user} (unverified)"


def adapter(name="campus", user="gateway", servers=None):
    keytab = f'keytab = "{os.environ["ZEPHYR_LAB"]}/home/{user}/keytab"' if has_kerberos() else ""
    return f"""
        [adapter.{name}]
        type = "zephyr-client"
        servers = {json.dumps(servers or [os.environ["ZEPHYR_SERVER"]])}
        realm = "{realm()}"
        principal = "{user}@{realm()}"
        {keytab}
    """


def server_adapter():
    proof = f'keytab = "{os.environ["ZEPHYR_SERVER_KEYTAB"]}"' if has_kerberos() else "trust_claims = true"
    return f'[adapter.zephyrd]\ntype = "zephyr-server"\nrealm = "{realm()}"\n{proof}'


def principal(user):
    return f"{user}@{realm()}"


def run(user, *command, **options):
    """The exit status of one of Zephyr's programs, and all that it printed."""
    output = dict(stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=os.environ | {"LC_ALL": "C.UTF-8"})
    result = subprocess.run(["zephyr-as", user, *command], **output, **options)
    return result.returncode, result.stdout.decode(errors="surrogateescape")


def peer(user, *arguments, **options):
    return json.loads(run(user, os.environ["ZEPHYR_PEER"], *arguments, **options)[1])


def verdict(user, klass, instance, body=b"\0hi", *options):
    """Sends a whole body through libzephyr. Returns the server's answer, such as `SERVACK SENT`."""
    answer = peer(user, "send", "-c", klass, "-i", instance, "--raw", *options, input=body)
    return f"{answer['ack']} {answer['result']}"


def zwrite(klass, instance, text, user="alice", patience=None):
    """Signed zwrite gives up at random on long text, and stops at a NUL; `send` takes those."""
    command = ["zephyr-as", user, "zwrite", "-q", "-n", "-c", klass, "-i", instance, "-m", text]
    subprocess.run(command, check=True, env=os.environ | {"LC_ALL": "C.UTF-8"}, timeout=patience)


def send(klass, instance, body, *options, user="alice"):
    """Sends a whole body, signature and all, through libzephyr. Returns the server's word."""
    return verdict(user, klass, instance, body, *options).split()[1]


def server(action):
    subprocess.run(["zephyr-server", action], check=True)


def restart():
    """A fresh zephyrd, and a zhm that has found it."""
    server("crash")
    server("start")
    restart_host_manager()


def restart_host_manager():
    subprocess.run(["zephyr-restart-hm"], check=True)


def kadmin(query):
    subprocess.run(["kadmin.local", "-q", query], check=True, capture_output=True)


class Listener(Collector):
    """A subscriber to whole classes, or to triples. `received` has the messages that gateways sent."""

    def __init__(self, *classes, user="bob", defaults=True):
        command = [
            "zephyr-as",
            user,
            os.environ["ZEPHYR_PEER"],
            "listen",
            *([] if defaults else ["--no-defaults"]),
            *(name if "," in name else f"{name},*,*" for name in classes),
        ]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE)
        self.user, self.port = user, json.loads(self.process.stdout.readline())["port"]
        self.notices = []
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        for line in self.process.stdout:
            self.notices.append(json.loads(line))

    def listing(self, asker=None):
        return peer(asker or self.user, "subs", "--port", str(self.port))["subscriptions"]

    def control(self, opcode, body="", *options, user=None):
        options = ["-O", opcode, "--port", str(self.port), *options]
        return verdict(user or self.user, "ZEPHYR_CTL", "CLIENT", body.encode(), *options)

    def drain(self):
        """All notices since the last call. It subscribes to a class of its own, and waits for a notice there."""
        last = unique("last")
        assert self.control("SUBSCRIBE_NODEFS", f"{last}\0*\0\0") == verdict(self.user, last, "") == "SERVACK SENT"
        eventually(lambda: self.notices and self.notices[-1]["class"] == last, "the last notice")
        self.control("UNSUBSCRIBE", f"{last}\0*\0\0")
        drained, self.notices = self.notices[:-1], []
        return drained

    def texts(self):
        return [notice["fields"][-1] for notice in self.drain()]

    def relayed(self):
        return [notice for notice in self.notices if notice["other_fields"]]

    def received(self):
        return [notice["fields"][-1].removesuffix("\n") for notice in self.relayed()]

    def close(self):
        self.process.kill()
        self.process.wait()


class Windowgram(Collector):
    """A running zwgc. `received` has the lines that it has shown."""

    def __init__(self, user):
        home = Path(os.environ["ZEPHYR_LAB"], "home", user)
        self.output, port_file = home / "shown", home / "wg"
        port_file.unlink(missing_ok=True)
        command = ["zephyr-as", user, "zwgc", "-nofork", "-ttymode", "-default", "plain"]
        with self.output.open("w") as output:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        eventually(lambda: "personal" in run(user, "zctl", "retrieve")[1], lambda: f"zwgc; it said {self.received()}")

    def received(self):
        return [line.strip() for line in self.output.read_text().splitlines() if line.strip()]

    def close(self):
        self.process.terminate()
        self.process.wait()
