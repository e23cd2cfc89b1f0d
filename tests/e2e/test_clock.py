"""Retention under a clock that jumps, and over days."""

from pathlib import Path

import pytest

from harness import eventually, zaqar
from harness.gateway import OPEN_RULES, TOKEN
from harness.webhook import ALLOW_LOOPBACK

[LIBRARY] = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
RULES = OPEN_RULES + '[channel.brief]\nretain = "1s"\n'


@pytest.fixture
def site(gateway, tmp_path):
    site, offset = gateway(rules=RULES, http=ALLOW_LOOPBACK), tmp_path / "offset"
    faked = dict(FAKETIME_TIMESTAMP_FILE=str(offset), FAKETIME_NO_CACHE="1", FAKETIME_DONT_FAKE_MONOTONIC="1")

    def set_clock(days):
        (new := tmp_path / "new").write_text(f"{days:+}d")
        new.replace(offset)

    def restart():
        site.kill()
        return site.start(LD_PRELOAD=str(LIBRARY), **faked)

    site.set_clock, site.restart = set_clock, restart
    set_clock(0)
    return restart()


def sweep_everything(site):
    """A `retain` that a reload changes has the root swept along with the next that is due."""
    site.publish("brief", "x")
    site.configure(rules=RULES + f'[channel.other]\nretain = "{len(site.log()) + 100}d"')
    site.reload()
    for _ in range(2):
        site.publish("brief", "x")
        eventually(lambda: site.events("brief") == [], "a sweep")


def test_a_jump_ahead_deletes_nothing(site):
    site.call("help", [{"text": str(number)} for number in range(50)])
    site.set_clock(8)
    site.configure(rules=RULES + '[channel.other]\nretain = "1d"')
    site.reload()
    site.wait_logged("the clock has jumped")
    site.set_clock(0)
    sweep_everything(site)
    assert len(site.events("help")) == 50


def test_a_jump_back_deletes_nothing(site):
    site.publish("help", "before")
    site.set_clock(-8)
    site.publish("help", "meanwhile")
    site.publish("later", "meanwhile")
    site.wait_logged("the clock has jumped")
    site.set_clock(0)
    sweep_everything(site)
    assert [len(site.events(channel)) for channel in ("help", "later")] == [2, 1]


def test_a_jump_ahead_ends_no_lease_and_no_ttl_of_what_waits(site, people, hook):
    [frank], receiver = people(site, "frank"), hook()
    id = frank.subscribe("help", "--endpoint", receiver.url, "--lease", "5d")["id"]
    eventually(lambda: frank("subscription", "show", id)["state"] == "active", "consent")
    frank("backlog", "pause", receiver.url)
    site.publish("help", "waits", ttl=2 * 86400)
    site.set_clock(8)
    frank("backlog", "resume", receiver.url)
    site.wait_logged("the clock has jumped")
    site.set_clock(0)
    assert [post.json()["text"] for post in receiver.wait_for(1)] == ["waits"]


def test_an_event_from_the_future_does_not_stop_retention(site):
    site.set_clock(365)
    site.publish("brief", "misdated")
    site.set_clock(0)
    site.publish("brief", "behind it")
    eventually(lambda: site.events("brief") == [], "both to be removed")


def test_a_queues_message_is_kept_for_its_ttl_where_nobody_has_set_retain(site):
    messages = [{"body": "short", "ttl": 60}, {"body": "long", "ttl": 14 * 86400}]
    assert zaqar.ask(site.api, "POST", "queues/q/messages", {"messages": messages}, X_Auth_Token=TOKEN).status == 201
    site.publish("work/q", "by another protocol")
    site.set_clock(13)
    sweep_everything(site.restart())
    assert site.channel("work/q").received() == ["long"]
    site.set_clock(15)
    sweep_everything(site.restart())
    site.set_clock(0)
    assert site.restart().events("work/q") == []
