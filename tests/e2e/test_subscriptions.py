"""Subscriptions that are delivered to people, over a real realm and a real XMPP server."""

import re

import pytest

from harness import eventually, service, xmpp, zephyr
from harness.gateway import OPEN_RULES, link

pytestmark = pytest.mark.peers(xmpp=["prosody", "ejabberd"])

RULES = OPEN_RULES + 'create = ["frank"]\n'
ALICE = ["--endpoint", "xmpp:alice@example.org"]


@pytest.fixture
def chats(log_in):
    return lambda user: log_in(user).chats()


def states(person, event):
    return [stop["state"] for stop in person("trace", event["id"])["destinations"]]


def test_an_endpoint_gets_one_copy_of_what_its_subscriptions_match(gateway, people, chats):
    inbox = chats("alice")
    frank, alice = people(gateway(xmpp.adapter()).start().wait_up(), "frank", "alice")
    frank("publish", "food/fruit", "before she subscribed")
    for options in (["food/fruit"], ["food/fruit/apples", "--exact"], ["food", "--tag", "urgent"]):
        alice.subscribe(*options, *ALICE)
    article = frank("publish", "Food/Fruit/Apples", "Granny Smith", "--tag", "urgent")
    frank("publish", "food/bread", "not urgent")
    frank("publish", "food/fruit", "personal, so for no broadcast subscription", "--to", "alice")
    frank("publish", "food/fruit", "end")
    assert inbox.until("end") == ["[Food/Fruit/Apples] frank: Granny Smith"]
    eventually(lambda: states(frank, article) == ["delivered"] * 3, "the trace to show it")


@pytest.mark.peers(zephyr=["krb5", "plain"])
def test_a_personal_waits_for_its_recipient_in_the_realm(gateway, people, listen):
    running = gateway(zephyr.adapter()).start().wait_up()
    frank, mallory = people(running, "frank", "mallory")
    mallory.subscribe("message", "--personal", "--endpoint", f"zephyr:mallory@{zephyr.realm()}")
    frank("publish", "message", "for everyone")
    frank("publish", "message", "for bob", "--to", "bob")
    event = frank("publish", "message", "for mallory", "--to", "mallory")
    eventually(lambda: "not logged in" in mallory.sees("trace", event["id"]), "the first try")
    assert listen("message,personal,%me%", user="mallory").wait_for(1) == ["for mallory"]
    assert "NAME@REALM" in mallory.is_refused("subscription", "add", "a", "--endpoint", f"zephyr:@{zephyr.realm()}")


def test_a_backlog_survives_a_crash_and_a_revocation_empties_it(gateway, people, chats):
    inboxes = {name: chats(name) for name in ("alice", "bob")}
    running = gateway(xmpp.adapter(server="127.0.0.1:9"), rules=RULES).start()
    frank, alice, bob = people(running, "frank", "alice", "bob")
    frank("channel", "create", "secret", "--secure")
    ids = [alice.subscribe("secret", *ALICE)["id"], bob.subscribe("secret", "--endpoint", "xmpp:bob@example.org")["id"]]
    frank("publish", "secret", "before the grants")
    for id in ids:
        frank("subscription", "approve", id)
    event = frank("publish", "secret", "classified")
    frank("subscription", "deny", ids[1], "--reason", "end")
    running.kill()
    running.configure(xmpp.adapter(), rules=RULES)
    running.start()

    approved = "windrose: frank approved your subscription to secret"
    assert inboxes["alice"].wait_for(2) == [approved, "[secret] frank: classified"]
    assert inboxes["bob"].until("end") == [approved]
    eventually(lambda: sorted(states(frank, event)) == ["delivered", "denied"], "the trace to show both")


@pytest.mark.peers(zephyr=["krb5", "plain"], xmpp=["prosody", "ejabberd"], paired=True)
def test_a_secure_child_of_a_linked_class_reaches_no_room_node_or_class(name, gateway, people, log_in, listen):
    carol = log_in("carol")
    klass, room, node = listen(name), carol.join(name), carol.node(name).create().subscribe()
    remotes = [("campus", "{channel}"), ("bot", xmpp.ROOM_REMOTE), ("bot", xmpp.NODE_REMOTE)]
    links = [link(f"link{number}", adapter, [name], remote) for number, (adapter, remote) in enumerate(remotes)]
    in_file = f'[channel."{name}/pay"]\nsecure = true\nowners = ["frank"]'
    running = gateway(zephyr.adapter(), xmpp.adapter(), *links, in_file, rules=RULES).start().wait_up()
    [frank] = people(running, "frank")
    frank("channel", "create", f"{name}/plans", "--secure")
    for instance in ("pay", "PAY/europe", "ｐｌａｎｓ"):
        zephyr.zwrite(name, instance, "classified")
    event = frank("publish", f"{name}/plans", "classified")
    running.channel(f"{name}/pay").wait_for(2), running.channel(f"{name}/plans").wait_for(2)
    frank("channel", "set", f"{name}/plans", "--open")
    frank("publish", f"{name}/plans", "end")
    assert room.until("end") == node.until("end") == klass.until("end") == []
    assert states(frank, event) == ["denied"] * 3


