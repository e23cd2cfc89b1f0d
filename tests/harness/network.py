"""Stand-ins for the network, on loopback."""

import collections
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


class Weather:
    """Drops, doubles and delays one UDP port's datagrams. Only for use inside a lab.

    The firewall stops them all, and this sends copies on, with a mark that lets them pass.
    """

    MARK, SHARE = 0x20, 0.02

    def __init__(self, port, chance):
        self.port, self.chance, self.fates = port, chance, collections.Counter()
        self.tap = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM)
        self.tap.setsockopt(socket.SOL_SOCKET, 33, 32 << 20)  # SO_RCVBUFFORCE
        self.tap.bind(("lo", 0x0800))
        self.out = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW)
        threading.Thread(target=self._pass_on, daemon=True).start()
        stops = "".join(f"udp {end} {port} ip dscp != {self.MARK >> 2} drop; " for end in ("sport", "dport"))
        subprocess.run(
            ["nft", f"table ip weather {{ chain c {{ type filter hook input priority 0; {stops}}}; }}"], check=True
        )

    def _pass_on(self):
        with contextlib.suppress(OSError):
            while packet := bytearray(self.tap.recv(2048)):
                if packet[9] != socket.IPPROTO_UDP or packet[1] == self.MARK:
                    continue
                if self.port in struct.unpack_from("!2H", packet, 20):
                    # Loopback leaves the checksum unfinished, and zero means that there is none.
                    packet[1], packet[26:28] = self.MARK, bytes(2)
                    self._send(bytes(packet))

    def _send(self, packet):
        [fate] = self.chance.choices(
            ["dropped", "doubled", "delayed", "passed"], [self.SHARE] * 3 + [1 - 3 * self.SHARE]
        )
        self.fates[fate] += 1
        to = socket.inet_ntoa(packet[16:20]), 0
        if fate == "delayed":
            threading.Timer(self.chance.uniform(0.01, 0.3), self.out.sendto, [packet, to]).start()
        for _ in range({"passed": 1, "doubled": 2}.get(fate, 0)):
            self.out.sendto(packet, to)

    def close(self):
        subprocess.run(["nft", "delete table ip weather"], check=True)
        self.tap.close()
