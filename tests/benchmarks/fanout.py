"""The CPU that one event takes to reach a thousand readers, beside release 0.1."""

import re
import socket
import subprocess
import threading
import time
from pathlib import Path

from harness import crowd, eventually, unique
from harness.gateway import BINARY, Gateway, http, released_binary
from harness.webhook import ALLOW_LOOPBACK

from .measuring import compare, cpu_seconds
from .nginx import start_nginx

READERS, EVENTS = 1000, 10
# What follows from a delivery, such as storing its cursor, counts too.
SETTLE = 0.3
NCHAN = """
    location /pub { nchan_publisher; nchan_channel_id help; }
    location /sub { nchan_subscriber eventsource; nchan_channel_id help; nchan_subscriber_first_message newest; }
"""


def per_event(pids: list, deliver):
    """`deliver` sends a text, and returns once all have it."""

    def once():
        deliver(unique("line") + " " + "x" * 200)
        time.sleep(SETTLE)

    def measure():
        before = sum(map(cpu_seconds, pids))
        for _ in range(EVENTS):
            once()
        return {"cpu_ms": round((sum(map(cpu_seconds, pids)) - before) / EVENTS * 1000, 2)}

    once(), once()
    return measure


def to_streams(publish, streams: list):
    def deliver(text):
        publish(text)
        # The readers would otherwise take the server's cores.
        time.sleep(SETTLE)
        for stream in streams:
            crowd.read_until(stream, text.encode())

    for stream in streams:
        crowd.read_until(stream, b"\r\n\r\n")
    return deliver


def streams(site: Gateway, cleanup):
    site.start()
    opened = [crowd.open_stream(site, cleanup) for _ in range(READERS)]
    return to_streams(lambda text: site.publish("help", text), opened)


def nchan(folder: Path, cleanup):
    url = start_nginx(folder, cleanup, NCHAN, modules=["ngx_nchan_module"])
    opened = [crowd.ask_without_reading(url + "sub", cleanup, "Accept: text/event-stream") for _ in range(READERS)]
    workers = subprocess.check_output(["pgrep", "-P", (folder / "nginx.pid").read_text().strip()]).split()
    return per_event(list(map(int, workers)), to_streams(lambda text: http(url + "pub", text.encode()), opened))


def webhooks(site: Gateway, cleanup):
    receiver = crowd.Webhooks(cleanup)
    site.configure(*crowd.subscribers(READERS))
    receiver.subscribe(site.start(), ["help"] * READERS)

    def deliver(text):
        wanted = receiver.posts + READERS
        site.publish("help", text)
        receiver.wait_for(wanted)

    return deliver


class Router:
    """Stands in for an XMPP server, since a thousand joins would keep a real one busy with a million stanzas."""

    def __init__(self, cleanup):
        self.listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.line, self.subjects, self.lines, self.writing = None, 0, 0, threading.Lock()
        threading.Thread(target=self._serve, daemon=True).start()

    def send(self, xml: bytes) -> None:
        with self.writing:
            self.line.sendall(xml)

    def _serve(self):
        self.line, _ = self.listener.accept()
        self.line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        crowd.read_until(self.line, b"'>")
        self.send(
            b"<stream:stream xmlns='jabber:component:accept' xmlns:stream='http://etherx.jabber.org/streams' id='1'>"
        )
        crowd.read_until(self.line, b"</handshake>")
        self.send(b"<handshake/>")
        rest = b""
        while piece := self.line.recv(1 << 20):
            data = rest + piece
            end = max(data.rfind(tag) + len(tag) * (tag in data) for tag in (b"</iq>", b"</message>", b"</presence>"))
            whole, rest = data[: max(end, 0)], data[max(end, 0) :]
            self.subjects += whole.count(b"<subject")
            self.lines += whole.count(b"<body>")
            # A ping to the component's own domain comes back to it.
            for ping in re.findall(rb"<iq [^>]*fence-.*?</iq>", whole):
                self.send(ping)


def room(site: Gateway, cleanup):
    router = Router(cleanup)
    server = f"127.0.0.1:{router.listener.getsockname()[1]}"
    site.configure(
        f'[adapter.service]\ntype = "xmpp-component"\ndomain = "b.example"\nserver = "{server}"\nsecret = "s"'
    )
    site.start().wait_up()
    for number in range(READERS):
        join = "<x xmlns='http://jabber.org/protocol/muc'/>"
        router.send(
            f"<presence from='u{number}@example.org/pc' to='#help@b.example/u{number}'>{join}</presence>".encode()
        )
        eventually(lambda: router.subjects > number - 20, "the joins", pause=0.002)
    eventually(lambda: router.subjects == READERS, "the last joins")

    def deliver(text):
        wanted = router.lines + READERS
        site.publish("help", text)
        eventually(lambda: router.lines >= wanted, "the lines")

    return deliver


def run(folder: Path, cleanup, kinds=(streams, webhooks, room)) -> None:
    for kind in kinds:
        sites, contenders = [], {}
        for name, binary in [("windrose", BINARY), ("release 0.1", released_binary())]:
            sites.append(site := Gateway(folder / unique("site"), http=ALLOW_LOOPBACK, binary=binary))
            cleanup.callback(site.kill)
            deliver = kind(site, cleanup)
            contenders[name] = per_event([site.process.pid], deliver)
        if kind is streams:
            contenders["nchan"] = nchan(folder, cleanup)
        compare(f"One event to {READERS:,}: {kind.__name__}", ["cpu_ms"], contenders, 3)
        for site in sites:
            site.kill()
