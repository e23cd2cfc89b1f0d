"""The XMPP client against a real server. Runs with Prosody and with ejabberd."""

import contextlib
import os
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from harness import eventually, xmpp
from harness.gateway import link
from harness.network import Relay, srv_records

pytestmark = pytest.mark.peers(xmpp=["prosody", "ejabberd"])

# Prosody archives the first, and ejabberd the second, which it cannot parse.
CLAIM = "<x xmlns='http://jabber.org/protocol/muc#user'><item jid='alice@example.org'/></x>"
ODD_CLAIM = "<occupant-id xmlns='urn:xmpp:occupant-id:0' id='a'/>" + CLAIM.replace("<item", "<item role='odd'")


def nested(depth):
    return "<a xmlns='urn:a'>" * depth + "</a>" * depth


@pytest.fixture
def carol(log_in):
    return log_in("carol")


@pytest.fixture
def in_room(name, gateway):
    return lambda **keys: gateway(xmpp.adapter(**keys), link("rooms", "bot", [name], xmpp.ROOM_REMOTE)).start()


@pytest.fixture
def on_node(name, gateway):
    return lambda: gateway(xmpp.adapter(), link("nodes", "bot", [name], xmpp.NODE_REMOTE)).start()


def test_a_missing_room_and_node_are_created(name, gateway, carol):
    links = [link("rooms", "bot", [name], xmpp.ROOM_REMOTE), link("nodes", "bot", [name], xmpp.NODE_REMOTE)]
    running = gateway(xmpp.adapter(), *links).start().wait_up()
    room, node = carol.join(name), carol.node(name).subscribe()
    room.say("hello")
    assert node.wait_for(1) == ["hello"]
    assert running.events(name)[0]["sender"]["principal"] == "carol"


@pytest.mark.parametrize("whois", ["anyone", "moderators"])
def test_a_nick_or_a_claim_proves_nothing(name, in_room, carol, whois):
    carol.name = "alice"
    room = carol.join(name)
    room.configure(whois=whois)
    running = in_room().wait_up()
    room.say("live", CLAIM)
    running.channel(name).wait_for(1)
    running.stop()
    room.say("archived", CLAIM)
    room.configure(whois="anyone")
    running.start().channel(name).wait_for(2)
    senders = [(event["sender"].get("principal"), event["sender"]["verified"]) for event in running.events(name)]
    assert senders == [("carol", True) if whois == "anyone" else (None, False)] * 2


@pytest.mark.parametrize("whois", ["anyone", "moderators"])
def test_a_claim_that_the_server_cannot_parse_proves_nothing(name, in_room, carol, whois):
    room = carol.join(name)
    room.configure(whois=whois)
    running = in_room().wait_up()
    running.stop()
    room.say("archived", ODD_CLAIM)
    running.start().channel(name).wait_for(1)
    assert running.events(name)[0]["sender"].get("principal") in ("carol", None)


def test_a_publisher_cannot_claim_to_be_another(name, on_node, carol):
    node = carol.node(name).create()
    running = on_node().wait_up()
    node.publish("live", attributes="publisher='alice@example.org'")
    running.channel(name).wait_for(1)
    running.stop()
    node.publish("fetched", attributes="publisher='alice@example.org'")
    running.start().channel(name).wait_for(2)
    assert {event["sender"].get("principal") for event in running.events(name)} <= {"carol", None}


@pytest.mark.parametrize("missed, has_archive", [(150, True), (10, False)])
def test_what_was_said_while_away_is_relayed_once(name, in_room, carol, missed, has_archive):
    room = carol.join(name)
    if not has_archive:
        room.stop_archiving()
    room.say("history")
    running = in_room().wait_up()
    for lap in range(2):
        running.kill()
        for _ in range(missed):
            room.say(f"the same in lap {lap}")
        running.start().wait_up()
    room.say("end")
    assert running.channel(name).until("end") == [f"the same in lap {lap}" for lap in (0, 1) for _ in range(missed)]


def test_an_archive_that_is_turned_off_loses_and_repeats_nothing(name, in_room, carol):
    room = carol.join(name)
    running = in_room().wait_up()
    room.say("archived")
    running.channel(name).wait_for(1)
    running.stop()
    room.say("archived while away")
    room.stop_archiving()
    room.say("away")
    running.start().wait_up()
    room.say("live")
    running.channel(name).wait_for(4)
    running.stop()
    room.say("end")
    assert running.start().channel(name).until("end") == ["archived", "archived while away", "away", "live"]


def test_missing_more_than_a_room_keeps_is_reported(name, in_room, carol):
    room = carol.join(name)
    room.stop_archiving()
    room.say("seen")
    running = in_room().wait_up()
    running.stop()
    for number in range(30):
        room.say(str(number))
    assert running.start().wait_up().metric("windrose_gaps_total", adapter="bot") == 1


