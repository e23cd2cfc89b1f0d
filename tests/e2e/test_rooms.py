"""The component's rooms, people and bot, as slixmpp uses them."""

import contextlib
import re
import sqlite3

import pytest

from harness import eventually, zephyr
from harness.gateway import link
from harness.service import DOMAIN, RULES, error_in, refused, run
from harness.xmpp import PROTOCOL

pytestmark = pytest.mark.peers(xmpp=["prosody", "ejabberd"])


def secure(name):
    return RULES + f'[channel.{name}]\nsecure = true\nowners = ["alice", "frank"]'


@pytest.mark.peers(zephyr=["krb5", "plain"], xmpp=["prosody", "ejabberd"], paired=True)
def test_a_zephyr_notice_reaches_a_room_a_node_and_the_bot_and_an_answer_goes_back(name, hosting, clients, listen):
    hosting(zephyr.adapter(), link("classes", "campus", [name], "{channel}"))
    (bob,), heard = clients("bob"), listen(name)
    room, node, bot = bob.room(name).join(), bob.node(name).follow(), bob.chat()
    assert bot.ask(f"subscribe {name}").startswith("Subscribed")
    zephyr.zwrite(name, "printers", "Out of toner")
    author = zephyr.shown("alice")
    assert room.wait_for(1) == [f"{author}: [printers] Out of toner"]
    room.expect_presence(author, kind=None)
    assert node.wait_for(1) == ["Out of toner"]
    bot.until(f"[{name}/printers] {author}: Out of toner")
    room.say("[printers] On my way")
    assert heard.wait_for(1)[0].endswith("On my way")


def test_occupants_see_each_other_and_messages_keep_their_ids(name, hosting, clients):
    running, (alice, bob) = hosting(), clients("alice", "bob")
    features = [it.get("var") for it in bob.disco("info", f"#{name}@{DOMAIN}").findall(".//{*}feature")]
    assert {f"{PROTOCOL}/muc", f"{PROTOCOL}/muc#stable_id"} <= set(features)
    hers = alice.room(name).join("Ali Baba")
    assert refused(bob.room(name).join, "ALI BABA") == "cancel conflict"
    assert error_in(bob.room(name).say("from outside")) == "cancel not-acceptable"
    his = bob.room(name).join()
    his.expect_presence("Ali Baba", kind=None), hers.expect_presence("bob", kind=None)

    forged = f"<stanza-id xmlns='urn:xmpp:sid:0' id='forged' by='{hers.jid}'/>"
    said = hers.say("hello", f"<origin-id xmlns='urn:xmpp:sid:0' id='mine'/>{forged}")
    [event] = running.events(name)
    for copy in said, bob.answer_to(said.get("id")):
        assert [id.get("id") for id in copy.findall("{urn:xmpp:sid:0}*")] == ["mine", event["id"]]
    assert (his.received(), event["sender"]["principal"]) == (["Ali Baba: hello"], "alice")
    alice.send(f"<message to='{hers.jid}' type='groupchat'><composing xmlns='{PROTOCOL}/chatstates'/></message>")
    bob.expect("{*}composing", f"{hers.jid}/Ali Baba")

    alice.send(f"<presence to='{hers.jid}/Alice'/>")
    assert his.expect_presence("Ali Baba", 303).find(".//{*}item").get("nick") == "Alice"
    alice.close()
    his.expect_presence("Alice")
    assert len(running.events(name)) == 1


@pytest.mark.parametrize("wanted", ["frank", "FRANK", "fr\u0430nk"])
def test_a_nick_that_could_be_a_principals_name_is_that_principals_alone(name, hosting, clients, wanted):
    running, (bob, carol) = hosting(), clients("bob", "carol")
    hers = carol.room(name).join()
    bob.send(f"<presence to='{hers.jid}/{wanted}'><x xmlns='{PROTOCOL}/muc'/></presence>")
    his = bob.room(name)
    his.expect_presence(f"{wanted} (bob)", 100, 110, 210, kind=None)
    his.say("trust me")
    running.publish(name, "the real one")
    assert hers.wait_for(2) == [f"{wanted} (bob): trust me", "frank: the real one"]

    bob.send(f"<presence to='{hers.jid}/alice'/>")
    hers.expect_presence("alice (bob)", kind=None)


