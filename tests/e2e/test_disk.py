"""Retention, a full disk, and backups."""

import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import eventually
from harness.gateway import OPEN_RULES, TOKEN, http, link
from harness.load import Stream
from harness.machine import small_disk

pytestmark = pytest.mark.heavy

BATCH = [{"text": "x" * 10_000}] * 50


def on_disk(site):
    return sum(file.stat().st_size for file in (site.folder / "data").iterdir())


def onward(far, channel):
    return link("far", "api", [channel], f"{far.api}/api/v1/events/in", token=TOKEN, direction="out")


def test_retention_by_age_gives_the_space_back(gateway):
    site = gateway().start()
    for _ in range(60):
        assert site.call("bulk", BATCH).status == 201
    site.publish("kept", "still here")
    assert on_disk(site) > 30e6
    site.configure(rules=OPEN_RULES + '[channel.bulk]\nretain = "1s"')
    site.reload()
    eventually(lambda: on_disk(site) < 8e6, lambda: f"the folder to shrink from {on_disk(site)}")
    assert site.channel("kept").received() == ["still here"]


def test_under_a_size_limit_the_largest_channel_gives_way_and_its_readers_are_told(gateway, people):
    site = gateway('[store]\nmax_size = "5MB"', onward(gateway().start(), "bulk/kept")).start()
    people(site, "frank")[0]("backlog", "pause", "far")
    small = [site.publish("help", text) for text in ("one", "two")][0]
    first = site.call("bulk/kept", BATCH * 6).json()["events"][0]
    for number in range(20):
        assert site.call(f"bulk/{number % 2}", BATCH).status == 201
        assert site.metric("windrose_store_bytes") < 7e6
    eventually(lambda: site.metric("windrose_store_bytes") <= 5e6 and on_disk(site) < 10e6, "the store to shrink")
    left = len(site.events("bulk/kept"))
    assert 100 < left < 200 and site.call("bulk/kept", after=first["cursor"]).json()["gap"]
    assert site.metric("windrose_deliveries_total", adapter="api", outcome="trimmed") == 300 - left
    assert sum(line["events"] for line in site.log() if "under `max_size` before" in line["message"]) == 300 - left
    assert site.call("help", after=small["cursor"]).json().keys() == {"events", "next"}
    assert site.channel("help").received() == ["one", "two"]


def test_a_flood_is_refused_before_it_doubles_the_store_and_others_still_get_in(gateway, people):
    site = gateway('[store]\nmax_size = "4MB"').start()
    [alice] = people(site, "alice")
    with ThreadPoolExecutor(16) as pool:
        answers = pool.map(lambda _: site.call("bulk", BATCH[:20]), range(48))
        eventually(lambda: site.metric("windrose_events_total", adapter="api", outcome="unavailable"), "a refusal")
        assert site.call("help", {"text": "heard"}, token=alice.token).status == 201
        assert site.metric("windrose_store_bytes") < 8e6
    refusals = [answer for answer in answers if answer.status != 201]
    assert {(it.status, "store.max_size" in it.json()["detail"]) for it in refusals} == {(503, True)}
    assert site.channel("help").received() == ["heard"]


def test_near_a_full_disk_it_refuses_retryably_keeps_delivering_and_recovers(gateway, people, cleanup):
    far = gateway().start()
    site = gateway(onward(far, "help"))
    small_disk(site.folder / "data", 40, cleanup)
    [frank] = people(site.start(), "frank")
    frank("backlog", "pause", "far")
    site.publish("help", "before")
    ballast = site.folder / "data/ballast"
    ballast.write_bytes(bytes(33 << 20))
    eventually(lambda: site.metric("windrose_store_up") == 0, "the disk to count as full")

    for event in [{"text": "refused"}, {"text": "refused", "ephemeral": True}]:
        answer = site.call("help", event)
        assert (answer.status, answer.headers["Retry-After"]) == (503, "1") and "disk" in answer.json()["detail"]
    assert http(site.monitor + "/readyz").status == 503
    frank("backlog", "resume", "far")
    far.channel("in").wait_for(1)
    ballast.unlink()
    eventually(lambda: site.call("help", b"after").status == 201, "it to recover")
    assert far.channel("in").wait_for(2) == ["before", "after"]


