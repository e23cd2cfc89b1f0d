"""Windrose in zephyrd's place, and datagrams that no library would send."""

import contextlib
import os
import random
import socket
import subprocess
import time

from . import zephyr
from .gateway import BINARY

ACKED, SERVER_ACK, SERVER_NAK, CLIENT_ACK = 2, 5, 6, 7


def imported_rules(binary=BINARY):
    command = [binary, "import-zephyr", os.environ["ZEPHYR_ACL_DIR"], os.environ["ZEPHYR_DEFAULT_SUBS"]]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@contextlib.contextmanager
def served_by(gateway):
    zephyr.server("crash")
    try:
        gateway.start()
        zephyr.restart_host_manager()
        yield gateway
    finally:
        gateway.kill()
        zephyr.restart()


class Raw:
    """A socket that talks straight to the server, and signs nothing."""

    def __init__(self, address="0.0.0.0"):
        self.socket = socket.socket(type=socket.SOCK_DGRAM)
        self.socket.bind((address, 0))
        self.port = self.socket.getsockname()[1]

    def datagram(self, klass, instance, body=b"", opcode="", kind=ACKED, part="", multiuid=None, user="alice", auth=0):
        uid = f"0x0A4D0001 0x{int(time.time()):08X} 0x{random.randrange(10**6):08X}"
        header = [
            "ZEPH0.2",
            "0x00000011",
            f"0x{kind:08X}",
            uid,
            f"0x{self.port:04X}",
            f"0x{auth:08X}",
            "0x00000000",
            "",
        ]
        header += [klass, instance, opcode, zephyr.principal(user), "", "", "0x00000000", part, multiuid or uid, ""]
        return "\0".join(header).encode() + body

    def send(self, datagram):
        self.socket.sendto(datagram, (os.environ["ZEPHYR_SERVER_IP"], 2103))

    def receive(self):
        self.socket.settimeout(30)
        return self.socket.recv(2048)

    def ask(self, datagram):
        """The kind and word of the answer."""
        self.send(datagram)
        while uid_of(answer := self.receive()) != uid_of(datagram) or kind_of(answer) == ACKED:
            pass
        return kind_of(answer), answer[-5:-1].decode()

    def close(self):
        self.socket.close()


def uid_of(datagram):
    return datagram.split(b"\0")[3].decode()


def kind_of(datagram):
    return int(datagram.split(b"\0")[2], 16)
