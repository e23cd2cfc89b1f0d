"""The move from format 1 to format 2: under SIGKILL, on a full disk, and in a cluster."""

import contextlib
import shutil
import signal
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import eventually, websub, zaqar
from harness.cluster import Streams, freeze, holdings, thaw
from harness.gateway import TOKEN, http, released_binary
from harness.machine import small_disk
from harness.person import Person
from harness.service import RULES
from harness.upgrade import assert_still_shown, retire, shown, subscribe_hook, texts_of, upgrade

pytestmark = pytest.mark.heavy

BACKLOG = ["one", "two", "three"]
TO_BE_REWRITTEN, UPGRADED = (2, True), (2, False)


@pytest.fixture
def start(gateway):
    return lambda *tables: gateway(*tables, rules=RULES, http=websub.reachable(), binary=released_binary()).start()


class Contents:
    """Has 0.1 store events, a token, a channel, a grant, a claim and a backlog. `assert_whole` changes nothing."""

    def __init__(self, site, receiver, megabytes=1):
        self.receiver, self.frank, alice = receiver, Person(site, "frank"), Person(site, "alice")
        self.frank("channel", "create", "plans", "--secure")
        self.frank("subscription", "approve", alice.subscribe("plans")["id"])
        subscribe_hook(alice, "plans", receiver)
        self.frank("backlog", "pause", receiver.url)
        site.call("plans", [{"text": text} for text in BACKLOG])
        self.bulk = []
        for _ in range(megabytes):
            self.bulk += site.call("bulk", [{"text": "x" * 5000}] * 200).json()["events"]
        queue = zaqar.connect(site.api, TOKEN).queue("jobs")
        zaqar.post(queue, "claimed", "free")
        self.claim, self.token = queue.claim(ttl=3600, grace=60, limit=1).id, alice.token
        self.policy = shown(self.frank, "tokens", "channels/plans", "grants", "subscriptions")

    def assert_whole(self, site):
        assert_still_shown(Person(site, "frank"), self.policy)
        assert [event["text"] for event in site.events("plans", token=self.token)] == BACKLOG
        found = [(event["id"], event["cursor"], event["text"]) for event in site.events("bulk")]
        assert found == [(event["id"], event["cursor"], "x" * 5000) for event in self.bulk]
        assert zaqar.bodies(zaqar.connect(site.api, TOKEN).queue("jobs").claim(id=self.claim)) == ["claimed"]
        waiting = site.ask(TOKEN, "GET", "backlog").json()["destinations"]
        assert [(it["paused"], it["backlog"]) for it in waiting] == [(True, len(BACKLOG))]

    def assert_delivered(self, site):
        Person(site, "frank")("backlog", "resume", self.receiver.url)
        site.publish("plans", "new")
        assert texts_of(self.receiver.wait_for(4)) == [*BACKLOG, "new"]


