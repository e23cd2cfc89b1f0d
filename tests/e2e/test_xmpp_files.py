"""Files in XMPP: through the client in linked rooms, chats and nodes, and at the component."""

from xml.etree import ElementTree

import pytest

from harness import eventually, unique, websub, xmpp
from harness.files import attach, fetch, noise
from harness.gateway import TOKEN, link
from harness.service import DOMAIN, RULES, adapter
from harness.stanzas import correction, reactions, reply, words
from harness.xmpp import ATOM

pytestmark = pytest.mark.peers(xmpp=["prosody"])

SCAN, PHOTO = ("scan.pdf", "application/pdf", noise(200_000)), ("cat é.png", "image/png", noise(3000, seed=1))
CAT, DOG = "https://up.example/1/cat.jpg", "https://up.example/2/f"
ENTRY = f"""<entry xmlns='{ATOM}'><title>Talk</title>
    <link rel='enclosure' href='{DOG}' title='talk.ogg' type='audio/ogg' length='9'/></entry>"""
TALK = {"name": "talk.ogg", "type": "audio/ogg", "size": 9, "url": DOG}


def oob(url, more=""):
    return f"<x xmlns='jabber:x:oob'><url>{url}</url>{more}</x>"


def sharing(name, url):
    file = f"<file xmlns='urn:xmpp:file:metadata:0'><name>{name}</name><size>7</size></file>"
    sources = f"<sources><url-data xmlns='http://jabber.org/protocol/url-data' target='{url}'/></sources>"
    return f"<file-sharing xmlns='urn:xmpp:sfs:0'>{file}{sources}</file-sharing>"


def send(user, to, inside, kind="groupchat"):
    id = unique("m")
    user.send(f"<message type='{kind}' to='{to}' id='{id}'>{inside}</message>")
    return id


def body(message):
    return message.findtext("{jabber:client}body") or ""


def named(message, child="stanza-id"):
    return message.find("{*}" + child).get("id")


def heard(user, ending, kind="groupchat"):
    def matching():
        return [it for it in user.stanzas if it.get("type") == kind and body(it).endswith(ending)]

    return eventually(matching, repr(ending))[0]


def files_in(stanzas, kind="groupchat"):
    """The messages that a client shows as files."""
    return [it for it in stanzas if it.get("type") == kind and body(it) == it.findtext("{jabber:x:oob}x/{*}url")]


def contents(running, messages):
    return [fetch(running, body(message)).body for message in messages]


def retracted(user, kind="groupchat"):
    return [named(it, "retract") for it in user.stanzas if it.get("type") == kind and it.find("{*}retract") is not None]


def gist(event):
    return event["text"], [(file["name"], file.get("url")) for file in event.get("attachments", [])]


def events_through(running, channel, last):
    eventually(lambda: last in [event["text"] for event in running.events(channel)], repr(last))
    return running.events(channel)


def enclosed(running, item):
    return [fetch(running, it.get("href")).body for it in item.findall(".//{*}link[@rel='enclosure']")]