def test_anothers_endpoint_gets_nothing_but_a_code_until_it_confirms(gateway, people, chats):
    inbox = chats("carol")
    frank, alice = people(gateway(xmpp.adapter()).start().wait_up(), "frank", "alice")
    asked = alice.subscribe("help", "--endpoint", "xmpp:Carol@example.org")
    assert (asked["state"], asked["awaiting"]) == ("pending", ["confirmation"])
    frank("publish", "help", "too early")
    command = re.search(r"windrose (subscription confirm .*)", inbox.wait_for(1)[0])[1].split()
    assert alice.reads("/", "--personal") == frank.reads("/", "--personal") == [] and alice.reads("/") == ["too early"]
    assert "code is wrong" in alice.is_refused(*command[:-1], "0" * 16)
    assert alice(*command)["state"] == "active"
    frank("publish", "help", "end")
    assert len(inbox.until("end")) == 1


def test_a_stranger_is_sent_only_a_few_codes(gateway, people):
    [alice] = people(gateway(xmpp.adapter(server="127.0.0.1:9")).start(), "alice")
    wishes = [{"channel": str(number), "endpoint": "xmpp:stranger@example.org"} for number in range(11)]
    statuses = [alice.ask("POST", "subscriptions", wish).status for wish in wishes]
    assert statuses[:5] == [202] * 5 and 429 in statuses


def test_an_address_is_joined_by_a_code_sent_to_it(name, gateway, people, log_in):
    carol = log_in("carol")
    inbox, room = carol.chats(), carol.join(name)
    room.configure(whois="anyone")
    running = gateway(xmpp.adapter(), link("rooms", "bot", [name], xmpp.ROOM_REMOTE))
    # Under this domain the rooms are still the site's own, and carol's account is an outsider's.
    running.settings.write_text(running.settings.read_text().replace('= "example.org"', f'= "{xmpp.ROOMS}"'))
    alice, bob = people(running.start().wait_up(), "alice", "bob")
    assert "another principal's" in alice.is_refused("address", "add", f"xmpp:bob@{xmpp.ROOMS}")
    alice("address", "add", "xmpp:carol@example.org")
    command = re.search(r"windrose (address confirm .*)", inbox.wait_for(1)[0])[1].split()
    assert "code is wrong" in bob.is_refused(*command)
    alice(*command)
    assert alice.subscribe("news", "--endpoint", "xmpp:carol@example.org")["state"] == "active"

    running.kill()
    running.start().wait_up()
    room.say("joined")
    running.channel(name).wait_for(1)
    alice("address", "remove", "xmpp:carol@example.org")
    room.say("left")
    running.channel(name).wait_for(2)
    assert [event["sender"].get("principal") for event in running.events(name)] == ["alice", None]
    assert alice("subscription", "list")["subscriptions"] == []


def test_staff_reach_every_endpoint_by_default_subscriptions(gateway, people, chats):
    inbox, ops = chats("alice"), '[default_subscription.ops]\nchannel = "operations"'
    running = gateway(xmpp.adapter(), ops).start().wait_up()
    frank, alice = people(running, "frank", "alice")
    alice.subscribe("help", *ALICE)
    frank("publish", "operations/power", "going down")
    assert inbox.wait_for(1) == ["[operations/power] frank: going down"]

    [default] = alice("subscription", "list", "operations")["subscriptions"]
    alice("subscription", "remove", default["id"])
    running.stop()
    running.configure(xmpp.adapter(), ops, '[default_subscription.added]\nchannel = "news"')
    running.start()
    frank("publish", "operations", "she opted out")
    frank("publish", "news", "end")
    assert len(inbox.until("end")) == 1


def test_a_pause_skips_events_and_a_lease_ends(gateway, people, chats):
    inbox = chats("alice")
    frank, alice = people(gateway(xmpp.adapter()).start().wait_up(), "frank", "alice")
    id = alice.subscribe("help", *ALICE)["id"]
    alice.subscribe("brief", *ALICE, "--lease", "1s")
    assert alice("subscription", "pause", id)["state"] == "paused"
    frank("publish", "help", "skipped")
    alice("subscription", "resume", id)
    eventually(lambda: len(alice("subscription", "list")["subscriptions"]) == 1, "the lease to end")
    frank("publish", "brief", "too late")
    frank("publish", "help", "end")
    assert inbox.until("end") == []


def test_a_trace_stays_true_across_a_pause(gateway, people, chats):
    inbox, private = chats("alice"), '[channel."food/hr"]\nsubscribe = ["frank"]'
    frank, alice = people(gateway(xmpp.adapter(), private).start().wait_up(), "frank", "alice")
    id = alice.subscribe("food", *ALICE)["id"]
    events = [frank("publish", "food/hr", "withheld"), frank("publish", "food", "end")]
    assert inbox.until("end") == []
    eventually(lambda: states(frank, events[1]) == ["delivered"], "the delivery")
    for action in ("pause", "resume"):
        alice("subscription", action, id)
        assert ["delivered" in states(frank, event) for event in events] == [False, True]


