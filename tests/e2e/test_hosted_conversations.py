"""Replies, corrections, retractions, reactions and receipts at the component, and its rooms' archives."""

from xml.etree import ElementTree

import pytest

from harness import eventually, unique, xmpp
from harness.gateway import TOKEN, link
from harness.service import DOMAIN, RULES, error_in, refused, values_in
from harness.stanzas import CALL, ENCRYPTED, MARKER, correction, reactions, reply, retraction, words
from harness.xmpp import PROTOCOL, form

pytestmark = pytest.mark.peers(xmpp=["prosody", "ejabberd"])

MAM, RETRACT, RECEIPTS = "urn:xmpp:mam:2", "urn:xmpp:message-retract:1", "urn:xmpp:receipts"


def with_staff(name):
    return f"""{RULES}
        [channel.{name}]
        owners = ["alice"]
        [channel."{name}/staff"]
        subscribe = ["alice", "carol", "frank"]
        publish = ["alice", "frank"]
    """


def send(place, children):
    id, kind = unique("m"), "groupchat" if place.jid.startswith("#") else "chat"
    place.client.send(f"<message to='{place.jid}' type='{kind}' id='{id}'>{children}</message>")
    return id


def answer(place, children):
    """A room's reflection, or an error."""
    return place.client.answer_to(send(place, children))


def id_in(stanza, child="stanza-id"):
    return stanza.find("{*}" + child).get("id")


def all_seen_by(client):
    return "".join(ElementTree.tostring(stanza, "unicode") for stanza in client.stanzas)


def archive(room, paging="", more="", **fields):
    """The messages of one page, and its `<fin/>`."""
    id = unique("q")
    paging = f"<set xmlns='http://jabber.org/protocol/rsm'>{paging}</set>"
    query = f"<query xmlns='{MAM}' queryid='{id}'>{form(MAM, fields)}{paging}{more}</query>"
    fin = room.client.ask("set", query, room.jid).find("{*}fin")
    found = room.client.found(f"{{{MAM}}}result[@queryid='{id}']")
    return [stanza.find("{*}result/{*}forwarded/{jabber:client}message") for stanza in found], fin


def gist(message):
    for kind in "retracted", "retract", "reactions":
        if message.find("{*}" + kind) is not None:
            return kind
    return ("*" if message.find("{*}replace") is not None else "") + message.findtext("{*}body")[:12]


def test_a_conversation_in_a_room_outlasts_a_restart(name, hosting, clients, people):
    running, (alice, bob) = hosting(rules=with_staff(name)), clients("alice", "bob")
    [bob_by_api] = people(running, "bob")
    hers, his = alice.room(name).join("Ali Baba"), bob.room(name).join("Bob Cat")
    first = his.say("reboot db1", "<occupant-id xmlns='urn:xmpp:occupant-id:0' id='forged'/>")
    own, event, occupant = first.get("id"), id_in(first), id_in(first, "occupant-id")
    assert occupant == id_in(hers.expect_presence("Bob Cat", kind=None), "occupant-id") != "forged"
    assert his.expect_presence("Ali Baba", kind=None).find(".//{*}item").get("role") == "moderator"
    running.stop()
    running.start().wait_up()

    corrected = alice.answer_to(send(his, correction(own, "reboot db2")))
    assert (id_in(corrected, "replace"), id_in(corrected, "occupant-id")) == (own, occupant)
    assert running.call(name, {"text": "reboot db3", "replaces": event}, token=bob_by_api.token).status == 201
    by_api = alice.expect("{*}replace", count=2)
    assert (by_api.get("from"), id_in(by_api, "replace")) == (f"{his.jid}/Bob Cat", own)
    assert id_in(by_api, "occupant-id") == occupant
    replied = bob.answer_to(send(hers, reply(event, "done")))
    assert (id_in(replied, "reply"), replied.findtext("{*}body")) == (event, "> bob: reboot db3\ndone")
    for _ in "new", "unchanged":
        assert id_in(answer(hers, reactions(event, "👍")), "reactions") == event
    assert bob.expect("{*}reactions").findtext(".//{*}reaction") == "👍"
    message = running.ask(TOKEN, "GET", f"messages/{event}").json()
    assert (message["text"], message["reactions"]) == ("reboot db3", {"👍": ["alice"]})
    assert hers.say("/me [printers] waves").findtext("{*}body") == "/me [printers] waves"
    assert [running.events(name)[-1][key] for key in ("text", "action")] == ["waves", True]

    for change in correction(event, "mine"), retraction(event):
        assert error_in(answer(hers, change)) == "auth forbidden"
    retracted = alice.answer_to(send(his, retraction(event)))
    assert (id_in(retracted, "retract"), id_in(retracted, "occupant-id")) == (event, occupant)
    assert error_in(answer(his, ENCRYPTED)) == "modify not-acceptable"
    hers.until(MARKER)
    assert running.channel(name).received() == ["done", "waves", MARKER]

    versions = [
        f"<moderate xmlns='urn:xmpp:message-moderate:1' id='ID'><retract xmlns='{RETRACT}'/></moderate>",
        "<apply-to xmlns='urn:xmpp:fasten:0' id='ID'><moderate xmlns='urn:xmpp:message-moderate:0'>"
        "<retract xmlns='urn:xmpp:message-retract:0'/></moderate></apply-to>",
    ]
    for request in versions:
        assert refused(bob.ask, "set", request.replace("ID", id_in(replied)), his.jid) == "auth forbidden"
        spam = id_in(his.say("spam"))
        alice.ask("set", request.replace("ID", spam), hers.jid)
        notice = bob.expect(f"{{*}}retract[@id='{spam}']")
        assert (notice.get("from"), id_in(notice, "apply-to")) == (his.jid, spam)
        assert notice.find("{*}retract/{*}moderated").get("by") == f"{his.jid}/Ali Baba"
    assert "spam" not in running.channel(name).received()


