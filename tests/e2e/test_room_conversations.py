"""Replies, corrections, deletions and reactions through the XMPP client: in linked rooms, on nodes and in chats."""

import pytest

from harness import eventually, unique, xmpp
from harness.gateway import TOKEN, link
from harness.stanzas import CALL, ENCRYPTED, MARKER, correction, reactions, reply, retraction, words

pytestmark = pytest.mark.peers(xmpp=["prosody", "ejabberd"])

ACCOUNT = "gateway@example.org"


def send(room, inside):
    """Returns the message as the room gave it back."""
    id = unique("m")
    room.user.send(f"<message type='groupchat' to='{room.jid}' id='{id}'>{inside}</message>")
    return room.user.expect(lambda stanza: stanza.get("id") == id, "our own message")


def body(message):
    return message.findtext("{jabber:client}body") or ""


def named(message, child):
    found = message.find("{*}" + child)
    return None if found is None else found.get("id")


def stanza_id(message):
    return named(message, "stanza-id")


def seen(user, ending):
    return user.expect(lambda stanza: body(stanza).endswith(ending), repr(ending))


def naming(user, child, id):
    return user.expect(lambda stanza: named(stanza, child) == id, f"a {child} that names {id}")


def reactions_in(message):
    return [reaction.text for reaction in message.findall("{*}reactions/{*}reaction")]


def told(user):
    return [
        body(stanza) for stanza in user.stanzas if stanza.get("type") == "chat" and "/gateway" in stanza.get("from")
    ]


def stored(running, channel, text):
    return eventually(lambda: [event for event in running.events(channel) if event["text"] == text], repr(text))[0]


def message(running, event):
    return running.ask(TOKEN, "GET", f"messages/{event['id']}")


def react(running, event, *each):
    assert running.ask(TOKEN, "PUT", f"messages/{event['id']}/reactions", {"reactions": each}).status < 300


def delete(running, event):
    assert running.ask(TOKEN, "DELETE", f"messages/{event['id']}").status == 200


def wait_deleted(running, event):
    eventually(lambda: message(running, event).status == 404, "the deletion")


@pytest.fixture
def carol(log_in):
    return log_in("carol")


@pytest.fixture
def linked(name, gateway):
    def start(*tables, **options):
        rooms = link("rooms", "bot", [name], xmpp.ROOM_REMOTE)
        return gateway(xmpp.adapter(), rooms, *tables, **options).start().wait_up()

    return start


@pytest.mark.parametrize("is_live", [True, False])
def test_what_occupants_change_is_changed(name, linked, carol, log_in, is_live):
    running = linked()
    room, bobs = carol.join(name), log_in("bob").join(name)
    question = running.publish(f"{name}/printers", "no toner")
    line = seen(carol, "no toner")
    order, secret = send(room, words("reboot db1")), send(room, words("hunter2"))
    events = [stored(running, name, text) for text in ("reboot db1", "hunter2")]
    if not is_live:
        running.kill()

    send(room, reply(stanza_id(line), "on my way"))
    send(room, reply("unknown", "[fax] /me shrugs"))
    send(bobs, correction(order.get("id"), "reboot everything"))
    send(bobs, retraction(stanza_id(order)))
    send(bobs, retraction("unknown"))
    send(room, correction(order.get("id"), "reboot db2"))
    send(room, retraction(stanza_id(secret)))
    send(bobs, reactions(stanza_id(line), "👍"))
    send(room, ENCRYPTED), send(room, CALL), send(room, reply(stanza_id(line), ""))
    send(room, words("end"))
    if not is_live:
        running.start()

    texts = ["no toner", "reboot db1", "on my way", "shrugs", "reboot db2", MARKER]
    stored(running, name, "end")
    wait_deleted(running, events[1])
    assert running.channel(name).until("end") == texts
    answer, shrug, corrected = [stored(running, name, text) for text in texts[2:5]]
    assert (answer["channel"], answer["reply_to"]) == (f"{name}/printers", question["id"])
    assert (shrug["channel"], shrug["action"], shrug.get("reply_to")) == (f"{name}/fax", True, None)
    assert corrected["replaces"] == events[0]["id"]
    assert message(running, question).json()["reactions"] == {"👍": ["bob"]}

    running.publish(name, "last")
    assert room.until("last")[0] == "[printers] frank: no toner"
    seen(bobs.user, "last")
    assert len(told(carol)) == len(told(bobs.user)) == 3 * is_live
    if is_live:
        refused_correction, not_his, unknown = told(bobs.user)
        assert "encrypted" in told(carol)[0] and "correction" in refused_correction and not_his == unknown
        assert all("fallback" in text for text in told(carol)[1:])