def test_our_own_xml_does_not_come_back_after_a_crash(name, on_node, carol):
    node = carol.node(name).create().subscribe()
    running = on_node().wait_up()
    events = [{"payload": {"type": "text/xml", "text": f"<n xmlns='urn:n'>{number}</n>"}} for number in range(100)]
    running.call(name, events)
    eventually(node.notified, "the first item")
    running.kill()
    running.start().publish(name, "last")
    node.until("last")
    node.publish("end")
    assert len(running.channel(name).until("end")) == 101


def test_items_missed_while_away_are_fetched_once(name, on_node, carol):
    node = carol.node(name).create()
    for _ in range(140):
        node.publish("old")
    running = on_node().wait_up()
    node.publish("on", id="current")
    running.channel(name).wait_for(1)
    running.kill()
    missed = [str(number) for number in range(40)]
    for text in missed:
        node.publish(text)
    node.publish("off", id="current")
    running.start().wait_up()
    node.publish("on", id="current")
    running.channel(name).wait_for(43)
    running.stop()
    running.start().wait_up()
    node.publish("end")
    assert running.channel(name).until("end") == ["on", *missed, "off", "on"]


def test_an_xml_payload_goes_as_it_is_and_does_not_come_back(name, on_node, carol):
    node = carol.node(name).create().subscribe()
    running = on_node().wait_up()
    for xml in (b"<tune xmlns='urn:tune' a='1&#10;2'>\r\n<artist>Yes</artist></tune>", b"<bare>no namespace</bare>"):
        assert running.call(name, xml, headers={"Content-Type": "application/xml"}, key="current").status == 201
    item = eventually(lambda: len(node.notified()) == 2 and node.notified()[0], "both items")
    assert (item.get("id"), item.findtext("{urn:tune}tune/{urn:tune}artist")) == ("current", "Yes")
    running.stop()
    running.start().wait_up()
    node.publish_xml("<tune xmlns='urn:tune'>end</tune>")
    assert len(running.channel(name).until("end")) == 2


def test_an_entry_in_the_gateways_form_names_its_true_sender(name, on_node, carol, people):
    node = carol.node(name).create().subscribe()
    running = on_node().wait_up()
    running.publish(name, "genuine")
    node.wait_for(1)
    copy = ElementTree.tostring(node.notified()[0][0])
    [mallory] = people(running, "mallory")
    assert running.call(name, copy, mallory.token, {"Content-Type": "application/atom+xml"}).status == 201
    node.wait_for(2)
    authors = [[name.text for name in item.findall("{*}entry/{*}author/{*}name")] for item in node.notified()]
    assert authors == [["frank"], ["mallory"]]


def test_the_gateway_comes_back_after_a_kick(name, in_room, carol):
    room = carol.join(name)
    running = in_room().wait_up()
    room.set_role("gateway", "none")
    room.say("while it was out")
    running.publish(name, "back")
    assert room.wait_for(1) == ["frank: back"]
    room.say("end")
    assert sorted(running.channel(name).until("end")) == ["back", "while it was out"]


def test_events_are_held_while_the_gateway_has_no_voice(name, in_room, carol):
    room = carol.join(name)
    room.configure(moderatedroom=1)
    running = in_room().wait_up()
    room.set_role("gateway", "visitor")
    for text in ("one", "two"):
        running.publish(name, text)
    running.wait_metric("windrose_destinations_broken", 1, adapter="bot")
    room.set_role("gateway", "participant")
    assert room.wait_for(2) == ["frank: one", "frank: two"]


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_the_gateway_comes_back_after_the_server_restarts(name, in_room, log_in, how):
    running = in_room().wait_up()
    xmpp.server(how)
    running.publish(name, "waited")
    xmpp.server("start")
    running.wait_metric("windrose_deliveries_total", 1, adapter="bot", outcome="delivered")
    room = log_in("carol").join(name, history=10)
    room.say("end")
    assert (room.received(), running.channel(name).until("end")) == (["frank: waited"], ["waited"])


def test_a_broken_connection_is_resumed_with_nothing_lost_or_repeated(name, in_room, carol, cleanup):
    relay = cleanup.enter_context(contextlib.closing(Relay(int(os.environ["XMPP_C2S_PORT"]))))
    room = carol.join(name)
    running = in_room(server=relay.address).wait_up()
    relay.swallows = True
    running.publish(name, "into the void")
    room.say("unheard")
    relay.cut()
    running.wait_down("bot")
    relay.mend()
    running.wait_logged("stream resumed")
    running.channel(name).wait_for(2)
    running.publish(name, "end")
    assert room.until("end") == ["frank: into the void"]
    assert running.channel(name).until("end") == ["into the void", "unheard"]