def test_dead_letters_are_shown_replayed_and_purged(name, gateway, people, log_in):
    node, nodes = log_in("carol").node(name).create().subscribe(), link("nodes", "bot", [name], xmpp.NODE_REMOTE)
    running = gateway(xmpp.adapter(max_stanza_bytes=10_000), nodes).start().wait_up()
    frank, bob = people(running, "frank", "bob")
    events = [frank("publish", name, letter * 20_000) for letter in "ab"]
    running.wait_metric("windrose_dead_letters", 2)
    first, second = frank("dead", "list")["dead_letters"]
    assert "max_stanza_bytes" in first["reason"] and "admin" in bob.is_refused("dead", "list")
    assert frank("dead", "show", first["id"])["event"]["text"] == "a" * 20_000

    running.stop()
    running.configure(xmpp.adapter(), nodes)
    running.start()
    assert (frank("dead", "purge", second["id"]), frank("dead", "replay", "--all")) == ({"purged": 1}, {"replayed": 1})
    assert node.wait_for(1) == ["a" * 20_000]
    eventually(lambda: [states(frank, event) for event in events] == [["delivered"], ["dead"]], "the traces")
    assert (frank.sees("dead", "list"), running.metric("windrose_dead_letters")) == ("No dead letters.\n", 0)


def test_many_dead_letters_are_paged_and_each_is_counted_once(name, gateway, people, log_in):
    node, nodes = log_in("carol").node(name).create().subscribe(), link("nodes", "bot", [name], xmpp.NODE_REMOTE)
    running = gateway(xmpp.adapter(max_stanza_bytes=10_000), nodes).start().wait_up()
    [frank] = people(running, "frank")
    events = running.call(name, [{"text": "x" * 10_000}] * 520).json()["events"]
    running.wait_metric("windrose_dead_letters", 520)
    letters = frank("dead", "list")["dead_letters"]
    assert [letter["event"] for letter in letters] == [event["id"] for event in events]

    frank("dead", "purge", letters[300]["id"])
    running.stop()
    running.start()
    assert (running.metric("windrose_dead_letters"), frank("status")["dead_letters"]) == (519, 519)
    assert (frank("dead", "purge", "--all"), node.received()) == ({"purged": 519}, [])


def test_a_dead_personal_tells_the_administrator_nothing_of_it(gateway, people):
    running = gateway(xmpp.adapter()).start().wait_up()
    frank, alice, nobody = people(running, "frank", "alice", "nobody")
    nobody.subscribe("message", "--personal", "--endpoint", "xmpp:nobody@example.org")
    alice("publish", "message", "psst", "--to", "nobody")
    running.wait_metric("windrose_dead_letters", 1)
    shown = frank.sees("dead", "show", frank("dead", "list")["dead_letters"][0]["id"], "--json")
    assert "bounced" in shown and not any(word in shown for word in ("psst", "alice", "nobody"))


@pytest.mark.parametrize("table", [xmpp.adapter, service.adapter], ids=["client", "component"])
def test_a_bounce_that_comes_late_makes_a_dead_letter(gateway, people, log_in, table):
    def bounce(user, stanza):
        error = "<error type='cancel'><remote-server-not-found xmlns='urn:ietf:params:xml:ns:xmpp-stanzas'/></error>"
        user.send(f"<message type='error' to='{stanza.get('from')}' id='{stanza.get('id')}'>{error}</message>")

    user, other, site = log_in("alice"), log_in("bob"), gateway(table()).start().wait_up()
    frank, alice, bob = people(site, "frank", "alice", "bob")
    alice.subscribe("help", *ALICE)
    bob.subscribe("other", "--endpoint", "xmpp:bob@example.org")
    event = site.publish("help", "far away")
    stanza = user.expect(lambda it: "far away" in it.findtext("{*}body", ""), "the message")
    eventually(lambda: states(frank, event) == ["delivered"], "the delivery")
    bounce(other, stanza)
    other.ask("get", stanza.get("from"), "<ping xmlns='urn:xmpp:ping'/>")
    bounce(user, stanza)
    eventually(lambda: states(frank, event) == ["dead"], "the trace to show the bounce")
    [letter] = frank("dead", "list")["dead_letters"]
    assert "alice" in letter["destination"] and "remote-server-not-found" in letter["reason"]


@pytest.mark.peers(zephyr=["krb5", "plain"])
def test_a_refusal_on_a_link_is_shown_in_the_status(name, gateway, people):
    tables = [zephyr.adapter(), link("classes", "campus", [name], "{channel}"), f"[channel.{name}]\npublish = []"]
    [frank] = people(gateway(*tables).start().wait_up(), "frank")
    zephyr.zwrite(name, "i", "not allowed")
    [row] = eventually(lambda: [row for row in frank("status")["links"] if row.get("refused")], "the refusal")
    assert "alice" in row["last_refusal"]["reason"] and "windrose.toml:" in row["last_refusal"]["reason"]
    assert frank.gateway.metric("windrose_link_refusals_total", adapter="campus") == 1
