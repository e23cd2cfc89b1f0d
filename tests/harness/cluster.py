"""Real NATS nodes on loopback, and gateways that share them."""

import base64
import hashlib
import itertools
import json
import signal
import socket
import subprocess
import time

from . import eventually
from .gateway import TOKEN, http
from .network import Relay
from .websub import free_port


class Node:
    def __init__(self, folder, name, settings, limit):
        self.name, self.port, self.monitor = name, free_port(), free_port()
        self.file, self.url = folder / f"{name}.conf", f"nats://127.0.0.1:{self.port}"
        own = f"server_name: {name}\nlisten: 127.0.0.1:{self.port}\nhttp: 127.0.0.1:{self.monitor}\n"
        self.file.write_text(
            f'{own}log_file: "{folder}/{name}.log"\njetstream {{store_dir: "{folder}/{name}"\n{limit}}}\n{settings}'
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

    def serves_a_gateway(self):
        connections = http(f"http://127.0.0.1:{self.monitor}/connz").json()["connections"]
        return any(connection.get("name") == "windrose" for connection in connections)

    def streams(self):
        accounts = self.report().get("account_details", [])
        return {stream["name"]: stream for account in accounts for stream in account.get("stream_detail", [])}


class Cluster:
    def __init__(self, folder, cleanup, size=3, settings="max_payload: 16MB", limit="", can_be_cut=False):
        """With `can_be_cut`, each node reaches each other one through a relay of its own."""
        folder.mkdir()
        ports = [free_port() for _ in range(size)]
        pairs = itertools.permutations(range(size), 2) if can_be_cut else []
        self.relays = {(near, far): Relay(ports[far]) for near, far in pairs}
        for relay in self.relays.values():
            cleanup.callback(relay.close)

        def joining(place):
            addresses = [relay.address for (near, _), relay in self.relays.items() if near == place]
            routes = [f"nats://{it}" for it in addresses or [f"127.0.0.1:{port}" for port in ports]]
            # Nodes tell each other their addresses, and would then connect directly.
            hiding = f'advertise: "{self.relays[(place + 1) % size, place].address}", ' if can_be_cut else ""
            return f"cluster {{name: lab, listen: 127.0.0.1:{ports[place]}, {hiding}routes: {json.dumps(routes)}}}"

        joined = [joining(place) if size > 1 else "" for place in range(size)]
        self.nodes = [Node(folder, f"n{place}", f"{settings}\n{lines}", limit) for place, lines in enumerate(joined)]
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
            found = node.streams().get(stream)
            return found and (len(self.nodes) == 1 or found["cluster"].get("leader") == node.name)

        return eventually(lambda: next(filter(leads, self.nodes), None), "a leader")

    def cut_off(self, node):
        """Its clients stay connected, and nothing passes between it and the other nodes."""
        for pair, relay in self.relays.items():
            relay.swallows = self.nodes.index(node) in pair

    def send_signal(self, number):
        for node in self.nodes:
            node.process.send_signal(number)


class Streams:
    """Reads and writes a site's streams, as a gateway of another version would."""

    RECORDS, LOG = "KV_windrose", "windrose_log"

    def __init__(self, cluster):
        self.node = cluster.nodes[0]

    def request(self, subject, body=b""):
        with socket.create_connection(("127.0.0.1", self.node.port), 30) as line, line.makefile("rb") as answers:
            line.sendall(b'CONNECT {"verbose":false}\r\nSUB answer 1\r\n')
            line.sendall(b"PUB %s answer %d\r\n%s\r\n" % (subject.encode(), len(body), body))
            heading = next(it for it in answers if it.startswith(b"MSG"))
            return json.loads(answers.read(int(heading.split()[-1])))

    def info(self, stream):
        return self.request(f"$JS.API.STREAM.INFO.{stream}")

    def describe_as(self, description):
        for stream in (self.RECORDS, self.LOG):
            config = self.info(stream)["config"] | {"description": description}
            assert "error" not in self.request(f"$JS.API.STREAM.UPDATE.{stream}", json.dumps(config).encode())

    def find(self, stream, words):
        """The subject and the body of the newest message that holds these bytes."""
        for seq in range(self.info(stream)["state"]["last_seq"], 0, -1):
            answer = self.request(f"$JS.API.STREAM.MSG.GET.{stream}", json.dumps({"seq": seq}).encode())
            body = base64.b64decode(answer.get("message", {}).get("data", ""))
            if words in body:
                return answer["message"]["subject"], body
        raise LookupError(words)

    def put_record(self, key, value):
        digest = hashlib.sha256(len(key.encode()).to_bytes(8, "big") + key.encode()).hexdigest()[:32]
        heading = json.dumps({"key": key, "by": 1}).encode()
        assert "error" not in self.request(f"$KV.windrose.{digest}", heading + b"\n" + value)

    def find_record(self, words):
        heading, value = self.find(self.RECORDS, words)[1].split(b"\n", 1)
        return json.loads(heading)["key"], value


class Publisher:
    """Publishes straight to a stream's leader, on one connection, and does as little else as it can."""

    def __init__(self, cluster):
        self.cluster, self.serial = cluster, itertools.count()
        config = json.dumps(dict(name="direct", subjects=["direct.>"], num_replicas=len(cluster.nodes)))
        with self._connect(cluster.nodes[0]) as line:
            line.sendall(f"PUB $JS.API.STREAM.CREATE.direct acks {len(config)}\r\n{config}\r\n".encode())
            cluster.leader("direct")

    def _connect(self, node):
        line = socket.create_connection(("127.0.0.1", node.port), 30)
        line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        line.sendall(b'CONNECT {"verbose":false,"headers":true}\r\nSUB acks 1\r\n')
        return line

    def load(self, keyed=False, at_once=64, seconds=5):
        plain = b"PUB direct.0 acks 256\r\n" + b"x" * 256 + b"\r\n"
        headed = b"HPUB direct.%d acks 39 295\r\nNATS/1.0\r\nNats-Msg-Id: %012d\r\n\r\n" + b"x" * 256 + b"\r\n"

        def more(count):
            return (
                b"".join(headed % (it % 100, it) for it in itertools.islice(self.serial, count))
                if keyed
                else plain * count
            )

        with self._connect(self.cluster.leader("direct")) as line:
            began, done, rest = time.monotonic(), 0, b""
            line.sendall(more(at_once))
            while time.monotonic() < began + seconds:
                lines, _, rest = (rest + line.recv(1 << 16)).rpartition(b"\n")
                assert b'"error"' not in lines and b"-ERR" not in lines, lines
                done += (acknowledged := lines.count(b'"seq"'))
                line.sendall(more(acknowledged) + b"PONG\r\n" * lines.count(b"PING"))
        return {"requests_per_s": round(done / seconds)}


def holdings(site):
    answer = site.ask(TOKEN, "GET", "status")
    return {member["name"]: member["holds"] for member in answer.json().get("members", [])}


def freeze(site):
    site.process.send_signal(signal.SIGSTOP)


def thaw(site):
    site.process.send_signal(signal.SIGCONT)