def test_no_stanza_ends_the_stream(name, in_room, carol):
    room = carol.join(name)
    running = in_room().wait_up()
    # Any deeper would break Prosody's archive and kill ejabberd.
    room.say("deep", nested(100))
    carol.send(f"<message to='gateway@example.org'>{nested(5000 if xmpp.is_prosody() else 900)}</message>")
    room.say("long attribute", f"<a xmlns='urn:a' b='{'x' * 100_000}'/>")
    room.say("'" * 200_000)
    room.say("two threads", "<thread>a</thread><thread>b</thread>")
    room.say("end")
    assert running.channel(name).until("end") == ["deep", "long attribute", "'" * 200_000, "two threads"]
    assert "adapter is down" not in running.log_file.read_text()


def test_no_text_ends_the_stream_or_blocks_the_rest(name, gateway, carol):
    room, node = carol.join(name), carol.node(name).create().subscribe()
    links = [link("rooms", "bot", [name], xmpp.ROOM_REMOTE), link("nodes", "bot", [name], xmpp.NODE_REMOTE)]
    running = gateway(xmpp.adapter(), *links).start().wait_up()
    nasty = "\0\x01\x0c\x1b\ufffe]]>&nbsp;<!--"
    running.publish(f"{name}/{nasty}", nasty, subject=nasty, key=nasty, thread=nasty, tags=[nasty])
    running.publish(name, "&" * 300_000)
    running.call(name, b"<a>" * 5000 + b"</a>" * 5000, headers={"Content-Type": "text/xml"})
    running.publish(name, "end")
    assert "".join(room.until("end")).count("&") == 300_002
    assert node.until("end") == ["␀␁␌␛�]]>&nbsp;<!--", "(35000 bytes of text/xml)"]
    assert running.metric("windrose_dead_letters") == 1
    assert "adapter is down" not in running.log_file.read_text()


def test_the_server_is_found_by_its_srv_records_in_order_of_priority(in_room, tmp_path, cleanup):
    port = int(os.environ["XMPP_C2S_PORT"])
    last_resort = cleanup.enter_context(contextlib.closing(Relay(port)))
    with srv_records(tmp_path, {30: last_resort.listener.getsockname()[1], 20: port, 10: 9}):
        in_room(server=None).wait_up()
    assert last_resort.sockets == []


def test_a_wrong_password_or_certificate_is_named_and_kept_secret(name, in_room):
    wrong = in_room(password="not-the-password")
    wrong.wait_logged("check `jid` and `password`")
    assert "not-the-password" not in wrong.log_file.read_text()
    in_room(ca_file=None).wait_logged("no verified TLS")


@pytest.mark.parametrize("has_left", [False, True])
def test_a_line_from_the_history_of_a_non_anonymous_room_is_verified(name, in_room, carol, log_in, has_left):
    room = carol.join(name)
    room.configure(whois="anyone")
    room.stop_archiving()
    running, bob = in_room().wait_up(), log_in("bob")
    bobs = bob.join(name)
    bobs.say("live")
    running.channel(name).wait_for(1)
    running.stop()
    bobs.say("away")
    room.say(
        "forged",
        f"<addresses xmlns='{xmpp.PROTOCOL}/address'><address type='ofrom' jid='alice@example.org'/></addresses>",
    )
    if has_left:
        bob.send(f"<presence to='{bobs.jid}/bob' type='unavailable'/>")
        bob.room_features(name)
    running.start().channel(name).wait_for(3)
    assert [event["sender"].get("principal") for event in running.events(name)] == ["bob", "bob", "carol"]


def test_a_room_with_a_password_is_joined_and_a_new_one_gets_it(name, gateway, carol):
    room = carol.join(name)
    room.configure(roomsecret="sesame", **({} if xmpp.is_prosody() else {"passwordprotectedroom": 1}))
    running = gateway(xmpp.adapter(), link("rooms", "bot", [name], xmpp.ROOM_REMOTE)).start()
    running.wait_link("set the room's `password`")
    running.configure(xmpp.adapter(), link("rooms", "bot", [name, f"{name}new"], xmpp.ROOM_REMOTE, password="sesame"))
    running.reload()
    running.wait_up().publish(name, "hello")
    assert room.wait_for(1) == ["frank: hello"]
    assert not carol.can_join(f"{name}new") and carol.join(f"{name}new", password="sesame")
    assert "sesame" not in running.log_file.read_text()


def test_a_name_with_a_dead_address_is_reached_at_its_other(in_room, cleanup):
    hosts = Path("/etc/hosts")
    cleanup.callback(hosts.write_text, earlier := hosts.read_text())
    hosts.write_text(f"::1 twice.example.org\n127.0.0.1 twice.example.org\n{earlier}")
    port = os.environ["XMPP_C2S_PORT"]
    drop = f"table ip6 dead {{ chain c {{ type filter hook input priority 0; tcp dport {port} drop; }}; }}"
    subprocess.run(["nft", drop], check=True)
    cleanup.callback(subprocess.run, ["nft", "delete table ip6 dead"])
    assert in_room(server=f"twice.example.org:{port}").wait_up().metric("windrose_adapter_up", adapter="bot") == 1
