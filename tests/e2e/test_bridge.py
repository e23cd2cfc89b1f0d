"""A real realm bridged to a real XMPP server. Runs in each pairing of the two labs."""

import pytest

from harness import eventually, xmpp, zephyr
from harness.gateway import link

pytestmark = pytest.mark.peers(zephyr=["krb5", "plain"], xmpp=["prosody", "ejabberd"])

LONG = "žluťoučký kůň 🐎 " * 220


def bridge(channels, zephyr_user="gateway", xmpp_user="gateway", nodes=True):
    return [
        zephyr.adapter(user=zephyr_user),
        xmpp.adapter(xmpp_user),
        link("classes", "campus", channels, "{channel}"),
        link("rooms", "bot", channels, xmpp.ROOM_REMOTE),
        link("nodes", "bot", channels, xmpp.NODE_REMOTE) if nodes else "",
    ]


@pytest.fixture
def places(name, log_in, listen):
    """A class, a room that shows JIDs, and a node that anybody may publish to."""
    carol = log_in("carol")
    room = carol.join(name)
    room.configure(whois="anyone")
    return listen(name), room, carol.node(name).create().subscribe()


def send_long(name, text):
    """Unsigned, because libzephyr at random gives up on a long notice that it signs."""
    assert zephyr.send(name, "long", b"\0" + text.encode(), "--no-auth") == "SENT"


def test_a_notice_reaches_the_room_and_the_node_once(name, gateway, places):
    klass, room, node = places
    gateway(*bridge([name])).start().wait_up()
    zephyr.zwrite(name, "printers", "Grüße, 世界: @b(out) of toner <&>")
    send_long(name, LONG)
    zephyr.send(name, "personal", b"Alice\0bell\x07 escape\x1b[2J \xef\xbf\xbf bad\xff")
    zephyr.zwrite(name, "printers", "end")

    texts = ["Grüße, 世界: out of toner <&>", LONG, "bell␇ escape␛[2J � bad�"]
    alice = zephyr.shown("alice")
    assert len(LONG.encode()) > 5000
    assert room.until("end") == [
        f"[printers] {alice}: {texts[0]}",
        f"[long] alice (unverified): {LONG}",
        f"{alice}: {texts[2]}",
    ]
    assert node.until("end") == texts
    entry = node.notified()[0].find("{*}entry")
    assert (entry.findtext("{*}author/{*}name"), entry.find("{*}category").get("term")) == (alice, "printers")
    room.say("nothing came back")
    assert klass.until("nothing came back") == []


def test_the_room_and_the_node_reach_the_class_once(name, gateway, places):
    klass, room, node = places
    gateway(*bridge([name])).start().wait_up()
    room.say("[printers] Schöne Grüße, me@host(work)")
    room.say(LONG)
    room.say("delete\x7f next line\x85\tend of room")
    klass.wait_for(3)
    node.publish("Свежий тонер", "supplies")
    node.publish(LONG)
    node.publish("end of node")

    wrapped = "\n".join([" ".join(["žluťoučký kůň 🐎"] * 4)] * 55)
    from_room = ["Schöne Grüße, me@@host(work)", wrapped, "delete� next line�\tend of room"]
    assert klass.until("end of node") == [*from_room, "Свежий тонер", wrapped]
    first, second, _, fourth, *_ = klass.relayed()
    assert [notice["instance"] for notice in (first, second, fourth)] == ["printers", "personal", "supplies"]
    assert first["fields"][0] == "carol" and first["sender"].startswith("gateway@")
    assert {notice["authentic"] for notice in klass.relayed()} == {"yes"}
    assert len(room.until("end of node")) == 2
    zephyr.zwrite(name, "printers", "end of class")
    assert len(node.until("end of class")) == 3


@pytest.mark.heavy
def test_one_link_carries_two_hundred_classes(name, gateway, log_in, listen):
    classes = [f"{name}-{number}" for number in range(200)]
    running = gateway(*bridge(classes, nodes=False)).start().wait_up()
    sampled, carol, listener = classes[::22], log_in("carol"), listen(*classes)
    rooms = [carol.join(klass) for klass in sampled]
    for klass in classes:
        zephyr.zwrite(klass, "i", klass)
    running.wait_metric("windrose_deliveries_total", 200, adapter="bot", outcome="delivered")
    assert sorted(event["channel"] for event in running.events("/")) == sorted(f"{klass}/i" for klass in classes)
    for klass, room in zip(sampled, rooms):
        assert room.wait_for(1) == [f"[i] {zephyr.shown('alice')}: {klass}"]
        room.say(klass)
    assert listener.wait_for(len(sampled)) == [notice["class"] for notice in listener.relayed()]
    # Order is kept within a room, and not between rooms.
    assert sorted(listener.received()) == sorted(sampled)