@pytest.mark.peers(xmpp=["prosody", "ejabberd"])
def test_files_cross_a_linked_room(name, gateway, log_in):
    carol, rooms = log_in("carol"), link("rooms", "bot", [name], xmpp.ROOM_REMOTE)
    running = gateway(xmpp.adapter(), rooms, http=websub.reachable()).start().wait_up()
    room = carol.join(name)
    event = attach(running, f"{name}/printers", SCAN, PHOTO)
    heard(carol, ".png")
    assert room.received()[0] == "[printers] frank: scan.pdf (200.0 kB)\ncat é.png (3.0 kB)"
    files = files_in(carol.stanzas)
    assert contents(running, files) == [SCAN[2], PHOTO[2]]
    assert [it.text for it in files[1].find("{*}file-sharing/{*}file")] == ["image/png", "cat é.png", "3000"]

    send(carol, room.jid, words(CAT) + sharing("Tom.jpg", CAT) + oob(CAT))
    running.kill()
    send(carol, room.jid, words("look") + oob(CAT))
    send(carol, room.jid, sharing("a", CAT) + sharing("b", "ftp://b") + "<store xmlns='urn:xmpp:hints'/>")
    send(carol, room.jid, words(body(files[0])) + oob(body(files[0])))
    send(carol, room.jid, reactions(named(files[1]), "👍"))
    room.say("nice", f"<reply xmlns='urn:xmpp:reply:0' id='{named(files[1])}'/>")
    running.start()
    *shared, answer = events_through(running, name, "nice")[1:]
    assert list(map(gist, shared)) == [
        (CAT, [("Tom.jpg", CAT)]),
        ("look", [("cat.jpg", CAT)]),
        ("[Attachment: a, 7 bytes]\n[Attachment: b, 7 bytes]", [("a", CAT), ("b", None)]),
        (f"{running.api}/files/…/scan.pdf", [("scan.pdf", None)]),
    ]
    assert (answer["channel"], answer["reply_to"]) == (f"{name}/printers", event)
    assert running.ask(TOKEN, "GET", f"messages/{event}").json()["reactions"] == {"👍": ["carol"]}

    running.call(name, {"text": "the scans", "replaces": event})
    heard(carol, "frank: the scans")
    attach(running, name, SCAN, text="one scan", replaces=event)
    running.publish(name, "corrected")
    heard(carol, "frank: corrected")
    ours = [it for it in files_in(carol.stanzas) if it.get("from").endswith("/gateway")]
    assert (len(ours), retracted(carol)) == (3, [named(it) for it in files])
    running.ask(TOKEN, "DELETE", f"messages/{event}")
    eventually(lambda: named(ours[2]) in retracted(carol), "the file's retraction")
    assert fetch(running, body(ours[2])).status == 404


def test_files_cross_a_chat_and_a_linked_node(name, gateway, log_in, people):
    carol, nodes = log_in("carol"), link("nodes", "bot", [name], xmpp.NODE_REMOTE)
    node, chats = carol.node(name).create().subscribe(), carol.chats()
    running = gateway(xmpp.adapter(), nodes, http=websub.reachable()).start().wait_up()
    people(running, "carol")[0].subscribe(name, "--endpoint", "xmpp:carol@example.org")
    event = attach(running, name, SCAN, text="the scan")
    file = heard(carol, ".pdf", "chat")
    assert (chats.received(), contents(running, [file])) == ([f"[{name}] frank: the scan", body(file)], [SCAN[2]])
    assert enclosed(running, eventually(node.notified, "the item")[0]) == [SCAN[2]]

    send(carol, "gateway@example.org", reply(file.get("id"), "mine") + oob(CAT), "chat")
    answer = events_through(running, name, "mine")[-1]
    assert (gist(answer), answer["reply_to"]) == (("mine", [("cat.jpg", CAT)]), event)
    node.publish_xml(ENTRY)
    assert events_through(running, name, "Talk")[-1]["attachments"] == [TALK]
    running.ask(TOKEN, "DELETE", f"messages/{event}")
    eventually(lambda: file.get("id") in retracted(carol, "chat"), "the file's retraction")


