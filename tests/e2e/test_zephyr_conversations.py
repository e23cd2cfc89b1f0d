"""Replies, changes, actions and long lines as Zephyr shows them, as a client of zephyrd and in its place."""

import contextlib
import re

import pytest

from harness import eventually, realm, xmpp, zephyr
from harness.gateway import TOKEN, link

pytestmark = pytest.mark.peers(zephyr=["krb5", "plain"])

LONG = (
    "The printer on the second floor has been out of toner since Monday, and nobody seems to know who orders it. "
    "I have put a note on the door."
)
FILLED = LONG.replace("Monday, ", "Monday,\n")
ENCRYPTED = "(an encrypted message, which cannot be shown here)"
DELETED = "(deleted a message of HH:MM)"


@pytest.fixture(params=["client", "server"])
def role(request):
    return request.param


@pytest.fixture
def site(role, name, gateway, serving):
    """Starts a gateway at which the channel `name` is that class."""

    def start(*tables):
        if role == "server":
            return serving(*tables)
        return gateway(zephyr.adapter(), link("classes", "campus", [name], "{channel}"), *tables).start().wait_up()

    return start


def zwrite(running, name, instance, text):
    """Returns the event that the notice becomes."""
    earlier = len(running.events(name))
    assert zephyr.send(name, instance, b"\0" + text.encode(), "--no-auth") == "SENT"
    return eventually(lambda: running.events(name)[earlier:], "the notice to be stored")[0]


def delete(running, message, token=TOKEN):
    assert running.ask(token, "DELETE", f"messages/{message['id']}").status == 200


def without_times(texts):
    return [re.sub(r"(\d{4}-\d\d-\d\d )?\d\d:\d\d", "HH:MM", text) for text in texts]


def test_each_fallback_reaches_the_instance_of_its_message(name, site, listen):
    running, port = site(), listen(name)
    instance = "[Bug 12] a//b/" + "c" * 140
    question = zwrite(running, name, instance, "No toner")
    answer = running.publish(name, "On my way", reply_to=question["id"])
    running.publish(name, "Or not", reply_to=question["id"])
    running.publish(name, "sighs", reply_to=question["id"], action=True)
    port.wait_for(3)
    assert running.ask(TOKEN, "PUT", f"messages/{question['id']}/reactions", {"reactions": ["👍"]}).status == 200
    running.publish(name, "On my way to me@home", replaces=answer["id"])
    port.wait_for(4)
    delete(running, question)
    running.publish(name, "Gone", reply_to=answer["id"])
    running.publish(name, "end")

    assert without_times(port.until("end")) == [
        "On my way",
        "> alice (unverified): No toner\nOr not",
        "> alice (unverified): No toner\n* frank sighs",
        "(corrected) On my way to me@@home",
        DELETED,
        "Gone",
    ]
    assert {notice["instance"] for notice in port.relayed()[:-1]} == {instance}


def test_personals_get_the_fallbacks_and_one_that_waits_goes_as_it_stands(name, site, listen, people):
    running = site()
    [bob] = people(running, "bob")
    endpoint = ("--endpoint", f"zephyr:{zephyr.principal('bob')}")
    bob.subscribe(name, *endpoint)
    bob.subscribe("message", "--personal", *endpoint)
    order = running.publish(name, "reboot db1")
    eventually(lambda: any(running.metrics("windrose_deliveries_total", outcome="retry")), "a try while bob is away")
    secret = running.publish(name, "hunter2")
    running.publish(name, "reboot db2", replaces=order["id"])
    delete(running, secret)

    port = listen()
    port.wait_for(1)
    running.publish(name, "waves", action=True)
    running.publish(name, "Done", reply_to=order["id"])
    port.until("Done")
    personal = running.publish("message", "at noon", recipient="bob")
    port.until("at noon")
    running.publish("message", "at one", replaces=personal["id"])
    port.until("at one")
    delete(running, personal)
    running.publish("message", "end", recipient="bob")

    assert without_times(port.until("end")) == [
        f"[{name}] reboot db2",
        f"[{name}] * frank waves",
        f"[{name}]\n> frank: reboot db2\nDone",
        "at noon",
        "(corrected) at one",
        DELETED,
    ]