def test_nothing_of_a_restricted_child_reaches_the_parents_readers(name, hosting, clients):
    running, (alice, bob, carol) = hosting(rules=with_staff(name)), clients("alice", "bob", "carol")
    hers, his, reading = (client.room(name).join() for client in (alice, bob, carol))
    secret, gone = (id_in(hers.say(f"[staff] hunter{number}")) for number in (2, 3))
    copy = "<html xmlns='http://jabber.org/protocol/xhtml-im'>hunter2</html><thread>hunter2</thread>"
    assert answer(hers, reply(secret, "changed", "> hunter2\n") + copy).findtext("{*}body").endswith("[staff] changed")
    noted = answer(reading, reply(secret, "noted", "> hunter2\n") + copy)
    for more in "", f"<replace xmlns='urn:xmpp:message-correct:0' id='{noted.get('id')}'/>":
        assert error_in(answer(reading, reply(secret, "> hunter2\nunmarked", "") + more)) == "modify policy-violation"
    quoted = "> [staff] hunter2\nnoted"
    for place, inside in [
        (hers, words(quoted)),
        (hers, reply(id_in(noted), quoted)),
        (reading, reply(secret, "alice wrote:\n  > hunter2", "")),
        (reading, correction(noted.get("id"), quoted)),
    ]:
        assert error_in(answer(place, inside)) == "modify policy-violation"
    assert error_in(answer(his, CALL)) == "modify bad-request"
    answer(hers, reactions(secret, "👍")), answer(hers, retraction(gone))
    send(hers, f"<displayed xmlns='urn:xmpp:chat-markers:0' id='{secret}'/>")
    hers.say("end")
    assert his.until("end") == ["carol: noted"]
    assert [gist(message) for message in archive(his)[0]] == ["noted", "end"]
    assert not any(word in all_seen_by(bob) for word in ("hunter", secret, gone))

    unknown = "01900000-0000-7000-8000-000000000000"
    for change in lambda id: reply(id, "a"), lambda id: correction(id, "a"), retraction, reactions:
        errors = [answer(his, change(id)) for id in (secret, gone, unknown)]
        assert {error_in(error) for error in errors} == {"cancel item-not-found"}
        assert len({error.findtext("{*}error/{*}text") for error in errors}) == 1
    for id in secret, gone, unknown, "nonsense":
        assert refused(archive, his, f"<after>{id}</after>") == "cancel item-not-found"
    assert refused(archive, bob.room(rf"{name}\2fstaff")) == "auth forbidden"
    rooms = {item.get("jid") for item in bob.disco("items").findall(".//{*}item") if not item.get("node")}
    assert {jid for jid in rooms if name in jid} == {his.jid}
    assert running.channel(f"{name}/staff").received() == ["hunter2", "changed"]
    for place, inside in [
        (hers, words(f"[staff] \n{quoted}")),
        (hers, reply(secret, quoted)),
        (hers, words("> [printers] no toner")),
        (his, words("> [staff] a guess")),
    ]:
        assert answer(place, inside).get("type") == "groupchat"


