"""Linked rooms and nodes, and what the component hosts, as 0.1 left them."""

import pytest

from harness import eventually, service, xmpp
from harness.gateway import link
from harness.service import DOMAIN, refused
from harness.upgrade import restart, retire, upgrade

pytestmark = pytest.mark.peers(xmpp=["prosody", "ejabberd"])


@pytest.fixture
def component(released):
    return released(service.adapter(), rules=service.RULES).wait_up()


@pytest.mark.parametrize("kind", ["room", "room with no archive", "node"])
def test_a_link_catches_up_from_its_bookmark_and_sends_its_backlog_once(name, released, log_in, people, kind):
    carol, is_node = log_in("carol"), kind == "node"
    place = carol.node(name).create().subscribe() if is_node else carol.join(name)
    say, signature = (place.publish, "") if is_node else (place.say, "frank: ")
    if kind == "room with no archive":
        place.stop_archiving()
    say("older than the link")
    site = released(xmpp.adapter(), link("far", "bot", [name], xmpp.NODE_REMOTE if is_node else xmpp.ROOM_REMOTE))
    [frank], near = people(site.wait_up(), "frank"), site.channel(name)
    say("in")
    near.wait_for(1)
    site.publish(name, "out")
    site.wait_delivered(1)
    frank("backlog", "pause", "far")
    site.publish(name, "backlog")
    retire(site)
    say("meanwhile")

    site.start()
    near.wait_for(4)
    frank("backlog", "resume", "far")
    site.publish(name, "last")
    assert place.until("last") == [f"{signature}out", f"{signature}backlog"]
    say("end")
    assert near.until("end") == ["in", "out", "backlog", "meanwhile", "last"]


def test_a_room_that_it_made_comes_back(name, released, log_in):
    site = released(xmpp.adapter(), link("rooms", "bot", [name], xmpp.ROOM_REMOTE)).wait_up()
    upgrade(site, "bot")
    room = log_in("carol").join(name)
    site.publish(name, "new")
    assert room.wait_for(1) == ["frank: new"]


def test_nodes_keep_their_items_retractions_roles_and_subscribers(name, component, clients):
    alice, bob = clients("alice", "bob")
    node, purged = alice.node(name).create(title="Kept", max_items=3), alice.node(f"{name}/purged").create()
    node.appoint(carol="publisher")
    for text, id in [("pushed out", "0"), ("replaced", "a"), ("kept", "a"), ("too", "b"), ("retracted", "c")]:
        node.say(text, id)
    node.retract("c")
    purged.say("purged")
    purged.purge()
    watching = bob.node(name).follow()

    def state():
        settings = service.values_in(node.get_node_config())
        return node.stored(), purged.stored(), node.roles(), node.subscribers(), settings["pubsub#title"]

    earlier = state()
    upgrade(component, "service")
    assert state() == earlier and earlier[:2] == ([("a", "kept"), ("b", "too")], [])
    node.say("new")
    assert watching.wait_for(1) == ["new"]


def test_unread_marks_contacts_and_the_choice_of_presence_hold(name, component, clients, people):
    [bob], [frank] = clients("bob"), people(component, "frank")
    bob.chat().ask(f"subscribe {name}")
    eventually(lambda: bob.xmpp.client_roster[DOMAIN]["from"], "bob to let the bot see his presence")
    bob.chat().ask("presence online, chat")

    def publish(text, state):
        id = component.publish(name, text)["id"]
        eventually(lambda: frank("trace", id)["destinations"][0]["state"] == state, f"{text!r} to be {state}")

    bob.online("dnd").sync()
    publish("read", "unread")
    assert "frank: read" in bob.chat().ask("unread")
    publish("first", "unread")
    bob.online().sync()
    publish("delivered", "delivered")
    bob.online("away").sync()
    publish("second", "unread")

    upgrade(component, "service")
    # This waits only if the gateway asks its contact how he is, and knows that he takes no news while away.
    publish("third", "unread")
    kept = [f"[{name}] frank: {text}" for text in ("first", "second", "third")]
    assert bob.chat().ask("unread").splitlines() == [*kept, "That was all."]


def test_a_seat_is_ended_once_and_the_room_keeps_its_history(name, component, clients):
    [bob] = clients("bob")
    room = bob.room(name).join()
    room.say("before")

    upgrade(component, "service")
    room.expect_presence("bob", 110, 333)
    assert refused(room.ping) == "cancel not-acceptable"
    bob.stanzas.clear()
    assert room.join().received() == ["bob: before"]
    restart(component, "service")
    room.ping()