@pytest.mark.peers(zephyr=["krb5"])
def test_a_corrected_notice_is_never_sent_in_its_first_form_or_in_a_forged_one(name, serving, listen, people):
    running = serving()
    alice, bob = people(running, "alice", "bob")
    bob.subscribe(name, "--endpoint", f"zephyr:{zephyr.principal('bob')}")
    port = listen(name, user="mallory")
    zephyr.zwrite(name, "personal", "@b(reboot) db1")
    [first] = running.events(name)
    port.drain()
    correction = dict(text="reboot db2", replaces=first["id"], payload=first["payload"])
    assert running.call(name, correction, token=alice.token).status == 201

    assert port.wait_for(1) == ["(corrected) reboot db2"]
    assert listen().wait_for(1) == [f"[{name}] reboot db2"]


@pytest.mark.peers(zephyr=["krb5", "plain"], xmpp=["prosody", "ejabberd"], paired=True)
def test_a_room_reads_a_class_and_answers_it(name, site, listen, log_in):
    room = log_in("carol").join(name)
    room.configure(whois="anyone")
    running, port = site(xmpp.adapter(), link("rooms", "bot", [name], xmpp.ROOM_REMOTE)), listen(name)
    traceback = 'Traceback (most recent call last):\n  File "a.py", line 1\n    main()\nOSError: no toner'
    for text in FILLED, traceback:
        assert zwrite(running, name, "[Bug 12] crash", text)["text"] == text

    head = "[[Bug 12] crash] alice (unverified): "
    assert room.wait_for(2) == [head + LONG, head + "\n  " + traceback.replace("\n", "\n  ")]
    room.say(f"[[Bug 12] crash] {LONG}")
    room.say("[[Bug 12%5D crash] as before")
    assert port.wait_for(2) == [FILLED, "as before"]
    assert {notice["instance"] for notice in port.relayed()} == {"[Bug 12] crash"}
    assert running.channel(name).received()[2] == LONG


def test_zephyr_to_zephyr_stays_as_sent(name, role, site, listen):
    if role == "server":
        running, port = site(), listen(name)
    else:
        running, port = site(link("copies", "campus", [name], f"{name}-copy")), listen(f"{name}-copy")
    sent = [("", LONG), ("", FILLED), ("", "/me waves"), ("crypt", "FGHIJKLM")]
    for opcode, text in sent:
        assert zephyr.send(name, "i", b"\0" + text.encode(), "-O", opcode) == "SENT"

    eventually(lambda: len(port.notices) >= len(sent), "the notices")
    assert [(notice["opcode"], notice["fields"][-1].removesuffix("\n")) for notice in port.notices] == sent
    stored = [(event["text"], event.get("action", False)) for event in running.events(name)]
    assert stored == [(LONG, False), (FILLED, False), ("waves", True), (ENCRYPTED, False)]


@pytest.mark.peers(zephyr=["plain"])
def test_a_deleted_notice_leaves_no_fragment_on_disk(name, gateway, cleanup):
    running = gateway(zephyr.adapter(), link("classes", "campus", [name], "{channel}")).start().wait_up()
    raw = cleanup.enter_context(contextlib.closing(realm.Raw()))

    def is_on_disk():
        files = b"".join(file.read_bytes() for file in (running.folder / "data").glob("windrose.db*"))
        return b"hunter2" in files or b"hunter2".hex().encode() in files

    first = raw.datagram(name, "i", b"\0hunter2", part="0/9")
    raw.send(first)
    eventually(is_on_disk, "the fragment to be stored")
    raw.send(raw.datagram(name, "i", b"!", part="8/9", multiuid=realm.uid_of(first)))
    assert running.channel(name).wait_for(1) == ["hunter2!"]
    delete(running, running.events(name)[0])
    eventually(lambda: not is_on_disk(), "the words to be erased")