def test_a_message_is_changed_from_any_room_and_device_and_no_version_stays(name, hosting, clients, people):
    running, (alice, bob, phone) = hosting(), clients("alice", "bob", "bob")
    his, child = bob.room(name).join("Bob Cat"), bob.room(rf"{name}\2fprinters").join("Bob Cat")
    above, below = his.say("[printers] a"), child.say("b")
    assert id_in(answer(child, correction(above.get("id"), "c")), "replace") == above.get("id")
    assert id_in(answer(his, correction(below.get("id"), "[printers] d")), "replace") == below.get("id")
    by_api = people(running, "bob")[0]
    event = running.call(name, {"text": "e"}, token=by_api.token).json()["id"]
    once = answer(his, correction(event, "f"))
    assert id_in(once, "replace") == id_in(answer(his, correction(once.get("id"), "g")), "replace") == event
    hers, on_phone = alice.room(name).join(), phone.room(name).join("Bob Phone")
    first = his.say("teh")
    second = alice.answer_to(send(on_phone, correction(first.get("id"), "the")))
    assert second.get("from") == f"{his.jid}/Bob Cat"
    send(his, retraction(id_in(first)))
    for version in first, second:
        assert alice.expect(f"{{*}}retract[@id='{id_in(version)}']", hers.jid).get("from") == second.get("from")


def test_a_phone_that_was_off_scrolls_through_all_that_it_missed(name, hosting, clients):
    running, (alice, bob) = hosting(more="max_stanza_bytes = 10000"), clients("alice", "bob")
    hers, his = alice.room(name).join(), bob.room(name)
    last_seen = id_in(hers.say("password"))
    erased = id_in(answer(hers, correction(last_seen, "passw0rd")))
    running.call(name, [{"text": str(number)} for number in range(300)])
    kept = hers.say("teh end")
    answer(hers, correction(kept.get("id"), "the end")), answer(hers, reactions(id_in(kept), "🎉"))
    answer(hers, retraction(last_seen))
    long = running.publish(name, "x" * 4000)
    changes = ["teh end", "*the end", "reactions", "retract", "retract", *["x" * 12] * 3]
    missed = [*map(str, range(300)), *changes]

    def scroll(direction, anchor):
        pages, fin = [], {}
        while not fin.get("complete"):
            page, fin = archive(his, f"<max>61</max><{direction}>{anchor}</{direction}>")
            anchor = fin.findtext(".//{*}last" if direction == "after" else ".//{*}first")
            pages.append([gist(message) for message in page])
        return sum(pages if direction == "after" else reversed(pages), [])

    assert scroll("after", last_seen) == scroll("after", erased) == missed
    assert scroll("before", "") == ["retracted", *missed]
    [tombstone], fin = archive(his, "<max>1</max>")
    assert (id_in(tombstone), fin.find(".//{*}count")) == (last_seen, None)
    assert [gist(message) for message in archive(his, "", "<flip-page/>", **{"with": alice.bare})[0]] == [
        *reversed(changes[:5]),
        "retracted",
    ]
    time = running.events(name)[-1]["time"]
    assert [gist(message) for message in archive(his, start=time, end=time)[0]][-3:] == changes[-3:]
    assert archive(his, end="2001-01-01T00:00:00Z")[0] == archive(his, start="2999-01-01T00:00:00Z")[0] == []
    assert refused(archive, his, start="yesterday") == "modify bad-request"
    assert refused(archive, his, fulltext="x") == "cancel feature-not-implemented"
    assert "start" in values_in(bob.ask("get", f"<query xmlns='{MAM}'/>", his.jid))
    assert "passw" not in all_seen_by(bob)
    eventually(lambda: [it for it in running.audit() if it["action"] == "read" and "bob" in str(it)], "an audit")

    his.join(maxstanzas=8)
    assert [gist(message) for message in bob.found("{urn:xmpp:delay}delay", his.jid + "/")] == changes
    running.ask(TOKEN, "DELETE", f"messages/{long['id']}")
    for part in "", "-1", "-2":
        bob.expect(f"{{*}}retract[@id='{long['id']}{part}']")


