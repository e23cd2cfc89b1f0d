"""The built binary, with settings and a data folder of its own."""

import json
import os
import re
import signal
import subprocess
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path
from typing import NamedTuple

from . import Collector, eventually

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
BINARY = os.environ.get("TEST_BINARY", TARGET / "debug/windrose")
TOKEN = "frank-0123456789abcdef"
OPEN_RULES = '[channel."/"]\npublish = ["authenticated", "link:*"]\nsubscribe = ["authenticated"]\n'


def released_binary():
    assert "RELEASED_BINARY" in os.environ, "This needs release 0.1. Use tests/upgrade."
    return os.environ["RELEASED_BINARY"]


class Answer(NamedTuple):
    status: int
    headers: dict
    body: bytes

    def json(self):
        return json.loads(self.body)


def http(url, body=None, headers=None, method=None, patience=30):
    request = urllib.request.Request(url, body, headers or {}, method=method)
    try:
        response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=patience)
    except urllib.error.HTTPError as refusal:
        response = refusal
    with response:
        return Answer(response.status, response.headers, response.read())


def inline(keys):
    return "{" + ", ".join(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items()) + "}"


def link(name, adapter, channels, remote, **more):
    keys = dict(adapter=adapter, channels=channels, remote=remote, **more)
    return f"[link.{name}]\n" + "".join(
        f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in keys.items()
    )


class Gateway:
    def __init__(self, folder, *tables, rules=OPEN_RULES, http=None, identity=None, binary=BINARY):
        self.binary = binary
        self.folder, self.process, self.http = folder, None, {"listen": "127.0.0.1:0"} | (http or {})
        self.identity = {"realm": os.environ.get("ZEPHYR_REALM", "EXAMPLE.ORG"), "xmpp_domain": "example.org"}
        self.identity |= identity or {}
        self.settings, self.log_file = folder / "windrose.toml", folder / "log"
        folder.mkdir(exist_ok=True)
        self.configure(*tables, rules=rules)

    def configure(self, *tables, rules=OPEN_RULES):
        base = f"""
            data_dir = "{self.folder}/data"
            http = {inline(self.http)}
            metrics.listen = "127.0.0.1:0"
            log.format = "json"
            identity = {inline(self.identity)}
            [principal.frank]
            token = "{TOKEN}"
            admin = true
            [adapter.api]
            type = "queue"
        """
        self.settings.write_text("\n".join([base, rules, *tables]))

    def launch(self, *wrapper, inherits=(), **environment):
        with self.log_file.open("a") as log:
            command = [*wrapper, self.binary, "--config", self.settings]
            self.process = subprocess.Popen(command, stderr=log, pass_fds=inherits, env=os.environ | environment)

    def start(self, *wrapper, **options):
        earlier = len(self.log())
        self.launch(*wrapper, **options)

        def is_ready():
            assert self.process.poll() is None, self.log_file.read_text()
            return any(line["message"] == "ready" for line in self.log()[earlier:])

        eventually(is_ready, "the gateway to start")
        listening = {line["server"]: line["address"] for line in self.log() if line["message"] == "listening"}
        self.api, self.monitor = f"http://{listening['http']}", f"http://{listening['metrics']}"
        return self

    def wait_up(self):
        eventually(lambda: all(self.metrics("windrose_adapter_up")), "every adapter to be up")
        return self

    def wait_down(self, adapter):
        eventually(lambda: not self.metric("windrose_adapter_up", adapter=adapter), f"{adapter} to be down")

    def wait_metric(self, name, least, **labels):
        eventually(lambda: self.metric(name, **labels) >= least, f"{name} {labels} to reach {least}")

    def link_status(self):
        [only] = self.ask(TOKEN, "GET", "status").json()["links"]
        return only

    def wait_link(self, words):
        """Until the status of the one link holds these words."""
        eventually(lambda: words in json.dumps(self.link_status()), lambda: f"{words!r} in {self.link_status()}")

    def wait_delivered(self, count, adapter="bot"):
        self.wait_metric("windrose_deliveries_total", count, adapter=adapter, outcome="delivered")

    def wait_logged(self, words):
        eventually(lambda: words in self.log_file.read_text(), f"the log to say {words!r}")

    def reload(self):
        """Returns the lines that it logged."""
        earlier = len(self.log())
        self.process.send_signal(signal.SIGHUP)
        eventually(lambda: any(line["message"].startswith("reload") for line in self.log()[earlier:]), "the reload")
        return self.log()[earlier:]

    def command(self, *arguments, **variables):
        command = [self.binary, *arguments, "--config", self.settings]
        return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables, timeout=120)

    def stop(self):
        self.process.terminate()
        assert self.process.wait(20) == 0

    def kill(self):
        if self.process:
            self.process.send_signal(signal.SIGKILL)
            self.process.wait()

    def log(self):
        text = self.log_file.read_text() if self.log_file.exists() else ""
        return [json.loads(line) for line in re.findall(r"^\{.*\}\n", text, re.MULTILINE)]

    def metrics(self, name, **labels):
        lines = re.findall(rf"^{name}(\{{.*\}})? (\S+)$", http(self.monitor + "/metrics").body.decode(), re.MULTILINE)
        return [float(value) for has, value in lines if all(f'{key}="{v}"' in has for key, v in labels.items())]

    def metric(self, name, **labels):
        [value] = self.metrics(name, **labels)
        return value

    def call(self, channel, body=None, token=TOKEN, headers=None, **query):
        headers = (headers or {}) | ({"Authorization": f"Bearer {token}"} if token else {})
        if isinstance(body, (dict, list)):
            body, headers = json.dumps(body).encode(), headers | {"Content-Type": "application/json"}
        path = f"/api/v1/events/{urllib.parse.quote(channel)}?{urllib.parse.urlencode(query)}"
        return http(self.api + path, body, headers)

    def ask(self, token, method, path, body=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return http(f"{self.api}/api/v1/{path}", None if body is None else json.dumps(body).encode(), headers, method)

    def publish(self, channel, text, **fields):
        answer = self.call(channel, dict(text=text, **fields))
        assert answer.status == 201, answer
        return answer.json()

    def events(self, channel, **query):
        events = []
        while (answer := self.call(channel, **query)).status == 200:
            events += answer.json()["events"]
            query["after"] = answer.json()["next"]
        assert answer.status == 204, answer
        return events

    def audit(self, **query):
        entries = []
        while (answer := self.ask(TOKEN, "GET", f"audit?{urllib.parse.urlencode(query)}")).status == 200:
            entries += answer.json()["events"]
            query["after"] = answer.json()["next"]
        assert answer.status == 204, answer
        return entries

    def channel(self, name):
        return Channel(self, name)


class Channel(Collector):
    def __init__(self, gateway, name):
        self.gateway, self.name = gateway, name

    def received(self):
        return [event["text"] for event in self.gateway.events(self.name)]
