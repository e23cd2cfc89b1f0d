"""Real NATS nodes on loopback, and gateways that share them."""

import json
import signal
import subprocess

from . import eventually
from .gateway import TOKEN, http
from .websub import free_port


class Node:
    def __init__(self, folder, name, settings):
        self.name, self.port, self.monitor = name, free_port(), free_port()
        self.file, self.url = folder / f"{name}.conf", f"nats://127.0.0.1:{self.port}"
        own = f"server_name: {name}\nlisten: 127.0.0.1:{self.port}\nhttp: 127.0.0.1:{self.monitor}\n"
        self.file.write_text(
            f'{own}log_file: "{folder}/{name}.log"\njetstream {{store_dir: "{folder}/{name}"}}\n{settings}'
        )
        self.start()

    def start(self):
        self.process = subprocess.Popen(["/usr/sbin/nats-server", "-c", self.file])

    def kill(self):
        self.process.kill()
        self.process.wait()

    def report(self):
        try:
            return http(f"http://127.0.0.1:{self.monitor}/jsz?streams=true&config=true").json()
        except OSError:
            return {}

    def streams(self):
        accounts = self.report().get("account_details", [])
        return {stream["name"]: stream for account in accounts for stream in account.get("stream_detail", [])}


class Cluster:
    def __init__(self, folder, cleanup, size=3, settings="max_payload: 8MB"):
        folder.mkdir()
        ports = [free_port() for _ in range(size)]
        routes = json.dumps([f"nats://127.0.0.1:{port}" for port in ports])
        joined = [f"cluster {{name: lab, listen: 127.0.0.1:{port}, routes: {routes}}}" * (size > 1) for port in ports]
        self.nodes = [Node(folder, f"n{place}", f"{settings}\n{lines}") for place, lines in enumerate(joined)]
        for node in self.nodes:
            cleanup.callback(node.kill)

        def is_ready(report):
            return report and (size == 1 or report.get("meta_cluster", {}).get("leader"))

        eventually(lambda: all(is_ready(node.report()) for node in self.nodes), "NATS")

    def table(self, member, **more):
        keys = dict(nats=[node.url for node in self.nodes], member=member) | more
        return "[store]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())

    def leader(self, stream="windrose_log"):
        def leads(node):
            return node.streams().get(stream, {}).get("cluster", {}).get("leader") == node.name

        return eventually(lambda: next(filter(leads, self.nodes), None), "a leader")

    def send_signal(self, number):
        for node in self.nodes:
            node.process.send_signal(number)


def holdings(site):
    answer = site.ask(TOKEN, "GET", "status")
    return {member["name"]: member["holds"] for member in answer.json().get("members", [])}


def freeze(site):
    site.process.send_signal(signal.SIGSTOP)


def thaw(site):
    site.process.send_signal(signal.SIGCONT)