def test_a_hosted_room_is_not_anonymous_and_says_so(name, hosting, clients):
    _, (alice, bob) = hosting(), clients("alice", "bob")
    hers = alice.room(name).join("Ali Baba")
    hers.expect_presence("Ali Baba", 100, 110, kind=None)
    assert bob.room(name).join().expect_presence("Ali Baba", kind=None).find(".//{*}item").get("jid") == alice.jid
    assert bob.disco("info", hers.jid).find(".//{*}feature[@var='muc_nonanonymous']") is not None


def test_a_seat_from_when_rooms_hid_addresses_is_ended(name, hosting, clients):
    running, (bob,) = hosting(), clients("bob")
    room = bob.room(name).join()
    running.stop()
    with contextlib.closing(sqlite3.connect(running.folder / "data/windrose.db")) as store, store:
        [(key, seat)] = store.execute("SELECT key, value FROM records WHERE instr(value, 'shows_address')")
        store.execute("UPDATE records SET value = ? WHERE key = ?", [re.sub(rb',"shows_address":true', b"", seat), key])
    running.start().wait_up()
    room.expect_presence("bob", 110, 333)
    assert refused(room.ping) == "cancel not-acceptable"
    room.join().ping()


def test_history_comes_from_the_log_under_the_rules(name, hosting, clients):
    running = hosting(rules=RULES + f'[channel."{name}/staff"]\nsubscribe = ["frank"]')
    running.call(name, [{"text": str(number)} for number in range(30)])
    running.publish(f"{name}/staff", "hidden"), running.publish(name, "hers", recipient="carol")
    running.publish(f"{name}/printers", "shown")
    alice, bob, carol = clients("alice", "bob", "carol")
    assert len(alice.room(name).join().received()) == 20
    assert bob.room(name).join(maxchars=0).received() == []
    assert carol.room(name).join(maxstanzas=2).received() == ["frank: 29", "frank: [printers] shown"]
    assert carol.found("{*}body")[-1].find("{urn:xmpp:delay}delay").get("stamp") == running.events(name)[-1]["time"]
    assert carol.room(rf"{name}\2fprinters").join().received() == ["frank: shown"]
    assert refused(carol.room(rf"{name}\2fstaff").join) == "auth registration-required"


def test_occupants_outlast_a_crash_unless_they_left_meanwhile(name, hosting, clients):
    running, (alice, bob) = hosting(), clients("alice", "bob")
    hers, his = alice.room(name).join(), bob.room(name).join()
    running.kill()
    bob.log_out()
    running.start().wait_up()
    hers.expect_presence("bob", 333)
    hers.ping()
    running.publish(name, "still here")
    assert hers.wait_for(1) == ["frank: still here"]
    his.client = clients("bob")[0]
    assert refused(his.ping) == "cancel not-acceptable"


def test_joining_applies_a_grant_holds_and_a_revocation_removes_the_occupant(name, hosting, clients, people):
    running, (bob,) = hosting(rules=secure(name)), clients("bob")
    (frank,), room = people(running, "frank"), bob.room(name)
    assert refused(room.join) == "auth registration-required"
    assert "you have applied" in bob.expect("{*}error", room.jid).findtext(".//{*}text")
    [application] = frank("subscription", "list", "--state", "pending")["subscriptions"]
    frank("subscription", "approve", application["id"])
    bob.expect(".//{*}invite", room.jid)
    room.join()
    assert bob.node(name).follow().state == "subscribed"
    running.publish(name, "secret")
    room.wait_for(1)

    assert frank.ask("DELETE", f"grants?channel={name}&principal=bob").status == 204
    room.expect_presence("bob", 110, 321)
    bob.node(name).expect("subscription", "[@subscription='none']")
    assert refused(room.ping) == "cancel not-acceptable"


def test_a_room_goes_with_its_channel(name, hosting, clients):
    _, (alice, bob) = hosting(), clients("alice", "bob")
    node, room = alice.node(name).create(description="All about it"), bob.room(name).join()
    assert bob.expect("{*}subject").findtext("{*}subject") == "All about it"
    assert error_in(room.say("I may only listen")) == "auth forbidden"
    node.delete_node()
    assert room.expect_presence("bob", 110).find(".//{*}destroy") is not None