def test_each_occupant_of_a_hosted_room_has_their_own_url(name, gateway, clients):
    rules = f'{RULES}\n[channel.{name}]\nowners = ["alice"]'
    running = gateway(adapter(), rules=rules, http=websub.reachable()).start().wait_up()
    alice, bob, carol = clients("alice", "bob", "carol")
    room, his = alice.room(name).join(), bob.room(name).join()
    event = attach(running, f"{name}/printers", SCAN, PHOTO, text="the scans")
    running.call(name, {"text": "two scans", "replaces": event})
    carol.room(name).join()
    urls = []
    for client in alice, bob, carol:
        heard(client, "[printers] two scans")
        files = files_in(client.stanzas)
        assert contents(running, files) == [SCAN[2], PHOTO[2]] and retracted(client) == []
        urls.append(body(files[0]))
    assert len(set(urls)) == 3
    after = f"<set xmlns='http://jabber.org/protocol/rsm'><max>1</max><after>{named(files[0])}</after></set>"
    carol.ask("set", f"<query xmlns='urn:xmpp:mam:2'>{after}</query>", room.jid)
    [result] = [it.find("{*}result") for it in carol.found("{urn:xmpp:mam:2}result")]
    assert (result.get("id"), body(result.find(".//{*}message"))) == (named(files[1]), body(files[1]))

    def reflection(inside):
        return alice.answer_to(send(bob, room.jid, inside))

    alice.stanzas.clear()
    plain = reflection(words(CAT) + oob(CAT, "<desc>Tom</desc>"))
    assert (files_in([plain]), plain.findtext(".//{*}desc")) == ([plain], "Tom")
    assert reflection(words("look") + oob(CAT)).findtext(".//{*}url") == CAT
    bodiless = reflection(sharing("Rex.jpg", DOG))
    assert (files_in([bodiless]), bodiless.findtext(".//{*}name")) == ([bodiless], "Rex.jpg")
    reflection(correction(bodiless.get("id"), "Rex"))
    reflection(words(urls[1]) + sharing("scan.pdf", urls[1]) + oob(urls[1]))
    redacted = f"{running.api}/files/…/scan.pdf"
    assert room.received() == [f"bob: {text}" for text in (CAT, "look", DOG, f"Rex\n{DOG}", redacted)]
    assert not any(b"wrurl_" in ElementTree.tostring(stanza) for stanza in alice.stanzas)

    moderate = f"<moderate xmlns='urn:xmpp:message-moderate:1' id='{named(files[1])}'>"
    alice.ask("set", f"{moderate}<retract xmlns='urn:xmpp:message-retract:1'/></moderate>", room.jid)
    eventually(lambda: {event, *map(named, files)} <= set(retracted(his.client)), "every retraction")
    assert fetch(running, urls[1]).status == 404


def test_files_in_the_services_chat_and_nodes(name, gateway, clients):
    running = (
        gateway(adapter(), rules=f'{RULES}\n[channel.{name}]\ntitle = "Scans"', http=websub.reachable())
        .start()
        .wait_up()
    )
    alice, bob, carol = clients("alice", "bob", "carol")
    nodes = [alice.node(name).follow(include_body=1), bob.node(name).follow()]
    bot = carol.chat()
    bot.ask(f"subscribe {name}"), bot.ask("presence never")
    event = attach(running, name, SCAN)
    hers, his = [node.expect("items") for node in nodes]
    items = [hers, his, nodes[1].get_items()]
    assert [enclosed(running, item) for item in items] == [[SCAN[2]]] * 3
    urls = [item.find(".//{*}link").get("href") for item in items]
    assert urls[0] != urls[1] and body(hers) == f"scan.pdf (200.0 kB) {urls[0]}"
    eventually(lambda: f"[{name}] frank: scan.pdf (200.0 kB)\n" in bot.ask("unread"), "the unread file")
    assert contents(running, files_in(carol.stanzas, "chat")) == [SCAN[2]]
    running.ask(TOKEN, "DELETE", f"messages/{event}")
    nodes[0].publish(payload=ElementTree.fromstring(ENTRY))
    assert events_through(running, name, "Talk")[-1]["attachments"] == [TALK]

    send(alice, f"bob@{DOMAIN}", words("Tom") + oob(CAT), "chat")
    heard(bob, CAT, "chat")
    assert bob.chat("alice").received() == ["Tom", CAT] and len(files_in(bob.stanzas, "chat")) == 1


def test_without_a_public_url_a_reader_sees_name_and_size(name, hosting, clients):
    running, [alice] = hosting(), clients("alice")
    room = alice.room(name).join()
    attach(running, name, SCAN, text="the scan")
    running.publish(name, "end")
    heard(alice, "end")
    assert room.received() == ["frank: the scan\nscan.pdf (200.0 kB)", "frank: end"]