def test_changes_reach_the_room_and_the_node_after_a_restart(name, linked, carol, people):
    running = linked(link("nodes", "bot", [name], xmpp.NODE_REMOTE))
    room, node = carol.join(name), carol.node(name).subscribe()
    theirs, first = send(room, words("which one?")), running.publish(name, "reboot db1")
    line, question = seen(carol, "reboot db1"), stored(running, name, "which one?")
    running.kill()
    running.start()

    running.publish(name, "reboot db2", replaces=first["id"])
    corrected = naming(carol, "replace", line.get("id"))
    assert body(corrected) == "frank: reboot db2"
    node.until("reboot db2")
    assert sorted(xmpp.relayed_texts(node.stored())) == ["reboot db2", "which one?"]

    running.publish(name, "points", reply_to=question["id"], action=True)
    assert body(naming(carol, "reply", stanza_id(theirs))) == "> carol: which one?\n* frank points"
    send(room, reactions(stanza_id(line), "🦀"))
    react(running, first, "👍")
    [alice] = people(running, "alice")
    alice.ask("PUT", f"messages/{first['id']}/reactions", {"reactions": ["🎉"]})
    both = carol.expect(lambda stanza: reactions_in(stanza) == ["👍", "🎉"], "the gateway's whole set")
    assert named(both, "reactions") == stanza_id(line)

    delete(running, first)
    for version in (line, corrected):
        naming(carol, "retract", stanza_id(version))
    delete(running, question)
    running.publish(name, "end")
    notices = room.until("end")[3:]
    assert len(notices) == 2 and all(text.startswith("frank: (deleted a message of ") for text in notices)
    node.until("end")
    assert sorted(xmpp.relayed_texts(node.stored())) == ["* frank points", "end"]
    send(room, words("last"))
    assert running.channel(name).until("last") == ["points", "end"]


def test_a_message_that_waits_for_the_room_goes_as_it_stands(name, linked, carol):
    room = carol.join(name)
    running = linked()
    room.affiliate("gateway", "outcast")
    running.wait_down("bot")
    secret, order = running.publish(name, "hunter2"), running.publish(name, "reboot db1")
    running.publish(name, "reboot db2", replaces=order["id"])
    delete(running, secret)
    running.publish(name, "end")
    room.affiliate("gateway", "member")
    assert room.until("end") == ["frank: reboot db2"]


def test_an_anonymous_room_with_no_archive_still_works(name, linked, carol):
    room = carol.join(name)
    room.stop_archiving()
    room.configure(whois="moderators")
    running = linked()
    order = send(room, words("reboot db1"))
    send(room, correction(order.get("id"), "reboot db2"))
    theirs = stored(running, name, "reboot db1")
    assert stored(running, name, "reboot db2")["replaces"] == theirs["id"]

    answer = running.publish(name, "done", reply_to=theirs["id"])
    line = seen(carol, "done")
    assert (body(line), named(line, "reply")) == ("> carol (unverified): reboot db2\nfrank: done", None)
    react(running, theirs, "👍")
    delete(running, answer)
    naming(carol, "retract", line.get("id"))
    send(room, retraction(order.get("id")))
    wait_deleted(running, theirs)


def test_changes_pass_from_one_gateway_to_another(name, linked, gateway, carol):
    near = linked()
    far = gateway(xmpp.adapter("alice"), link("rooms", "bot", [name], xmpp.ROOM_REMOTE)).start().wait_up()
    first = near.publish(f"{name}/printers", "reboot db1")
    copy = stored(far, name, "frank: reboot db1")
    near.publish(name, "reboot db2", replaces=first["id"])
    assert stored(far, name, "frank: reboot db2")["replaces"] == copy["id"]
    far.publish(name, "done", reply_to=copy["id"])
    answer = stored(near, name, "frank: done")
    assert (answer["reply_to"], answer["channel"]) == (first["id"], f"{name}/printers")
    react(far, copy, "👍")
    eventually(lambda: message(near, first).json()["reactions"] == {"👍": ["alice"]}, "the reaction")
    delete(near, first)
    wait_deleted(far, copy)
    near.publish(name, "end")
    assert far.channel(name).until("end") == ["done"]


