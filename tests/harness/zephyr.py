"""People in the realm that `tests/lab/zephyr` runs, using the real zwrite and libzephyr."""

import json
import os
import subprocess
import threading

from . import Collector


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


def zwrite(klass, instance, text, user="alice"):
    """Signed zwrite gives up at random on long text, and stops at a NUL; `send` takes those."""
    command = ["zephyr-as", user, "zwrite", "-q", "-n", "-c", klass, "-i", instance, "-m", text]
    subprocess.run(command, check=True, env=os.environ | {"LC_ALL": "C.UTF-8"})


def send(klass, instance, body, *options, user="alice"):
    """Sends a whole body, signature and all, through libzephyr. Returns the server's word."""
    command = ["zephyr-as", user, os.environ["ZEPHYR_PEER"], "send", "-c", klass, "-i", instance, "--raw", *options]
    return json.loads(subprocess.run(command, input=body, stdout=subprocess.PIPE).stdout)["result"]


def server(action):
    subprocess.run(["zephyr-server", action], check=True)


def restart():
    """A fresh zephyrd, and a zhm that has found it."""
    server("crash")
    server("start")
    subprocess.run(["zephyr-restart-hm"], check=True)


def kadmin(query):
    subprocess.run(["kadmin.local", "-q", query], check=True, capture_output=True)


class Listener(Collector):
    """A subscriber to whole classes, or to triples. `received` has the messages that gateways sent."""

    def __init__(self, *classes, user="bob"):
        command = [
            "zephyr-as",
            user,
            os.environ["ZEPHYR_PEER"],
            "listen",
            *(name if "," in name else f"{name},*,*" for name in classes),
        ]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE)
        assert json.loads(self.process.stdout.readline())["ready"]
        self.notices = []
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        for line in self.process.stdout:
            self.notices.append(json.loads(line))

    def relayed(self):
        return [notice for notice in self.notices if notice["other_fields"]]

    def received(self):
        return [notice["fields"][-1].removesuffix("\n") for notice in self.relayed()]

    def close(self):
        self.process.kill()
        self.process.wait()
