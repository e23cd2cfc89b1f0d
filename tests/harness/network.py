"""Stand-ins for the network, on loopback."""

import contextlib
import socket
import struct
import subprocess
import threading


@contextlib.contextmanager
def srv_records(folder, ports):
    """Has every name resolve to `localhost` at each port, by priority. Only for use inside a lab."""
    (folder / "resolv.conf").write_text("nameserver 127.0.0.1\n")

    def answer(server):
        with contextlib.suppress(OSError):
            while True:
                query, client = server.recvfrom(512)
                question = query[12 : query.index(0, 12) + 5]
                records = [
                    struct.pack("!3H", priority, 0, port) + b"\x09localhost\0" for priority, port in ports.items()
                ]
                header = query[:2] + struct.pack("!5H", 0x8580, 1, len(records), 0, 0)
                answers = b"".join(struct.pack("!3HIH", 0xC00C, 33, 1, 0, len(data)) + data for data in records)
                server.sendto(header + question + answers, client)

    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 53))
        threading.Thread(target=answer, args=[server], daemon=True).start()
        subprocess.run(["mount", "--bind", folder / "resolv.conf", "/etc/resolv.conf"], check=True)
        try:
            yield
        finally:
            subprocess.run(["umount", "/etc/resolv.conf"], check=True)


class Relay:
    """A TCP relay that a test can break."""

    def __init__(self, port):
        self.target, self.sockets = ("127.0.0.1", port), []
        self.is_open, self.swallows = True, False
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self.listener.accept()
                if not self.is_open:
                    near.close()
                    continue
                far = socket.create_connection(self.target)
                self.sockets += [near, far]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if not self.swallows:
                    sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    def cut(self):
        self.is_open = False
        while self.sockets:
            with contextlib.suppress(OSError), self.sockets.pop() as end:
                end.shutdown(socket.SHUT_RDWR)

    def mend(self):
        self.is_open, self.swallows = True, False

    def close(self):
        self.cut()
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