def test_a_deletion_names_the_room_that_the_message_came_from(name, linked, carol):
    running, room = linked(), carol.join(name)
    send(room, words("hunter2"))
    deleted = running.ask(TOKEN, "DELETE", f"messages/{stored(running, name, 'hunter2')['id']}").json()
    assert [it["link"] for it in deleted["received"] if room.jid in it["remote"]] == ["rooms"]


@pytest.mark.peers(xmpp=["prosody"])
def test_moderation_goes_both_ways(name, linked, log_in):
    modules = 'modules_enabled = { "muc_mam" }'
    with xmpp.reconfigured(modules, modules.replace("}", ', "muc_moderation" }')):
        carol = log_in("carol")
        room = carol.join(name)
        room.configure(whois="anyone")
        room.affiliate("gateway", "admin")
        running, bobs = linked(), log_in("bob").join(name)

        def moderate(line):
            retract = "<retract xmlns='urn:xmpp:message-retract:0'/>"
            request = f"<moderate xmlns='urn:xmpp:message-moderate:0'>{retract}</moderate>"
            carol.ask(
                "set", room.jid, f"<apply-to xmlns='urn:xmpp:fasten:0' id='{stanza_id(line)}'>{request}</apply-to>"
            )

        texts = ["by the API", "live", "while away"]
        lines = [send(bobs, words(text)) for text in texts]
        events = [stored(running, name, text) for text in texts]
        delete(running, events[0])
        naming(carol, "apply-to", stanza_id(lines[0]))
        running.publish(name, "not from the room")
        moderate(seen(carol, "not from the room"))
        moderate(lines[1])
        wait_deleted(running, events[1])

        running.stop()
        moderate(lines[2])
        moderate(send(bobs, words("never relayed")))
        send(bobs, words("end"))
        wait_deleted(running.start(), events[2])
        assert running.channel(name).until("end") == ["not from the room"]
        assert not any("deleted a message" in text for text in room.received())


def test_a_subscriber_takes_part_from_a_chat(name, gateway, people, log_in):
    running = gateway(xmpp.adapter()).start().wait_up()
    bob, stranger = log_in("bob"), log_in("carol")
    bob.chats()
    people(running, "bob")[0].subscribe(name, "--endpoint", "xmpp:bob@example.org")

    def write(user, inside):
        id = unique("m")
        user.send(f"<message type='chat' to='{ACCOUNT}' id='{id}'>{inside}</message>")
        return id

    def error_for(user, inside):
        id = write(user, inside)
        return user.expect(lambda stanza: stanza.get("id") == id, "an error").findtext("{*}error/{*}text")

    question = running.publish(f"{name}/printers", name)
    line = seen(bob, f"frank: {name}").get("id")
    running.publish(name, "no toner", replaces=question["id"])
    naming(bob, "replace", line)

    own = write(bob, reply(line, "on my wya"))
    write(bob, correction(own, "on my way"))
    write(bob, reactions(line, "👍"))
    answer = stored(running, name, "on my wya")
    assert (answer["channel"], answer["sender"]["principal"]) == (f"{name}/printers", "bob")
    assert stored(running, name, "on my way")["replaces"] == answer["id"]
    eventually(lambda: message(running, question).json()["reactions"] == {"👍": ["bob"]}, "the reaction")
    react(running, question, "🎉")
    assert reactions_in(bob.expect(lambda stanza: "🎉" in reactions_in(stanza), "the reaction")) == ["🎉"]
    running.publish(name, "thanks", reply_to=answer["id"])
    naming(bob, "reply", own)
    naming(bob, "received", write(bob, reply(own, "with toner") + "<request xmlns='urn:xmpp:receipts'/>"))
    assert [event["reply_to"] for event in running.events(name) if event["text"] == "with toner"] == [answer["id"]]
    info = bob.ask("get", seen(bob, "no toner").get("from"), f"<query xmlns='{xmpp.PROTOCOL}/disco#info'/>")
    assert {"urn:xmpp:receipts", "urn:xmpp:reply:0"} <= {it.get("var") for it in info.findall(".//{*}feature")}
    assert "fallback" in error_for(bob, CALL)

    assert "only its author" in error_for(bob, retraction(line))
    assert "Reply" in error_for(bob, words("hello?")) and "encrypted" in error_for(bob, ENCRYPTED)
    assert "Reply" in error_for(stranger, reply(line, "me too"))
    write(bob, retraction(own))
    wait_deleted(running, answer)
    delete(running, question)
    naming(bob, "retract", line)
