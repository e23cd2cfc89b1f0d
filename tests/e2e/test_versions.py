"""A cluster that holds what another version wrote, or what nobody can read."""

import sqlite3

import pytest

from harness import eventually
from harness.cluster import Streams
from harness.gateway import TOKEN, http
from harness.load import Stream
from harness.service import RULES
from harness.webhook import ALLOW_LOOPBACK

OLD_PULSE = "\U0010ffffnats/pulse/0000000000000001"


@pytest.fixture
def cluster(nats):
    return nats(size=1)


@pytest.fixture
def site(cluster, gateway):
    return gateway(cluster.table("a"), rules=RULES, http=ALLOW_LOOPBACK).start()


def wait_ready(site, status):
    eventually(lambda: http(site.monitor + "/readyz").status == status, f"/readyz to be {status}")


@pytest.mark.parametrize(
    "old, new",
    [(b'"secure":true', b'"secure":true,"from_the_future":1'), (b'"!mallory"', b'"!future:kind/of entry"')],
    ids=["field", "denial"],
)
def test_a_rule_that_a_newer_gateway_wrote_opens_nothing(cluster, site, people, old, new):
    alice, mallory = people(site, "alice", "mallory")
    alice("channel", "create", "plans", "--secure", "--subscribe", "authenticated,!mallory")
    assert site.call("plans", b"secret", alice.token).status == 201
    streams = Streams(cluster)
    key, value = streams.find_record(old)
    streams.put_record(key, value.replace(old, new))

    wait_ready(site, 503)
    site.wait_logged("newer")
    assert site.call("plans", token=mallory.token).status == 503
    streams.put_record(key, value)
    wait_ready(site, 200)
    assert site.call("plans", token=mallory.token).status in (403, 404)
    assert alice.reads("plans") == ["secret"]


def test_no_cursor_moves_past_an_event_that_a_newer_gateway_wrote(cluster, site, hook, people):
    [frank], receiver, streams = people(site, "frank"), hook(), Streams(cluster)
    frank.subscribe("help", "--endpoint", receiver.url)
    eventually(lambda: frank("subscription", "list")["subscriptions"][0]["state"] == "active", "consent")
    site.publish("help", "known")
    receiver.wait_for(1)
    subject, body = streams.find(Streams.LOG, b"known")
    streams.request(subject, body.replace(b'"text":"known"', b'"text":"newer","from_the_future":1'))
    streams.request(subject, body.replace(b"known", b"later"))
    wait_ready(site, 503)
    site.wait_logged("newer")
    assert [post.json()["text"] for post in receiver.received()] == ["known"]


def test_a_damaged_event_in_a_cluster_raises_the_alert_and_stops_nothing(cluster, site):
    site.publish("help", "before")
    streams = Streams(cluster)
    subject, body = streams.find(Streams.LOG, b"before")
    streams.request(subject, body[:40])
    site.stop()
    site.start().publish("help", "after")
    assert site.channel("help").received() == ["before", "after"]
    site.wait_metric("windrose_store_damaged_events", 1)
    wait_ready(site, 200)


def test_a_damaged_event_in_sqlite_raises_the_alert_and_stops_nothing(gateway):
    site = gateway().start()
    site.call("help", [{"text": text} for text in ("before", "damaged", "after")])
    site.stop()
    with sqlite3.connect(site.folder / "data/windrose.db") as database:
        database.execute("UPDATE events SET body = substr(body, 1, 40) WHERE body LIKE '%damaged%'")
    database.close()
    assert site.start().channel("help").received() == ["before", "after"]
    site.wait_metric("windrose_store_damaged_events", 1)


def test_nothing_is_written_while_a_gateway_of_0_1_runs_and_then_none_can_start(cluster, site):
    """0.1 shows that it runs by a record with no value, and starts only on streams that are described as its own."""
    site.publish("help", "old")
    site.stop()
    streams = Streams(cluster)
    streams.describe_as("Windrose, format 1")
    first, pulse = streams.info(Streams.RECORDS)["state"]["last_seq"], Stream(
        lambda _: streams.put_record(OLD_PULSE, b"")
    )
    pulse.more()
    refused = site.command("run")
    beats = len(pulse.stop())
    assert refused.returncode == 1 and "Windrose 0.1" in refused.stderr
    assert streams.info(Streams.RECORDS)["state"]["last_seq"] == first + beats
    assert streams.info(Streams.LOG)["config"]["description"] == "Windrose, format 1"

    assert site.start().channel("help").received() == ["old"]
    for stream in (Streams.RECORDS, Streams.LOG):
        assert streams.info(stream)["config"]["description"] == "Windrose, format 2"
    assert site.ask(TOKEN, "GET", "status").status == 200


def test_a_cluster_that_0_1_has_filled_keeps_its_format(nats, gateway):
    cluster = nats(size=1, limit="max_file_store: 4MB")
    site, streams = gateway(cluster.table("a")).start(), Streams(cluster)
    site.stop()
    streams.describe_as("Windrose, format 1")
    while "error" not in streams.request("windrose.log.filler", bytes(100_000)):
        pass
    refused = site.command("run")
    assert refused.returncode == 1 and "max_file_store" in refused.stderr
    assert streams.info(Streams.LOG)["config"]["description"] == "Windrose, format 1"
