"""Certificates, small disks and free ports."""

import socket
import subprocess


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


def certify(folder, days):
    """Returns the keys for `[http]`."""
    files = dict(tls_certificate=str(folder / "cert.pem"), tls_key=str(folder / "key.pem"))
    request = f"openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost -days {days}".split()
    subprocess.run(
        [*request, "-out", files["tls_certificate"], "-keyout", files["tls_key"]], check=True, capture_output=True
    )
    return files


def small_disk(folder, megabytes, cleanup):
    """The lab has a mount namespace of its own."""
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={megabytes}m,mode=700", "tmpfs", folder], check=True)
    cleanup.callback(subprocess.run, ["umount", "--lazy", folder], check=True)