def test_people_are_contacts_and_chat_is_personal(hosting, clients, people):
    running, (alice, bob) = hosting(), clients("alice", "bob")
    [frank] = people(running, "frank")
    run(bob.xmpp.send_presence_subscription, f"alice@{DOMAIN}")
    eventually(lambda: bob.xmpp.client_roster[f"alice@{DOMAIN}"]["to"], "alice to be a contact")
    bob.sync()
    alice.message(f"bob@{DOMAIN}", "hi &lt;bob&gt;")
    alice.message(f"frank@{DOMAIN}", "hi frank")
    assert bob.chat("alice").wait_for(1) == ["hi <bob>"]
    running.publish("message", "hi alice", recipient="alice")
    assert alice.chat("frank").wait_for(1) == ["hi alice"]
    assert (frank.reads("message", "--personal"), frank.reads("message")) == (["hi frank"], [])
    assert error_in(alice.answer_to(alice.message(f"nobody@{DOMAIN}", "hello?"))) == "cancel service-unavailable"
    prompt = "<query xmlns='jabber:iq:gateway'><prompt>Bob</prompt></query>"
    assert alice.ask("set", prompt).findtext(".//{*}jid") == f"bob@{DOMAIN}"


def test_chat_that_cannot_be_delivered_comes_back_as_an_error(hosting, clients, people):
    running, (alice,) = hosting(), clients("alice")
    [dave] = people(running, "dave")
    dave.subscribe("message", "--personal", "--endpoint", "xmpp:dave@example.org")
    assert (
        error_in(alice.answer_to(alice.message(f"dave@{DOMAIN}", "are you there?"))) == "cancel recipient-unavailable"
    )


def test_the_bot_subscribes_with_filters_lists_and_unsubscribes(name, hosting, clients):
    running, (bob,) = hosting(), clients("bob")
    bot = bob.chat()
    assert "unsubscribe CHANNEL" in bot.ask("Help")
    assert "I do not know" in bot.ask(f"subscribe {name} tga=x")
    bot.ask(f'subscribe #{name} tag=urgent text="no toner"')
    running.publish(name, "no toner"), running.publish(name, "No toner!", tags=["urgent"])
    assert not any("frank" in text for text in bot.until(f"[{name}] frank: No toner!"))
    assert f'{name} tag="urgent" text="no toner"' in bot.ask("list")
    assert bot.ask(f"unsubscribe {name}").startswith("Unsubscribed")
    assert "urgent" not in bot.ask("list")
    assert [bool(bot.ask("I am a bot too")) for _ in range(5)] == [True] * 3 + [False] * 2


def test_the_bot_approves_and_denies(name, hosting, clients):
    running, (alice, bob, carol) = hosting(rules=secure(name)), clients("alice", "bob", "carol")
    for client in bob, carol:
        assert "is secure" in client.chat().ask(f"subscribe {name}")
    request = next(text for text in alice.chat().wait_for(2) if text.startswith("bob"))
    approve = request.splitlines()[1].split(": ")[1]
    assert "Sorry" in bob.chat().ask(approve)
    assert f"carol for {name}" in alice.chat().ask("approve")
    assert alice.chat().ask(approve).startswith("Approved: bob")
    assert alice.chat().ask("deny carol it's for staff").startswith("Denied: carol")
    carol.chat().until("it's for staff")
    running.publish(name, "welcome")
    bob.chat().until("frank: welcome")
    assert running.metric("windrose_dead_letters") == 0