def state_of_file(site):
    """Its format, and whether it is still to be rewritten. SQLite would tidy what it opens, so this opens a copy."""
    copy = shutil.copytree(site.folder / "data", site.folder / "copy")
    with contextlib.closing(sqlite3.connect(copy / "windrose.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        [(format,)] = database.execute("PRAGMA user_version")
        is_due = bool(database.execute("SELECT 1 FROM sqlite_schema WHERE name = 'needs_vacuum'").fetchall())
    shutil.rmtree(copy)
    return format, is_due


def formats_of(cluster):
    """Those of the log, which is marked first, and of the records."""
    streams = Streams(cluster)
    return [int(streams.info(it)["config"]["description"].split()[-1]) for it in (Streams.LOG, Streams.RECORDS)]


def tampering(site, calls, how):
    """A wrapper under which the gateway stays our own child."""
    return ["strace", "-Df", "-o", site.folder / "trace", "-e", f"trace={calls}", "-e", f"inject={calls}:{how}"]


@pytest.mark.parametrize("calls, power", [("fsync,fdatasync", 1), ("pwrite64", 4)], ids=["syncs", "writes"])
def test_a_file_opens_whole_after_a_kill_at_any_point_of_its_upgrade(start, hook, calls, power):
    """It is killed at each sync in turn, or at ever later writes, until it gets as far as being ready."""
    site = start()
    contents, data, states = Contents(site, hook(), megabytes=8), site.folder / "data", []
    retire(site)
    as_left = shutil.copytree(data, site.folder / "as left")

    def is_killed_at(count):
        earlier = len(site.log())
        site.launch(*tampering(site, calls, f"signal=KILL:when={count}"))
        eventually(lambda: site.process.poll() or "ready" in [it["message"] for it in site.log()[earlier:]], "either")
        assert site.process.poll() in (None, -signal.SIGKILL)
        return site.process.poll()

    while is_killed_at((len(states) + 1) ** power):
        states.append(state_of_file(site))
        contents.assert_whole(site.start())
        site.kill()
        assert state_of_file(site) == UPGRADED
        shutil.rmtree(data)
        shutil.copytree(as_left, data)
    assert states.count(TO_BE_REWRITTEN) > 2, states
    site.kill()
    contents.assert_delivered(site.start())


def test_the_rewrite_erases_what_0_1_had_deleted(start):
    site, words = start('[channel.brief]\nretain = "1s"'), "past its time "

    def is_in_a_row():
        with contextlib.closing(sqlite3.connect(site.folder / "data/windrose.db")) as database:
            return database.execute("SELECT 1 FROM events WHERE instr(body, ?)", [words]).fetchall()

    def is_on_disk():
        return any(words.encode() in file.read_bytes() for file in (site.folder / "data").iterdir())

    for _ in range(20):
        site.publish("brief", words * 20)
        site.publish("kept", "keeps the page in use")
    eventually(lambda: not is_in_a_row(), "a sweep")
    # An orderly end empties the write-ahead log, so the words are left in the file itself.
    site.stop()
    assert is_on_disk()
    assert len(upgrade(site).events("kept")) == 20 and not is_on_disk()


def test_with_no_room_the_rewrite_waits_for_a_start_that_has_some(gateway, hook, cleanup):
    site = gateway(rules=RULES, http=websub.reachable(), binary=released_binary())
    small_disk(site.folder / "data", 300, cleanup)
    contents = Contents(site.start(), hook(), megabytes=30)
    retire(site)
    (filler := site.folder / "data/filler").write_bytes(
        bytes(shutil.disk_usage(site.folder / "data").free - (45 << 20))
    )

    contents.assert_whole(site.start())
    site.wait_logged("of free disk")
    site.kill()
    filler.unlink()
    assert state_of_file(site) == TO_BE_REWRITTEN
    contents.assert_delivered(site.start())
    site.kill()
    assert state_of_file(site) == UPGRADED


def test_a_slow_upgrade_asks_systemd_for_more_time(start, cleanup):
    site, systemd = retire(start()), cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    systemd.bind(address := "/run/notify-upgrade")
    systemd.settimeout(60)
    site.launch(*tampering(site, "fsync,fdatasync", "delay_enter=7s:when=1"), NOTIFY_SOCKET=address)
    assert b"EXTEND_TIMEOUT_USEC=" in systemd.recv(4096)
    eventually(lambda: b"READY=1" in systemd.recv(4096), "it to be ready")


def test_0_1_refuses_an_upgraded_store_and_harms_nothing(start, store, hook):
    site = start(store)
    contents = Contents(site, hook())
    upgrade(site).stop()
    site.binary = released_binary()
    refused = site.command("run")
    assert refused.returncode == 1 and "newer Windrose" in refused.stderr
    contents.assert_whole(retire(site).start())


def test_a_cluster_is_left_alone_while_0_1_runs(start, gateway, nats, hook):
    cluster = nats()
    old = start(cluster.table("a"))
    contents = Contents(old, hook())
    refused = gateway(cluster.table("b"), rules=RULES).command("run")
    assert refused.returncode == 1 and "Windrose 0.1" in refused.stderr
    assert (formats_of(cluster), list(holdings(old))) == ([1, 1], ["a"])
    assert sorted(cluster.leader().streams()) == [Streams.RECORDS, Streams.LOG]
    old.stop()
    contents.assert_whole(old.start())
    contents.assert_delivered(old)


def test_two_gateways_that_start_at_once_on_a_stopped_cluster_both_have_everything(start, nats, hook):
    cluster = nats()
    sites = [start(cluster.table(member)) for member in "ab"]
    contents = Contents(sites[0], hook())
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda site: site.start(), [retire(site) for site in sites]))
    assert formats_of(cluster) == [2, 2]
    for site in sites:
        contents.assert_whole(site)
        eventually(lambda: sorted(holdings(site)) == ["a", "b"], "both to be members")
    contents.assert_delivered(sites[1])


@pytest.mark.parametrize("formats", [[1, 1], [2, 1], [2, 2]], ids=["connected", "log marked", "records marked"])
def test_a_cluster_opens_whole_after_a_kill_at_each_step_of_its_upgrade(start, nats, hook, formats):
    cluster = nats(size=1)
    site = start(cluster.table("a"))
    contents = Contents(site, hook())
    retire(site)

    def is_connected():
        connections = http(f"http://127.0.0.1:{cluster.nodes[0].monitor}/connz").json()["connections"]
        return any(it.get("lang") == "rust" for it in connections)

    eventually(lambda: not is_connected(), "0.1 to be gone")
    site.launch()
    eventually(lambda: is_connected() and formats_of(cluster) == formats, f"the formats {formats}")
    site.kill()
    assert formats_of(cluster) == formats
    contents.assert_whole(site.start())
    contents.assert_delivered(site)
    assert formats_of(cluster) == [2, 2]


def test_a_gateway_of_0_1_that_was_frozen_during_the_upgrade_exits_when_it_thaws(start, gateway, nats, hook):
    cluster = nats(size=1)
    old = start(cluster.table("a"))
    contents = Contents(old, hook())
    freeze(old)
    new = gateway(cluster.table("b"), rules=RULES, http=websub.reachable()).start()
    thaw(old)
    assert old.process.wait(60) == 1
    contents.assert_whole(new)
    contents.assert_delivered(new)