def test_nothing_is_lost_or_repeated_when_xmpp_stops_and_the_gateway_crashes(name, gateway, places, log_in, cleanup):
    klass, room, node = places
    room.say("history")
    node.publish("old item")
    running = gateway(*bridge([name])).start().wait_up()
    zephyr.zwrite(name, "i", "0")
    room.say("said before")
    node.publish("published before")
    klass.wait_for(2), room.wait_for(2), node.wait_for(2)

    cleanup.callback(xmpp.server, "start")
    xmpp.server("stop")
    running.wait_down("bot")
    for number in range(1, 6):
        zephyr.zwrite(name, "i", str(number))
    running.kill()
    for number in range(6, 10):
        zephyr.zwrite(name, "i", str(number))
    send_long(name, LONG)
    xmpp.server("start")
    carol = log_in("carol")
    room, node = carol.join(name), carol.node(name)
    room.say("said while away")
    node.publish("published while away")
    running.start().wait_up()

    # zephyrd resends each notice on its own schedule, so their order is its own.
    notices = {*map(str, range(1, 10)), LONG}
    eventually(lambda: notices <= set(running.channel(name).received()), "zephyrd's resends")
    klass.wait_for(4)
    running.publish(name, "end")
    assert sorted(line.split(": ", 1)[1] for line in room.until("end")) == sorted({*notices, "published while away"})
    assert sorted(klass.until("end")) == ["published before", "published while away", "said before", "said while away"]
    stored = eventually(lambda: "end" in (texts := xmpp.relayed_texts(node.stored())) and texts, "the last item")
    assert sorted(stored) == sorted({*notices, "0", "said before", "said while away", "end"})
    verified = {event["text"]: event["sender"]["verified"] for event in running.events(name)}
    assert verified["9"] == zephyr.has_kerberos() and verified["said while away"]


@pytest.mark.parametrize("how", ["stop", "crash"])
def test_the_bridge_mends_itself_after_zephyrd_restarts(name, gateway, places, listen, how):
    _, room, _ = places
    running = gateway(*bridge([name])).start().wait_up()
    zephyr.server(how)
    zephyr.restart()
    eventually(lambda: zephyr.send(name, "i", b"", "--opcode", "PING") == "SENT", "the subscription to be back")
    klass = listen(name)
    zephyr.zwrite(name, "i", "there")
    room.say("and back")
    assert (room.wait_for(1), klass.wait_for(1)) == ([f"[i] {zephyr.shown('alice')}: there"], ["and back"])
    running.wait_up()


@pytest.mark.parametrize("second_account", ["gateway", "bob"])
def test_two_gateways_on_one_class_and_room_do_not_loop(name, gateway, places, second_account):
    klass, room, _ = places
    gateways = [gateway(*bridge([name], xmpp_user=user)).start().wait_up() for user in ("gateway", second_account)]
    zephyr.zwrite(name, "i", "from the class")
    room.say("from the room")
    room.wait_for(2), klass.wait_for(2)

    # A copy that was going round would be overtaken by none of these, and would be seen again.
    for lap in range(5):
        for running in gateways:
            running.publish(name, last := f"lap {lap} of {running.folder.name}")
            room.until(last), klass.until(last), [other.channel(name).until(last) for other in gateways]
    for running in gateways:
        texts = running.channel(name).received()
        assert 1 <= sum("from the class" in text for text in texts) <= 3
        assert 1 <= sum("from the room" in text for text in texts) <= 3
        assert sum("lap 0" in text for text in texts) == 2
        assert running.metric("windrose_loop_breaks_total", adapter="bot") == 0


def test_a_forged_sender_is_marked_and_has_none_of_the_rights(name, gateway, places):
    _, room, _ = places
    running = gateway(*bridge([name]), f'[channel."{name}/announce"]\npublish = ["alice"]').start().wait_up()
    as_alice = ["--sender", f"alice@{zephyr.realm()}"]
    for options in (as_alice, [*as_alice, "--no-auth"]):
        zephyr.send(name, "announce", b"alice\0forged", *options, user="mallory")
        zephyr.send(name, "chat", b"alice\0it is me", *options, user="mallory")
    zephyr.zwrite(name, "announce", "real")
    zephyr.zwrite(name, "chat", "end")

    real = ["[announce] alice: real"] if zephyr.has_kerberos() else []
    assert room.until("end") == ["[chat] alice (unverified): it is me"] * 2 + real
    forged = running.events(name)[0]["sender"]
    assert not forged["verified"] and "principal" not in forged
    assert running.metric("windrose_events_total", adapter="campus", outcome="denied") == 3 - len(real)
