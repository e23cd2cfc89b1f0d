"""Starting, watching and stopping the daemon."""

import contextlib
import re
import sqlite3
import subprocess

import pytest

from harness import xmpp, zephyr
from harness.gateway import BINARY, http, link


def refusal(unstarted):
    run = subprocess.run([BINARY, "--config", unstarted.settings], capture_output=True, text=True)
    assert run.returncode == 1
    return run.stderr


def test_with_no_settings_it_runs_and_what_it_suggests_works(tmp_path, cleanup):
    trial = cleanup.enter_context(subprocess.Popen([BINARY], cwd=tmp_path, stdout=subprocess.PIPE, text=True))
    cleanup.callback(trial.terminate)
    welcome = ""
    while "Ctrl-C" not in welcome:
        assert (line := trial.stdout.readline())
        welcome += line
    commands = "\n".join(re.findall(r"^  (.*)", welcome, re.MULTILINE))
    shown = subprocess.run(["sh", "-e"], input=commands, env={"PATH": "/usr/bin"}, capture_output=True, text=True)
    assert '"text":"Out of toner"' in shown.stdout and "windrose_events_total" in shown.stdout


@pytest.mark.peers(zephyr=["plain"], xmpp=["ejabberd"])
def test_it_is_ready_and_takes_events_while_its_peers_are_down(gateway):
    peers = [zephyr.adapter(servers=["127.0.0.1:9"]), xmpp.adapter(server="127.0.0.1:9")]
    running = gateway(*peers, link("rooms", "bot", ["help"], xmpp.ROOM_REMOTE)).start()
    running.publish("help", "a private matter")
    assert [http(running.monitor + path).status for path in ("/healthz", "/readyz")] == [200, 200]
    assert running.metric("windrose_adapter_up", adapter="bot") == 0
    assert running.metric("windrose_events_total", adapter="api", outcome="accepted") == 1
    running.stop()
    assert running.log()[-1]["message"] == "stopped" and "private" not in running.log_file.read_text()


def test_a_store_that_takes_no_writes_is_not_ready_and_asks_senders_to_retry(gateway):
    running = gateway().start()
    with contextlib.closing(sqlite3.connect(running.folder / "data/windrose.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert (running.call("help", b"hello").status, http(running.monitor + "/readyz").status) == (503, 503)
    assert (running.call("help", b"hello").status, http(running.monitor + "/readyz").status) == (201, 200)


def test_a_folder_in_use_or_of_a_newer_format_is_refused(gateway):
    running = gateway().start()
    assert "another gateway is using" in refusal(running)
    running.stop()
    with contextlib.closing(sqlite3.connect(running.folder / "data/windrose.db")) as database:
        assert database.execute("PRAGMA journal_mode").fetchone() == ("wal",)
        database.execute("PRAGMA user_version = 1000")
    assert "format version 1000" in refusal(running)
