"""Flood control, on links and on subscriptions."""

import re

import pytest

from harness import eventually, websub
from harness.gateway import OPEN_RULES, TOKEN, link
from harness.visitor import Visitor


@pytest.fixture
def limited(gateway, hook, nats):
    """A gateway whose link to `site.hook` has these keys. `site.texts` gives what that has got."""

    def start(keys, store="sqlite"):
        receiver = hook()
        tables = [link("chat", "api", ["ops"], receiver.url, format="slack") + keys]
        tables += [nats(size=1).table("a")] if store == "nats" else []
        site = gateway(*tables, http=websub.reachable()).start()
        site.hook = receiver
        site.texts = lambda count: [post.json()["text"] for post in receiver.wait_for(count)]
        return site

    return start


def post_all(site, texts, channel="ops", **fields):
    assert site.call(channel, [dict(text=text, **fields) for text in texts]).status == 201


def state_of(site, event):
    return site.ask(TOKEN, "GET", f"trace/{event['id']}").json()["destinations"][0]["state"]


def test_three_hundred_identical_posts_make_two_messages(limited):
    site = limited('collapse_repeats = "3s"')
    post_all(site, ["Disk full"] * 300)
    first, summary = site.texts(2)
    assert first == "frank: Disk full"
    url = re.fullmatch(r"windrose: Repeated 299 more times \(frank: Disk full\): (\S+)", summary)[1]
    assert b"Disk full" in Visitor(site.api).sign_in(TOKEN).ask(url).body
    events = site.events("ops")
    assert len(events) == 300
    assert [state_of(site, event) for event in (events[0], events[1], events[-1])] == ["delivered", *["summarized"] * 2]
    again = site.publish("ops", "Disk full")
    assert site.texts(3)[2:] == [first]
    eventually(lambda: state_of(site, again) == "delivered", "the trace")


@pytest.mark.parametrize("store", ["sqlite", "nats"])
def test_a_thousand_posts_make_eleven_messages_and_the_count_outlasts_a_kill(limited, store):
    keys = 'rate = "10/{}"\nurgent.tags = ["page"]'
    site = limited(keys.format("1h"), store)
    post_all(site, map(str, range(500)), thread="disk")
    last = site.events("ops")[-1]
    eventually(lambda: state_of(site, last) == "summarized", "the first half to be counted")
    site.kill()
    site.start()
    post_all(site, map(str, range(500, 1000)))
    post_all(site, ["fire"], tags=["page"])
    post_all(site, ["over", "over again"], tags=["resolved"], thread="disk")
    assert site.texts(12) == [f"frank: {text}" for text in [*range(10), "fire", "over"]]

    # A shorter window ends the one that is open.
    site.settings.write_text(site.settings.read_text().replace("10/1h", "10/1s"))
    site.reload()
    site.publish("ops", "last")
    assert site.texts(13)[12].startswith("windrose: 992 more messages came too fast")
    assert len(site.events("ops")) == 1004


def test_a_summary_that_is_owed_comes_after_a_restart_unless_the_right_has_ended(gateway, hook, people):
    site = gateway(http=websub.reachable()).start()
    receivers = {name: hook() for name in ("alice", "bob")}
    for person, receiver in zip(people(site, *receivers), receivers.values()):
        held = person.subscribe("ops", "--endpoint", receiver.url, "--rate", "1/4s", "--max-lines", "2")
        assert (held["rate"], held["max_lines"]) == ("1/4s", 2)
        eventually(lambda: person("subscription", "show", held["id"])["state"] == "active", "consent")
    assert "needs an `endpoint`" in person.is_refused("subscription", "add", "ops", "--rate", "1/m")
    post_all(site, ["a\nb\nc\nd", "e", "f"], channel="ops/disk")
    first, _, last = site.events("ops")
    eventually(lambda: site.ask(TOKEN, "GET", f"trace/{last['id']}").body.count(b'"summarized"') == 2, "both counts")
    site.stop()
    site.configure(rules=OPEN_RULES + '[channel."ops/disk"]\nsubscribe = ["alice", "frank"]')
    site.start()
    cut, summary = (post.json() for post in receivers["alice"].wait_for(2))
    assert cut["text"] == f"a\nb\n… 2 more lines: {site.api}/events/{first['id']}"
    assert (summary["tags"], summary["channel"], summary["text"][:15]) == (["summary"], "ops/disk", "2 more messages")
    site.publish("ops", "for both")
    assert receivers["bob"].wait_for(2)[1].json()["text"] == "for both"


def test_a_failing_peer_is_counted_once_for_each_message_and_gets_its_summary(limited):
    site = limited('rate = "2/2s"')
    site.hook.statuses = [503, 200, 200, 503]
    post_all(site, "abcde")
    assert [text[:16] for text in site.texts(3)] == ["frank: a", "frank: b", "windrose: 3 more"]
    assert site.hook.posts[3].headers["Idempotency-Key"] == site.hook.posts[4].headers["Idempotency-Key"]


def test_the_window_begins_when_a_failing_peer_takes_its_first_message(limited):
    site = limited('rate = "3/1s"')
    site.hook.statuses = [503] * 3
    post_all(site, "abcdefghi")
    assert [text[:16] for text in site.texts(4)] == ["frank: a", "frank: b", "frank: c", "windrose: 6 more"]
