"""The XMPP client against an ejabberd that limits its clients' rate and stanzas, as Debian's does."""

import os
import re
from pathlib import Path

import pytest

from harness import xmpp
from harness.gateway import link

pytestmark = pytest.mark.peers(xmpp=["ejabberd"])


@pytest.fixture(scope="module", autouse=True)
def limited_server():
    settings = Path(os.environ["XMPP_DIR"], "ejabberd.yml")
    usual = settings.read_text()
    limited = re.sub(r"max_stanza_size: \d+", "max_stanza_size: 32768\n    shaper: slow", usual)
    settings.write_text(limited + "shaper:\n  slow: {rate: 6000, burst_size: 6000}\n")
    xmpp.server("restart")
    yield
    settings.write_text(usual)
    xmpp.server("restart")


def test_joining_and_a_backlog_take_longer_than_any_timeout_and_nothing_fails(name, gateway):
    channels = [f"{name}-{number}" for number in range(30)]
    links = [link("rooms", "bot", channels, xmpp.ROOM_REMOTE), link("nodes", "bot", channels, xmpp.NODE_REMOTE)]
    running = gateway(xmpp.adapter(), *links).start()
    running.call(channels[0], [{"text": "x" * 20_000}] * 5)
    running.wait_up().wait_metric("windrose_deliveries_total", 10, adapter="bot", outcome="delivered")
    assert [line for line in running.log() if line["level"] != "INFO"] == []


def test_what_the_server_will_not_take_is_set_aside_and_goes_once_the_limit_is_known(name, gateway, people, log_in):
    room, rooms = log_in("carol").join(name), link("rooms", "bot", [name], xmpp.ROOM_REMOTE)
    running = gateway(xmpp.adapter(), rooms).start().wait_up()
    running.publish(name, "&" * 8000)
    running.publish(name, "behind it")
    assert room.wait_for(1) == ["frank: behind it"]
    running.stop()
    running.configure(xmpp.adapter(max_stanza_bytes=32768), rooms)
    [frank] = people(running.start(), "frank")
    assert frank("dead", "replay", "--all") == {"replayed": 1}
    assert "".join(room.wait_for(3)).count("&") == 8000
