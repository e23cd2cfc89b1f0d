"""A trace tells what happened, whatever has changed since."""

import pytest

from harness import eventually
from harness.gateway import OPEN_RULES, TOKEN, link
from harness.webhook import ALLOW_LOOPBACK

RULES = OPEN_RULES + 'create = ["frank"]\n'
CLOSED = RULES + '[channel."food/hr"]\nsubscribe = ["frank"]\n'


@pytest.fixture(params=["sqlite", "nats"])
def store(request, nats):
    return nats(size=1).table("a") if request.param == "nats" else ""


def subscribed(person, receiver, channel, *options):
    id = person.subscribe(channel, "--endpoint", receiver.url, *options)["id"]
    eventually(lambda: person("subscription", "show", id)["state"] == "active", "consent")
    return id


def states(site, *events):
    traces = [site.ask(TOKEN, "GET", f"trace/{event['id']}").json() for event in events]
    return [" ".join(stop["state"] for stop in trace["destinations"]) for trace in traces]


def delivered(site, channel, text, **fields):
    event = site.publish(channel, text, **fields)
    eventually(lambda: states(site, event) == ["delivered"], lambda: f"the delivery, not {states(site, event)}")
    return event


def test_a_change_of_rules_changes_no_trace(store, gateway, people, hook):
    site, receiver = gateway(store, rules=CLOSED, http=ALLOW_LOOPBACK).start(), hook()
    subscribed(people(site, "alice")[0], receiver, "food")
    events = [site.publish("food/hr", "withheld"), delivered(site, "food", "open")]
    site.stop()
    site.configure(store, rules=RULES)
    events.append(delivered(site.start(), "food/hr", "opened"))
    site.configure(store, rules=CLOSED)
    site.reload()
    events += [site.publish("food/hr", "withheld again"), delivered(site, "food", "end")]
    assert states(site, *events) == ["denied", "delivered", "delivered", "denied", "delivered"]
    assert [post.json()["text"] for post in receiver.received()] == ["open", "opened", "end"]


def test_pauses_skips_and_the_end_of_a_subscription_are_remembered(store, gateway, people, hook):
    site, receiver = gateway(store, http=ALLOW_LOOPBACK).start(), hook()
    frank, alice = people(site, "frank", "alice")
    id, events = subscribed(alice, receiver, "food"), []
    for _ in range(2):
        events.append(delivered(site, "food", "sent"))
        alice("subscription", "pause", id)
        events.append(site.publish("food", "while paused"))
        alice("subscription", "resume", id)
        frank("backlog", "pause", receiver.url)
        events.append(site.publish("food", "skipped"))
        frank("backlog", "skip", receiver.url)
        frank("backlog", "resume", receiver.url)
    events.append(delivered(site, "food", "sent"))
    assert states(site, *events) == ["delivered", "filtered", "dead"] * 2 + ["delivered"]

    frank("backlog", "pause", receiver.url)
    events.append(site.publish("food", "still waiting"))
    alice("subscription", "remove", id)
    events.append(site.publish("food", "later"))
    site.stop()
    assert states(site.start(), *events) == ["delivered", "", "dead"] * 2 + ["delivered", "cancelled", ""]
    assert len(receiver.received()) == 3


def test_a_link_is_told_of_by_the_filter_that_it_had_and_after_it_has_gone(gateway, people):
    far = gateway().start()
    onward = link("far", "api", ["food"], f"{far.api}/api/v1/events/in", token=TOKEN, direction="out")
    site = gateway(onward + 'filter = {tags = ["urgent"]}').start()
    events = [site.publish("food", "plain"), delivered(site, "food", "urgent", tags=["urgent"])]
    site.stop()
    site.configure(onward)
    events.append(delivered(site.start(), "food", "plain again"))
    assert states(site, *events) == ["filtered", "delivered", "delivered"]

    people(site, "frank")[0]("backlog", "pause", "far")
    events.append(site.publish("food", "still waiting"))
    site.stop()
    site.configure()
    assert site.start().metric("windrose_deliveries_total", adapter="api", outcome="skipped") == 1
    events.append(site.publish("food", "later"))
    assert states(site, *events) == ["filtered", "delivered", "delivered", "cancelled", ""]
    assert far.channel("in").received() == ["urgent", "plain again"]


@pytest.mark.parametrize("options, cancelled", [([], 2), (["--subscribe", "alice,bob"], 4)])
def test_deleting_a_channel_reports_what_it_cancelled(gateway, people, hook, options, cancelled):
    """Who reads from above still gets the events of an open channel."""
    site, within, above = gateway(rules=RULES, http=ALLOW_LOOPBACK).start(), hook(), hook()
    frank, alice, bob = people(site, "frank", "alice", "bob")
    frank("channel", "create", "food/plans", *options)
    subscribed(alice, within, "food/plans")
    subscribed(bob, above, "food")
    for receiver in (within, above):
        frank("backlog", "pause", receiver.url)
    site.call("food/plans", [{"text": "one"}, {"text": "two"}])
    assert f"cancelled: {cancelled}." in frank.sees("channel", "delete", "food/plans")
    assert site.metric("windrose_deliveries_total", adapter="api", outcome="skipped") == cancelled
    site.publish("food", "end")
    frank("backlog", "resume", above.url)
    eventually(lambda: [post.json()["text"] for post in above.received()][-1:] == ["end"], "the end")
    assert len(above.received()) == 1 + 4 - cancelled


def test_a_trace_names_the_remote_that_an_event_went_to(gateway):
    def onward(channel):
        return link("far", "api", ["food"], f"{far.api}/api/v1/events/{channel}", token=TOKEN, direction="out")

    far = gateway().start()
    site = gateway(onward("one")).start()
    event = delivered(site, "food", "first")
    site.configure(onward("two"))
    site.reload()
    delivered(site, "food", "second")
    [stop] = site.ask(TOKEN, "GET", f"trace/{event['id']}").json()["destinations"]
    assert stop["state"] == "delivered" and not stop["remote"].endswith("/two")


def test_what_an_adapter_delivered_stays_delivered_when_it_has_gone(gateway, people, hook):
    site = gateway(http=ALLOW_LOOPBACK).start()
    subscribed(people(site, "alice")[0], hook(), "food")
    event = delivered(site, "food", "sent")
    site.stop()
    site.settings.write_text(site.settings.read_text().replace("[adapter.api]", "").replace('type = "queue"', ""))
    assert states(site.start(), event) == ["delivered"]


def test_a_backlog_that_a_pause_gives_up_is_counted_and_a_pause_ends_with_its_endpoint(gateway, people, hook):
    site, receiver = gateway(http=ALLOW_LOOPBACK).start(), hook()
    frank, alice = people(site, "frank", "alice")
    id = subscribed(alice, receiver, "food")
    frank("backlog", "pause", receiver.url)
    site.publish("food", "waits")
    alice("subscription", "pause", id)
    assert site.metric("windrose_deliveries_total", adapter="api", outcome="skipped") == 1
    alice("subscription", "remove", id)
    subscribed(alice, receiver, "food")
    delivered(site, "food", "new")
