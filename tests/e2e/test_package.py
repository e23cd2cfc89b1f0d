"""The package and the unit, with no service manager running."""

import contextlib
import re
import shutil
import socket
import sqlite3
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import eventually, package
from harness.gateway import ROOT
from harness.machine import small_disk

pytestmark = pytest.mark.heavy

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


@pytest.mark.peers(zephyr=["krb5"], xmpp=["prosody"])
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


@pytest.fixture
def managed(gateway, elsewhere):
    """Starts a gateway as systemd would. Its `hear` gives all that it says to systemd, up to some words."""

    def hear(words):
        heard = ""
        while words not in heard:
            heard += manager.recv(4096).decode()
        return heard

    def start(site):
        watched = ["sh", "-c", 'WATCHDOG_PID=$$ exec "$@"', "sh"]
        variables = dict(NOTIFY_SOCKET=manager.getsockname(), WATCHDOG_USEC="3000000")
        return site.start(*watched, **variables), hear

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(elsewhere / "notify"))
        manager.settimeout(60)
        yield start


def test_a_full_disk_does_not_stop_the_watchdog(gateway, managed, cleanup):
    small_disk((site := gateway()).folder / "data", 20, cleanup)
    _, hear = managed(site)
    with contextlib.suppress(OSError):
        (site.folder / "data/ballast").write_bytes(bytes(20 << 20))
    eventually(lambda: hear("STATUS") and site.metric("windrose_store_failures_total"), "a write to fail")
    for _ in range(3):
        assert "WATCHDOG=1" in hear("STATUS=Refusing events")


def test_a_reload_that_is_refused_fails_with_its_cause_and_status_tells_of_it(gateway, people, elsewhere):
    variables = dict(RUNTIME_DIRECTORY=str(elsewhere))
    [frank] = people(site := gateway().start(**variables), "frank")
    site.configure('[principal.zoe]\ntoken_file = "/no/such/file"')
    assert site.command("check").returncode == 0
    refused = site.command("reload", **variables)
    assert refused.returncode == 1 and "/no/such/file" in refused.stderr and "/no/such/file" in frank.sees("status")
    assert "ExecReload=/usr/bin/windrose reload\n" in UNIT.read_text()

    site.configure("[principal.zoe]")
    assert site.command("reload", **variables).stdout == "Reloaded.\n" and "reload" not in frank.sees("status")
    site.stop()
    assert "cannot reach" in site.command("reload", **variables).stderr


def test_it_speaks_to_a_service_manager_and_feeds_the_watchdog_only_while_writes_succeed(gateway, managed):
    site, hear = managed(gateway())
    for words in ["EXTEND_TIMEOUT_USEC=", "READY=1", "WATCHDOG=1", "STATUS=All adapters are up"]:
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