def test_the_subject_and_the_moderators_follow_the_channel(name, hosting, clients):
    _, (alice, bob) = hosting(), clients("alice", "bob")
    node = alice.node(name).create(description="Old", publish_model="open")
    hers, his = alice.room(name).join(), bob.room(name).join()
    assert error_in(answer(his, "<subject>Mine</subject>")) == "auth forbidden"
    send(hers, "<subject>New</subject>")
    bob.expect("{*}subject[.='New']", his.jid)
    assert values_in(node.get_node_config())["pubsub#description"] == "New"
    node.configure(description="Newer")
    bob.expect("{*}subject[.='Newer']", his.jid)
    node.appoint(bob="owner")
    alice.expect("{*}x/{*}item[@affiliation='owner']", f"{his.jid}/bob")
    features = {it.get("var") for it in bob.disco("info", his.jid).findall(".//{*}feature")}
    assert {MAM, RETRACT, "urn:xmpp:occupant-id:0", "urn:xmpp:message-moderate:1", f"{PROTOCOL}/muc"} <= features


def test_chat_carries_changes_and_receipts_under_each_sides_ids(hosting, clients):
    running, (alice, bob) = hosting(), clients("alice", "bob")
    hers, his = alice.chat("bob"), bob.chat("alice")
    bob.chat().ask("help")
    own = send(hers, f"<body>/me is late</body><request xmlns='{RECEIPTS}'/>")
    got = bob.expect("{*}request", his.jid)
    event = got.get("id")
    assert got.findtext("{*}body") == "/me is late"
    running.stop()
    running.start().wait_up()

    send(his, f"<received xmlns='{RECEIPTS}' id='{event}'/>")
    assert id_in(alice.expect("{*}received", hers.jid), "received") == own
    send(his, reply(event, "how late?")), send(his, reactions(event, "🐌"))
    assert id_in(alice.expect("{*}reply", hers.jid), "reply") == own
    assert id_in(alice.expect("{*}reactions", hers.jid), "reactions") == own
    send(hers, correction(own, "/me is here"))
    assert id_in(bob.expect("{*}replace", his.jid), "replace") == event
    assert error_in(answer(his, retraction(event))) == "auth forbidden"
    send(hers, retraction(own))
    retracted = [id_in(bob.expect("{*}retract", his.jid, count), "retract") for count in (1, 2)]
    assert retracted == [event, bob.expect("{*}replace", his.jid).get("id")]
    assert error_in(answer(hers, ENCRYPTED)) == "modify not-acceptable"
    his.until(MARKER)
    assert "OMEMO" not in all_seen_by(bob)


def test_the_bot_and_a_node_follow_changes_and_unread_news_is_as_it_stands(name, hosting, clients):
    running, (bob, carol) = hosting(), clients("bob", "carol")
    bot = bob.chat()
    bot.ask(f"subscribe {name}")
    node = carol.node(name).follow()
    eventually(lambda: bob.xmpp.client_roster[DOMAIN]["from"], "bob to let the bot see his presence")
    bob.online().sync()
    news = running.publish(name, "waves", action=True)["id"]
    bot.until(f"[{name}] * frank waves")
    own = send(bot, reply(news, "unsubscribe al"))
    send(bot, correction(own, "unsubscribe all")), send(bot, reactions(news, "👋"))
    bob.expect("{*}reactions", DOMAIN)
    running.ask(TOKEN, "PUT", f"messages/{news}/reactions", {"reactions": ["🎉"]})
    assert [it.text for it in bob.expect("{*}reactions", DOMAIN, 2).findall(".//{*}reaction")] == ["🎉"]
    assert node.wait_for(3) == ["* frank waves", "unsubscribe al", "unsubscribe all"]
    [reply_id] = running.ask(TOKEN, "GET", f"messages/{news}").json()["replies"]
    assert node.stored() == [(news, "* frank waves"), (reply_id, "unsubscribe all")]
    assert len(carol.found(f"{{*}}event/{{*}}items/{{*}}item[@id='{reply_id}']")) == 2
    send(bot, retraction(own))
    node.expect("items", f"/{{*}}retract[@id='{reply_id}']")
    bob.expect(f"{{*}}retract[@id='{reply_id}']", DOMAIN)
    send(bot, reply(bob.found("{*}body", DOMAIN)[0].get("id"), "presence never"))
    bot.until("All news is kept as unread.")

    def wait_until_passed():
        """What is unread is noted when its window ends, which the second personal shows."""
        for text in unique("personal"), unique("personal"):
            running.publish("message", text, recipient="bob")
            bob.chat("frank").until(text)

    changed, deleted = (running.publish(name, text)["id"] for text in ("teh", "oops"))
    wait_until_passed()
    running.publish(name, "the", replaces=changed)
    running.ask(TOKEN, "PUT", f"messages/{changed}/reactions", {"reactions": ["👍"]})
    running.ask(TOKEN, "DELETE", f"messages/{deleted}")
    for text in "bows", "bows low":
        running.publish(name, text, replaces=news)
    wait_until_passed()
    unread = [f"[{name}] frank: the", f"[{name}] frank: (corrected) bows low", "That was all."]
    assert bot.ask("unread").splitlines() == unread


