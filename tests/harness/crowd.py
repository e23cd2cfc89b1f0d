"""Readers and destinations by the thousand, which cost their own process little."""

import asyncio
import json
import re
import resource
import socket
import threading

from . import eventually
from .gateway import TOKEN

resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)

# One caller may ask only so many endpoints for their consent.
ENDPOINTS_EACH = 50


def ask_without_reading(url: str, cleanup, *headers: str, small_buffer: bool = False) -> socket.socket:
    address, path = re.fullmatch(r"http://([^/]+)(/.*)", url).groups()
    host, port = address.split(":")
    line = cleanup.enter_context(socket.socket())
    if small_buffer:
        line.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    line.settimeout(30)
    line.connect((host, int(port)))
    line.sendall("\r\n".join([f"GET {path} HTTP/1.1", f"Host: {address}", *headers, "", ""]).encode())
    return line


def open_stream(site, cleanup, channel: str = "help", after: str = "now", **options) -> socket.socket:
    url = f"{site.api}/api/v1/events/{channel}?after={after}"
    return ask_without_reading(url, cleanup, f"Authorization: Bearer {TOKEN}", "Accept: text/event-stream", **options)


def read_until(line: socket.socket, words: bytes) -> None:
    seen = b""
    while words not in seen:
        piece = line.recv(1 << 20)
        assert piece, seen
        seen = seen[-len(words) :] + piece


def subscribers(count: int) -> list:
    """The settings of enough principals for so many webhooks."""
    return [f'[principal.p{it}]\ntoken = "p{it}-{TOKEN}"' for it in range(count // ENDPOINTS_EACH + 1)]


class Webhooks:
    """Any number of webhooks on one port. Each agrees, and then answers with `status`, or never if that is None."""

    def __init__(self, cleanup, status=204):
        self.status, self.posts, self.loop = status, 0, asyncio.new_event_loop()
        server = self.loop.run_until_complete(asyncio.start_server(self._serve, "127.0.0.1", backlog=4096))
        self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        threading.Thread(target=self.loop.run_forever, daemon=True).start()
        cleanup.callback(self.loop.call_soon_threadsafe, server.close)

    async def _serve(self, reader, writer):
        try:
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                body = await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
                if b'"type":"confirmation"' in body:
                    code = json.loads(body)["code"].encode()
                    writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(code), code))
                    continue
                self.posts += 1
                if self.status:
                    writer.write(b"HTTP/1.1 %d Done\r\nContent-Length: 0\r\n\r\n" % self.status)
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    def subscribe(self, site, channels: list) -> None:
        """The site needs `subscribers` for one webhook on each of the channels."""
        asked = []
        for number, channel in enumerate(channels):
            token, wanted = f"p{number // ENDPOINTS_EACH}-{TOKEN}", dict(
                channel=channel, endpoint=f"{self.url}/{number}"
            )
            answer = site.ask(token, "POST", "subscriptions", wanted)
            assert answer.status == 202, answer
            asked.append((token, f"subscriptions/{answer.json()['id']}"))
        for token, path in asked:
            eventually(lambda: site.ask(token, "GET", path).json()["state"] == "active", "consent")

    def wait_for(self, posts: int, patience: float = 30) -> None:
        eventually(lambda: self.posts >= posts, lambda: f"{posts} posts, and not {self.posts}", patience)
