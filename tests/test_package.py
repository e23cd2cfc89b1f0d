"""The package and the unit, with no service manager running."""

import re
import shutil
import socket
import sqlite3
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import package
from harness.gateway import ROOT

UNIT = ROOT / "systemd/windrose.service"


@pytest.fixture
def elsewhere(cleanup):
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    shutil.chown(folder, "nobody")
    return folder


def test_lintian_and_systemd_find_no_error_and_the_sandbox_is_tight(elsewhere):
    linted = subprocess.run(
        ["lintian", "--allow-root", "--fail-on", "error", package.build()], capture_output=True, text=True
    )
    assert linted.returncode == 0, linted.stdout
    subprocess.run(["dpkg-deb", "--extract", package.build(), elsewhere], check=True)
    for unit in ROOT.glob("systemd/*"):
        (elsewhere / unit.name).write_text(unit.read_text().replace("/usr/bin", f"{elsewhere}/usr/bin"))
    verified = subprocess.run(
        ["systemd-analyze", "verify", "--man=no", *elsewhere.glob("windrose.*")], capture_output=True, text=True
    )
    assert verified.returncode == 0 and "windrose" not in verified.stderr
    scored = subprocess.check_output(["systemd-analyze", "security", "--offline=yes", UNIT], text=True)
    assert float(re.search(r"exposure level for .*: ([\d.]+)", scored)[1]) <= 2.0


def test_the_packed_binary_bridges_as_an_unprivileged_user(name, elsewhere, log_in, cleanup):
    subprocess.run(["dpkg-deb", "--extract", package.build(), elsewhere / "root"], check=True)
    binary, room = elsewhere / "root/usr/bin/windrose", log_in("carol").join(name)
    package.write_bridge(binary, elsewhere, elsewhere, name)
    variables = dict(KRB5_CONFIG=f"{elsewhere}/krb5.conf", WINDROSE_DATA_DIR="data", WINDROSE_CONFIG="windrose.toml")
    running = cleanup.enter_context(
        subprocess.Popen([binary], user="nobody", extra_groups=[], cwd=elsewhere, env=variables)
    )
    cleanup.callback(running.terminate)
    package.assert_bridges(name, room)


def test_it_speaks_to_a_service_manager_and_feeds_the_watchdog_only_while_writes_succeed(gateway, elsewhere):
    def hear(words):
        heard = ""
        while words not in heard:
            heard += manager.recv(4096).decode()
        return heard

    manager = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    manager.bind(str(elsewhere / "notify"))
    manager.settimeout(60)
    watched = ["sh", "-c", 'WATCHDOG_PID=$$ exec "$@"', "sh"]
    site = gateway().start(*watched, NOTIFY_SOCKET=manager.getsockname(), WATCHDOG_USEC="3000000")
    for words in ["READY=1", "WATCHDOG=1", "STATUS=All adapters are up"]:
        hear(words)
    site.configure("nonsense")
    site.reload()
    assert "READY=1" in hear("The last reload failed") + hear("STATUS")
    other = sqlite3.connect(site.folder / "data/windrose.db", isolation_level=None)
    other.execute("BEGIN IMMEDIATE")
    hear("STATUS=Refusing events")
    assert "WATCHDOG" not in hear("STATUS=Refusing events")
    other.close()
    hear("WATCHDOG=1")
    site.stop()
    hear("STOPPING=1")


def test_it_takes_the_sockets_that_it_is_handed(gateway):
    handed = socket.create_server(("127.0.0.1", 0))
    site = gateway(http={"listen": "127.0.0.1:%d" % handed.getsockname()[1]})
    activate = ["bash", "-c", f'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&{handed.fileno()}', "bash"]
    site.start(*activate, inherits=[handed.fileno()]).publish("help", "by a port that it could not have bound")
    assert site.channel("help").received() == ["by a port that it could not have bound"]