ACCOUNT = "accounts {site {jetstream {max_file: 12MB}, users: [{user: w, password: w}]}}\nno_auth_user: w"


@pytest.mark.parametrize(
    "options",
    [
        dict(size=1, limit="max_file_store: 12MB"),
        dict(size=3, limit="max_file_store: 12MB"),
        dict(size=1, settings=ACCOUNT),
    ],
    ids=["node", "three nodes", "account"],
)
def test_a_full_jetstream_refuses_retryably_keeps_delivering_and_recovers(nats, gateway, people, options):
    def post(number):
        return site.call("bulk", BATCH[:20], headers={"Idempotency-Key": str(number)})

    far, table = gateway().start(), nats(**options).table("a")
    site = gateway(table, onward(far, "help")).start()
    [frank] = people(site, "frank")
    frank("backlog", "pause", "far")
    site.publish("help", "before")
    refused = next(number for number in range(100) if post(number).status != 201)
    eventually(lambda: "full" in post(refused).json()["detail"], "the refusal to name its cause")
    assert post(refused).status == http(site.monitor + "/readyz").status == 503
    assert site.metric("windrose_store_up") == 0
    eventually(lambda: "store is full" in frank.run("status").stdout, "the nodes to choose leaders again")
    eventually(lambda: "it is full" in frank.run("doctor", "--config", site.settings).stdout, "doctor to say so")
    assert len(site.events("bulk")) == 20 * refused

    # A start tries whether there is room again, and that can cost several nodes their leaders for a while.
    if options["size"] == 1:
        site.stop()
        site.start()
        # The reserve may fit again with a little to spare. Its own space would take many more posts than these.
        assert 503 in [post(f"restarted {number}").status for number in range(2)]
    frank("backlog", "resume", "far")
    far.channel("in").wait_for(1)
    site.configure(table, onward(far, "help"), rules=OPEN_RULES + '[channel.bulk]\nretain = "1s"')
    site.reload()
    eventually(lambda: site.call("help", b"after").status == 201, "it to recover", 60)
    assert far.channel("in").wait_for(2) == ["before", "after"]
    site.configure(table)
    site.reload()
    stored = post(refused)
    assert stored.status == 201 and site.events("bulk")[-1]["id"] == stored.json()["events"][-1]["id"]


def test_a_backup_taken_under_load_restores_whole(gateway, people, tmp_path):
    site, file = gateway().start(), tmp_path / "backup.db"
    [alice] = people(site, "alice")
    subscription = alice.subscribe("help")["id"]
    for _ in range(30):
        site.call("bulk", BATCH)
    stream = Stream(lambda text: site.publish("help", text), pause=0)
    stream.more()
    before, backup = len(stream.sent), site.command("backup", file)
    stream.more()
    sent, later = stream.stop(), site.publish("help", "after the backup")
    assert backup.returncode == 0 and "100%" in backup.stderr and file.stat().st_mode & 0o077 == 0
    assert "exists" in site.command("backup", file).stderr
    assert "another gateway is using" in site.command("restore", file, "--force").stderr
    site.kill()
    assert "--force" in site.command("restore", file).stderr
    assert site.command("restore", file, "--force").returncode == 0

    restored = site.start().channel("help").received()
    assert restored == sent[: len(restored)] and len(restored) >= before and len(site.events("bulk")) == 1500
    assert alice("subscription", "show", subscription)["state"] == "active"
    site.publish("help", "news")
    assert [event["text"] for event in site.events("help", after=later["cursor"])] == ["news"]


def test_a_file_that_is_no_whole_backup_replaces_nothing(gateway, tmp_path):
    site, file = gateway().start(), tmp_path / "backup.db"
    site.call("bulk", BATCH)
    site.stop()
    assert site.command("backup", file).returncode == 0
    whole = file.read_bytes()
    sqlite3.connect(tmp_path / "other.db").execute("CREATE TABLE t (x)").connection.close()
    for bad in [
        b"",
        b"text" * 999,
        whole[:100_000],
        whole[:8192] + os.urandom(40_960) + whole[49_152:],
        (tmp_path / "other.db").read_bytes(),
    ]:
        file.write_bytes(bad)
        assert site.command("restore", file, "--force").returncode == 1
    assert len(site.start().events("bulk")) == 50