def test_news_waits_as_unread_in_the_states_that_its_reader_chose(name, hosting, clients, people):
    running, (bob,) = hosting(), clients("bob")
    [frank] = people(running, "frank")
    bob.chat().ask(f"subscribe {name}")
    eventually(lambda: bob.xmpp.client_roster[DOMAIN]["from"], "bob to let the bot see his presence")
    bob.sync()

    def publish(text, outcome):
        earlier = running.metric("windrose_deliveries_total", adapter="service", outcome=outcome)
        id = running.publish(name, text)["id"]
        running.wait_metric("windrose_deliveries_total", earlier + 1, adapter="service", outcome=outcome)
        eventually(lambda: frank("trace", id)["destinations"][0]["state"] == outcome, f"the trace to say {outcome}")

    def show(state):
        bob.online(state).sync()

    show("dnd")
    publish("busy", "unread")
    running.publish("message", "personal", recipient="bob")
    bob.chat("frank").wait_for(1)
    show("away")
    publish("away", "delivered")
    assert "chat online." in bob.chat().ask("presence online, chat")
    running.stop()
    running.start().wait_up()
    publish("away again", "unread")
    bob.log_out()
    publish("offline", "unread")

    [bob] = clients("bob")
    kept = [f"[{name}] frank: {text}" for text in ("busy", "away again", "offline")]
    assert bob.chat().ask("unread").splitlines() == [*kept, "That was all."]
    assert bob.chat().ask("unread") == "Nothing is unread."


def test_what_is_unread_outlasts_pauses_of_its_subscription(name, hosting, clients, people):
    running, (bob,) = hosting(), clients("bob")
    [person] = people(running, "bob")
    bob.chat().ask(f"subscribe {name}")
    eventually(lambda: bob.xmpp.client_roster[DOMAIN]["from"], "bob to let the bot see his presence")
    bob.online("dnd").sync()
    [id] = [held["id"] for held in person("subscription", "list")["subscriptions"] if held["channel"] == name]
    for text in ["first", "second"]:
        person("subscription", "resume", id)
        event = running.publish(name, text)
        eventually(lambda: person("trace", event["id"])["destinations"][0]["state"] == "unread", "it to be kept")
        person("subscription", "pause", id)
        running.publish(name, "while paused")
    assert bob.chat().ask("unread").splitlines() == [
        f"[{name}] frank: first",
        f"[{name}] frank: second",
        "That was all.",
    ]


def test_a_line_for_a_secure_channel_below_is_reflected_to_its_sender_alone(name, hosting, clients):
    _, (alice, bob) = hosting(rules=secure(f'"{name}/staff"')), clients("alice", "bob")
    room, overhearing = alice.room(name).join(), bob.room(name).join()
    assert room.say("[staff] hush").findtext("{*}body") == "[staff] hush"
    room.say("end")
    assert overhearing.until("end") == []


def test_asking_twice_for_what_is_unread_brings_it_once(name, hosting, clients):
    running, (bob,) = hosting(), clients("bob")
    bob.chat().ask(f"subscribe {name}")
    bob.chat().ask("presence never")
    eventually(lambda: bob.xmpp.client_roster[DOMAIN]["from"], "bob to let the bot see his presence")
    bob.sync()
    bob.online().sync()
    running.publish(name, "kept")
    running.publish("message", "personal", recipient="bob")
    bob.chat("frank").wait_for(1)
    bob.send(f"<message to='{DOMAIN}' type='chat'><body>unread</body></message>" * 2)
    assert bob.chat().until("Nothing is unread.").count(f"[{name}] frank: kept") == 1


def test_an_occupant_whose_server_asks_to_wait_stays_and_one_who_is_evicted_is_told(name, hosting, clients):
    running, (bob,) = hosting(), clients("bob")
    room = bob.room(name).join()

    def bounce(kind, condition):
        error = f"<error type='{kind}'><{condition} xmlns='urn:ietf:params:xml:ns:xmpp-stanzas'/></error>"
        bob.send(f"<message type='error' to='{room.jid}' id='x'>{error}</message>")
        bob.sync()

    bounce("wait", "resource-constraint")
    running.publish(name, "still here")
    assert room.wait_for(1) == ["frank: still here"]
    bounce("cancel", "service-unavailable")
    room.expect_presence("bob", 110, 333)


def test_joining_a_room_without_its_mark_is_told_the_name(name, hosting, clients):
    hosting()
    [bob] = clients("bob")
    bob.send(f"<presence to='{name}@{DOMAIN}/bob' id='join'><x xmlns='{PROTOCOL}/muc'/></presence>")
    assert f"join #{name}@{DOMAIN}" in bob.answer_to("join").findtext("{*}error/{*}text")
