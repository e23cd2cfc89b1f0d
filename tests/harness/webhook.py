"""A receiver of webhooks, on loopback."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from . import Collector
from .gateway import Answer

ALLOW_LOOPBACK = {"allow_outbound": ["127.0.0.1/32"]}


class Hook(Collector):
    """`statuses` are the next answers to events. All later ones are 200. `headers` go with every answer."""

    def __init__(self, agrees=True, host="127.0.0.1"):
        self.confirmations, self.posts, self.statuses, self.location = [], [], [], ""
        self.headers, self.confirmation_headers = {}, []
        hook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body, status, reply = self.rfile.read(int(self.headers["Content-Length"])), 200, b""
                if b'"type":"confirmation"' in body:
                    hook.confirmations.append(json.loads(body))
                    hook.confirmation_headers.append(self.headers)
                    reply = re.search(rb'"code":"(.*?)"', body)[1] if agrees else body
                else:
                    status = hook.statuses.pop(0) if hook.statuses else 200
                    hook.posts.append(Answer(status, self.headers, body))
                self.send_response(status)
                self.send_header("Location", hook.location)
                for header in hook.headers.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(reply)

            def do_OPTIONS(self):
                self.send_response(200)
                for header in hook.headers.items():
                    self.send_header(*header)
                self.end_headers()

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer((host, 0), Handler)
        # A gateway that is killed hangs up on us.
        self.server.handle_error = lambda *_: None
        self.url = f"http://{host}:{self.server.server_port}/secret-path"
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()

    def received(self):
        return [post for post in self.posts if post.status == 200]

    def close(self):
        self.server.shutdown()
        self.server.server_close()
