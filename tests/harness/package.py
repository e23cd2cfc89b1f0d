"""The Debian package, and a bridge for a user who has nothing else."""

import atexit
import functools
import os
import re
import shutil
import subprocess
import tempfile

from . import eventually, zephyr
from .gateway import BINARY, ROOT, TOKEN, http


@functools.cache
def build():
    # Another lane may be building or reading its own package.
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp())
    quickly = os.environ | {"DPKG_DEB_COMPRESSOR_LEVEL": "0", "CARGO_TARGET_DIR": folder}
    return subprocess.check_output([ROOT / "packaging/build-deb", BINARY], env=quickly, text=True).strip()


def write_bridge(binary, folder, seen_as, name):
    """Follows the guide: `init`, and then the lab's names and secrets. The gateway sees `folder` as `seen_as`."""
    text = subprocess.check_output([binary, "init", "linked-rooms", "--realm", zephyr.realm(), "-o", "-"], text=True)
    for example, ours in [
        ("zephyr.example.org:2103", os.environ["ZEPHYR_SERVER"]),
        ('# server = "xmpp.example.org:5222', f'server = "localhost:{os.environ["XMPP_C2S_PORT"]}'),
        ("# ca_file", "ca_file"),
        ("/etc/windrose", str(seen_as)),
        ('"help"', f'"{name}"'),
    ]:
        assert example in text
        text = text.replace(example, ours)
    (folder / "windrose.toml").write_text(text)
    (folder / "xmpp.password").write_text(os.environ["XMPP_PASSWORD"])
    (folder / "admin.token").write_text(TOKEN)
    shutil.copyfile(os.environ["XMPP_CA_FILE"], folder / "ca.pem")
    shutil.copyfile(os.environ["KRB5_CONFIG"], folder / "krb5.conf")
    shutil.copyfile(f"{os.environ['ZEPHYR_LAB']}/home/gateway/keytab", folder / "gateway.keytab")


def assert_bridges(name, room):
    def is_up():
        try:
            states = re.findall(
                rb"^windrose_adapter_up.* (\d)", http("http://127.0.0.1:9464/metrics").body, re.MULTILINE
            )
        except OSError:
            return False
        return states and b"0" not in states

    eventually(is_up, "the bridge")
    zephyr.zwrite(name, "printers", "Out of toner")
    assert room.wait_for(1) == ["[printers] alice: Out of toner"]
