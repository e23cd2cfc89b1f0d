"""Stand-ins for blogs, hubs and callbacks, and Flask-WebSub's real hub."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

from . import eventually
from .gateway import ROOT, TARGET, TOKEN, http

TOOLS = TARGET / "test-tools"
ATOM = "application/atom+xml"
_ports = iter(range(11000, 16000))


def adapter(**keys):
    keys = {"type": "websub", "foreign_hosts": ["127.0.0.1"]} | keys
    return "[adapter.hub]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


def free_port():
    """Below those that the kernel hands out, so that no connection takes it before its server starts."""
    for port in _ports:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def reachable():
    """The `[http]` keys of a gateway that hubs can call back."""
    address = f"127.0.0.1:{free_port()}"
    return {"listen": address, "public_url": f"http://{address}", "allow_outbound": ["127.0.0.1/32"]}


def post_form(hub, token=TOKEN, **fields):
    form = urlencode({f"hub.{name}": value for name, value in fields.items()}, doseq=True).encode()
    return http(hub, form, {"Authorization": f"Bearer {token}"} if token else {})


def atom(*titles, links=""):
    entries = (f"<entry><id>tag:{title.rstrip('!')}</id><title>{title}</title></entry>" for title in reversed(titles))
    return f'<feed xmlns="http://www.w3.org/2005/Atom"><id>tag:blog</id>{links}{"".join(entries)}</feed>'


class Request(NamedTuple):
    method: str
    target: str
    headers: dict
    body: bytes

    def field(self, name):
        return dict(parse_qsl(urlsplit(self.target).query if self.method == "GET" else self.body.decode())).get(
            f"hub.{name}"
        )


class Web:
    """`pages` has the answer at each path, or a function that gives it. Any other path is a willing callback."""

    def __init__(self):
        self.pages, self.requests, web = {}, [], self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                request = Request(
                    self.command, self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"] or 0))
                )
                page = web.pages.get(urlsplit(self.path).path)
                web.requests.append(request)
                page = page(request) if callable(page) else page
                status, headers, body = page or (200, {}, request.field("challenge") if self.command == "GET" else "")
                self.send_response(status)
                for header in headers.items():
                    self.send_header(*header)
                self.end_headers()
                body = body.encode() if isinstance(body, str) else body or b""
                self.wfile.writelines([body] if isinstance(body, bytes) else body)

            do_POST = do_GET

            def log_message(self, *_):
                pass

        ThreadingHTTPServer.request_queue_size = 256
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.handle_error = lambda *_: None
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()

    def serve(self, path, body, media_type=ATOM, **headers):
        self.pages[path] = (200, {"Content-Type": media_type} | headers, body)
        return self.url + path

    def redirect(self, path, to, status=302):
        self.pages[path] = (status, {"Location": to}, "")
        return self.url + path

    def got(self, method, path):
        return [it for it in self.requests if (it.method, urlsplit(it.target).path) == (method, path)]

    def wait(self, method, path, count=1):
        eventually(
            lambda: len(self.got(method, path)) >= count,
            lambda: f"{count} of {method} {path}; got {self.requests!r:.3000}",
        )
        return self.got(method, path)

    def close(self):
        self.server.shutdown()
        self.server.server_close()


def start(cleanup, command, **options):
    process = cleanup.enter_context(subprocess.Popen(command, start_new_session=True, **options))
    cleanup.callback(os.killpg, process.pid, signal.SIGKILL)
    return process


def flask_hub(folder, cleanup):
    def listens(port):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    def run(*command):
        start(cleanup, command, cwd=folder, env=os.environ | variables, stdout=log, stderr=log)

    redis, web, log = free_port(), free_port(), cleanup.enter_context((folder / "flask.log").open("w"))
    variables = {"BROKER": f"redis://127.0.0.1:{redis}/0", "PYTHONPATH": str(ROOT / "tests/lab"), "no_proxy": "*"}
    variables["PYTHONDONTWRITEBYTECODE"] = "1"
    # Debian ships the one Redis binary in redis-tools; its name picks its role.
    (folder / "redis-server").symlink_to("/usr/bin/redis-check-rdb")
    run(folder / "redis-server", "--bind", "127.0.0.1", "--port", str(redis), "--save", "")
    run(TOOLS / "bin/flask", "--app", "flask_websub_peer", "run", "-h", "127.0.0.1", "-p", str(web))
    eventually(lambda: listens(redis) and listens(web), "Flask-WebSub", 60)
    run(TOOLS / "bin/celery", "-A", "flask_websub_peer.tasks", "worker", "-P", "threads", "-c", "16")
    return f"http://127.0.0.1:{web}/hub"