def test_another_gateways_stanzas_are_reflected_once_and_never_lost(name, hosting, clients):
    running, (bob,) = hosting(), clients("bob")
    room = bob.room(name).join()
    trail = "<trail xmlns='urn:windrose:0'>{:016x},00000001</trail>".format
    line = f"<message to='{room.jid}' type='groupchat' id='theirs'>{reply('trimmed', 'ann: yes')}{trail(1)}</message>"
    bob.send(line * 2)
    eventually(lambda: len([it for it in bob.stanzas if it.get("id") == "theirs"]) == 2, "both reflections")
    [event] = running.events(name)
    assert {id_in(it) for it in bob.stanzas if it.get("id") == "theirs"} == {event["id"]}
    assert id_in(answer(room, correction("theirs", "ann: no") + trail(2)), "replace") == "theirs"
    reacted = answer(room, reactions(event["id"], "👍") + trail(3))
    come_round = f"<trail xmlns='urn:windrose:0'>{reacted.findtext('{*}trail')},00000001</trail>"
    assert answer(room, reactions(event["id"], "👎") + come_round).get("type") == "groupchat"
    message = running.ask(TOKEN, "GET", f"messages/{event['id']}").json()
    assert (message["text"], message["reactions"]) == ("ann: no", {"👍": ["bob"]})


def test_another_gateway_catches_up_from_the_archive(name, hosting, gateway):
    host = hosting()
    remote = f"xmpp:%23{{channel}}@{DOMAIN}?join"
    guest = gateway(xmpp.adapter("carol"), link("room", "bot", [name], remote)).start().wait_up()
    guest.publish(name, "hello")
    host.channel(name).until("hello")
    guest.stop()
    host.call(name, [{"text": str(number)} for number in range(600)])
    guest.start().wait_up()
    host.publish(name, "end")
    assert guest.channel(name).until("end") == ["hello", *map(str, range(600))]


def test_changes_to_what_the_host_has_deleted_hold_nothing_up(name, hosting, gateway, clients):
    host, (bob,) = hosting(rules=with_staff(name)), clients("bob")
    guest = gateway(xmpp.adapter("alice"), link("room", "bot", [name], f"xmpp:%23{{channel}}@{DOMAIN}?join"))
    guest.start().wait_up()
    his = bob.room(name).join()

    def delete(running, text):
        [event] = [event for event in running.events(name) if event["text"] == text]
        assert running.ask(TOKEN, "DELETE", f"messages/{event['id']}").status == 200

    own = guest.publish(name, "v0")["id"]
    host.channel(name).until("frank: v0")
    guest.publish(name, "v1", replaces=own)
    answer(his, correction(his.say("pw1").get("id"), "pw2"))
    host.channel(name).until("frank: v1"), guest.channel(name).until("pw2")
    delete(guest, "v0"), delete(guest, "pw1")
    gone = guest.publish(name, "db1")["id"]
    assert host.channel(name).until("frank: db1") == []
    assert "forgotten" not in guest.log_file.read_text()

    delete(host, "frank: db1")
    guest.ask(TOKEN, "PUT", f"messages/{gone}/reactions", {"reactions": ["👍"]})
    guest.publish(name, "db2", replaces=gone)
    guest.publish(name, "end")
    assert host.channel(name).until("frank: end") == []
