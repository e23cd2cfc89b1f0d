"""What only ejabberd does."""

import pytest

from harness import eventually, xmpp
from harness.gateway import TOKEN, link

pytestmark = pytest.mark.peers(xmpp=["ejabberd"])

LIMIT = "max_user_conferences: 2000"


def test_a_room_that_limits_its_rate_gets_lines_in_order(name, gateway, log_in):
    with xmpp.reconfigured(LIMIT, f"{LIMIT}\n    min_message_interval: 0.1"):
        room = log_in("carol").join(name)
        running = gateway(xmpp.adapter(), link("rooms", "bot", [name], xmpp.ROOM_REMOTE)).start().wait_up()
        running.call(name, [{"text": f"{number} {'x' * 1500}"} for number in range(40)])
        assert [int(line.split()[1]) for line in room.wait_for(40)] == list(range(40))
        assert running.metric("windrose_deliveries_total", adapter="bot", outcome="retry") == 0


def test_the_limit_on_an_accounts_rooms_is_named_with_its_cure(name, gateway):
    with xmpp.reconfigured(LIMIT, "max_user_conferences: 2"):
        rooms = link("rooms", "bot", [f"{name}{number}" for number in range(4)], xmpp.ROOM_REMOTE)
        running = gateway(xmpp.adapter(), rooms).start()
        eventually(lambda: b"raise `max_user_conferences`" in running.ask(TOKEN, "GET", "status").body, "the cure")


def test_an_archive_that_has_lost_our_place_is_a_gap(name, gateway, log_in):
    room = log_in("carol").join(name)
    running = gateway(xmpp.adapter(), link("rooms", "bot", [name], xmpp.ROOM_REMOTE)).start().wait_up()
    room.say("seen")
    running.channel(name).wait_for(1)
    running.stop()
    room.say("in the archive")
    assert running.start().wait_up().metric("windrose_gaps_total", adapter="bot") == 0
    running.stop()
    xmpp.server("forget")
    log_in("carol").join(name).say("later")
    assert running.start().wait_up().metric("windrose_gaps_total", adapter="bot") == 1
