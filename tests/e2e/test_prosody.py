"""What only Prosody does."""

import os
from pathlib import Path

import pytest

from harness import xmpp
from harness.gateway import link

pytestmark = pytest.mark.peers(xmpp=["prosody"])

MODULES = 'modules_enabled = { "muc_mam" }'
ANY_NICK = 'module:hook("muc-occupant-pre-join", function() return false end, 3)'
NEW_IDS = """
module:hook("muc-occupant-groupchat", function(event)
    if event.stanza.attr.from:find("gateway") then event.stanza.attr.id = require("util.id").short() end
end)
"""


def linked(gateway, name, **keys):
    return gateway(xmpp.adapter(), link("rooms", "bot", [name], xmpp.ROOM_REMOTE, **keys)).start().wait_up()


def with_module(module, code):
    Path(os.environ["XMPP_DIR"], f"plugins/mod_{module}.lua").write_text(code)
    return xmpp.reconfigured(MODULES, MODULES.replace("}", f', "{module}" }}'))


def test_a_nick_may_hold_an_emoji_where_the_server_lets_it(name, gateway, log_in):
    running = gateway(xmpp.adapter(), link("rooms", "bot", [name], xmpp.ROOM_REMOTE, nick="bridge 🌉")).start()
    running.wait_link("some character of `nick`")
    running.stop()
    with with_module("any_nick", ANY_NICK):
        running.start().wait_up()
        carol = log_in("carol")
        carol.name = "carol 🦀"
        room = carol.join(name)
        room.say("hello")
        running.channel(name).wait_for(1)
        running.publish(name, "back")
        assert (running.events(name)[0]["sender"]["principal"], room.wait_for(1)) == ("carol", ["frank: back"])


def test_a_room_that_rewrites_ids_gets_each_line_once(name, gateway, log_in):
    with with_module("new_ids", NEW_IDS):
        running, room = linked(gateway, name), log_in("carol").join(name)
        running.call(name, [{"text": text} for text in "ab"])
        running.wait_delivered(2)
        assert room.wait_for(2) == ["frank: a", "frank: b"] and running.channel(name).received() == ["a", "b"]


def test_an_archive_that_no_longer_reaches_back_is_a_gap(name, gateway, log_in):
    with xmpp.reconfigured(MODULES, f"{MODULES}\nstorage_archive_item_limit = 50"):
        running, room = linked(gateway, name), log_in("carol").join(name)
        room.say("seen")
        running.channel(name).wait_for(1)
        for missed, gaps in [(10, 0), (100, 1)]:
            running.stop()
            for number in range(missed):
                room.say(f"{number} of {missed}")
            assert running.start().wait_up().metric("windrose_gaps_total", adapter="bot") == gaps
