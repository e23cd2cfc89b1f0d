"""What `tests/release` runs: the package under a real systemd, in a container that shares the lab's network."""

import smtplib
import subprocess
from pathlib import Path

import pytest

from harness import eventually, package
from harness.gateway import BINARY, TOKEN, http

pytestmark = pytest.mark.peers(zephyr=["krb5"], xmpp=["prosody"])

TARGET = "[Unit]\nRequires=sysinit.target systemd-journald.service\nAllowIsolate=yes\n"
MAIL = """
[adapter.mail]
type = "email"
domain = "lists.example.org"
lmtp_listen = "/var/spool/postfix/windrose/lmtp"
"""


@pytest.fixture
def inside(tmp_path, cleanup):
    """Runs a shell command on a copy of this machine. Nothing that it writes outlasts the test."""
    layers, root = tmp_path / "layers", tmp_path / "root"
    prepare = f"""
        mkdir {layers} {root}; mount -t tmpfs tmpfs {layers}; mkdir {layers}/upper {layers}/work
        mount -t overlay overlay -o lowerdir=/,upperdir={layers}/upper,workdir={layers}/work {root}
        rm -rf {root}/usr/sbin/policy-rc.d {root}/etc/systemd/system/*.wants; : >{root}/etc/fstab
        cp {package.build()} {root}/root/windrose.deb
    """
    subprocess.run(["sh", "-ec", prepare], check=True)
    cleanup.callback(subprocess.run, ["umount", "--lazy", root, layers])
    (root / "etc/systemd/system/trial.target").write_text(TARGET)
    options = "--quiet --boot --register=no --keep-unit --link-journal=no --resolv-conf=off --console=passive".split()
    container = subprocess.Popen(["systemd-nspawn", "-D", root, *options, "--", "--unit=trial.target"])
    cleanup.callback(container.wait)
    cleanup.callback(container.terminate)

    def run(command, check=True):
        for init in Path(f"/proc/{container.pid}/task/{container.pid}/children").read_text().split():
            shell = ["nsenter", "--all", "--target", init, "sh", "-ec", command]
            result = subprocess.run(shell, env={"PATH": "/usr/sbin:/usr/bin"}, capture_output=True, text=True)
            assert not check or result.returncode == 0, result.stdout + result.stderr + run("journalctl -n 30", False)
            return result.stdout.strip()

    eventually(lambda: run("systemctl is-active trial.target", check=False) == "active", "systemd")
    run.root = root
    return run


def test_the_package_runs_under_systemd_and_keeps_settings_and_data(name, inside, log_in):
    def shows(property):
        return inside(f"systemctl show windrose --value -p {property}")

    folder, room = inside.root / "etc/windrose", log_in("carol").join(name)
    inside("dpkg -i /root/windrose.deb; install -d -o windrose -g postfix -m 2750 /var/spool/postfix/windrose")
    inside("systemctl start windrose; windrose status --token $(cat /etc/windrose/admin.token); service windrose stop")
    package.write_bridge(inside.root / "usr/bin/windrose", folder, "/etc/windrose", name)
    settings = (
        (folder / "windrose.toml")
        .read_text()
        .replace("/etc/windrose/gateway.", "/run/credentials/windrose.service/secret_")
    )
    (folder / "windrose.toml").write_text(settings + MAIL)
    inside("cd /etc/windrose; cp krb5.conf /etc; mv gateway.keytab secrets/keytab")
    inside("systemctl start windrose.socket windrose")
    package.assert_bridges(name, room)
    assert smtplib.LMTP(f"{inside.root}/var/spool/postfix/windrose/lmtp").noop()[0] == 250
    eventually(lambda: shows("StatusText") == "All adapters are up.", "the status line")
    assert "adapter is up" in inside("journalctl -u windrose -p info..info -o cat") and shows("WatchdogTimestamp")

    started = shows("MainPID")
    inside("echo '[principal.zoe]' >>/etc/windrose/windrose.toml; systemctl reload windrose")
    eventually(lambda: "reloaded" in inside("journalctl -u windrose"), "the reload")
    assert shows("MainPID") == started
    inside("dpkg -i /root/windrose.deb")
    assert shows("MainPID") not in (started, "0") and "zoe" in (folder / "windrose.toml").read_text()
    assert http("http://127.0.0.1:8080/api/v1/status", headers={"Authorization": f"Bearer {TOKEN}"}).status == 200

    assert (
        inside("echo bad >>/etc/windrose/windrose.toml; systemctl reload windrose || systemctl is-active windrose")
        == "active"
    )
    eventually(lambda: "The last reload failed" in shows("StatusText"), "the gateway's own refusal")
    inside("systemctl stop windrose.socket; systemctl restart windrose || true")
    assert [shows(it) for it in ("ActiveState", "ExecMainStatus", "NRestarts")] == ["failed", "78", "0"]
    inside("dpkg --remove windrose; test -s /var/lib/windrose/windrose.db; grep -q zoe /etc/windrose/windrose.toml")


def test_the_installed_binary_bridges(name, tmp_path, log_in, cleanup):
    binary, room = BINARY, log_in("carol").join(name)
    package.write_bridge(binary, tmp_path, tmp_path, name)
    variables = dict(KRB5_CONFIG="krb5.conf", WINDROSE_DATA_DIR="data", WINDROSE_CONFIG="windrose.toml")
    running = cleanup.enter_context(subprocess.Popen([binary], cwd=tmp_path, env=variables))
    cleanup.callback(running.terminate)
    package.assert_bridges(name, room)


def test_sqlite_has_its_build_flags_although_cargo_read_no_configuration():
    """SQLite keeps a list of its options."""
    assert b"DEFAULT_MEMSTATUS=0" in Path(BINARY).read_bytes()
