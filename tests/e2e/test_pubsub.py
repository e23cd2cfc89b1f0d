"""The component's XEP-0060 service, as slixmpp uses it."""

import time
from xml.etree import ElementTree

import pytest

from harness import eventually, xmpp
from harness.service import DOMAIN, RULES, error_in, note, refused, run, values_in
from harness.xmpp import ATOM, PROTOCOL

pytestmark = pytest.mark.peers(xmpp=["prosody", "ejabberd"])

TUNE = f"<tune xmlns='{PROTOCOL}/tune'><artist>Yes</artist><title>Roundabout</title></tune>"
NOTE = "<note xmlns='urn:example:note'>n</note>"


def page(node, paging):
    answer = node.client.ask_pubsub("get", f"<items node='{node.name}'/><set xmlns='{PROTOCOL}/rsm'>{paging}</set>")
    return [item.get("id") for item in answer.findall(".//{*}item")], answer.findtext(".//{*}count")


def test_an_instant_node_carries_a_tune_to_a_full_jid_and_to_the_other_protocols(hosting, clients):
    running, (alice, bob) = hosting(), clients("alice", "bob")
    name = alice.ask_pubsub("set", "<create/>").find(".//{*}create").get("node")
    assert bob.node(name).follow().state == "subscribed"
    alice.ask_pubsub("set", f"<publish node='{name}'><item id='current' publisher='x@y'>{TUNE}</item></publish>")
    message = bob.node(name).expect("items")
    [item] = message.findall(".//{*}item")
    assert (message.get("to"), item.attrib) == (bob.jid, {"id": "current", "publisher": alice.bare})
    assert ElementTree.tostring(item[0]) == ElementTree.tostring(ElementTree.fromstring(TUNE))
    [event] = running.events(name)
    assert (event["text"], event["key"]) == ("Listening to Roundabout by Yes", "current")
    assert event["sender"] == {"address": "xmpp:alice@example.org", "principal": "alice", "verified": True}


def test_items_are_replaced_limited_paged_retracted_and_purged(name, hosting, clients):
    running, (alice, bob) = hosting(), clients("alice", "bob")
    node, watching = alice.node(name).create(max_items=4), bob.node(name).follow()
    for id in "abcdeb":
        node.say(id.upper(), id)
    assert watching.wait_for(6) == list("ABCDEB")
    assert (node.ids(), node.ids(max_items=2), node.ids(item_ids="eaz")) == (list("cdeb"), list("eb"), ["e"])
    assert page(node, "<max>2</max><after>c</after>") == (list("de"), "4")
    assert page(node, "<max>3</max><before/>") == (list("deb"), "4")
    assert [item.get("name") for item in bob.disco("items", node=name).findall(".//{*}item")] == list("cdeb")

    node.retract("d")
    watching.expect("items", "/{*}retract[@id='d']")
    node.configure(max_items="max")
    running.kill()
    running.start().wait_up()
    assert (node.ids(), running.channel(name).received()) == (list("ceb"), list("CEB"))
    assert refused(node.retract, "d") == "cancel item-not-found"
    node.purge()
    watching.expect("purge")
    generated = node.say("new")
    assert (node.stored(), running.channel(name).received()) == ([(generated, "new")], ["new"])


def test_retracting_an_id_erases_nobody_elses_words(name, hosting, clients):
    running, (alice, bob) = hosting(), clients("alice", "bob")
    alice.node(name).say("hers", "shared")
    assert refused(bob.node(name).retract, "shared") == "auth forbidden"
    bob.node(name).say("his", "shared")
    bob.node(name).retract("shared")
    assert (bob.node(name).stored(), running.channel(name).received()) == ([], ["hers"])


def test_a_configuration_reads_back_and_is_announced(name, hosting, clients):
    _, (alice, bob) = hosting(), clients("alice", "bob")
    assert values_in(alice.pubsub("get_node_config"))["pubsub#access_model"] == "open"
    node, watching = alice.node(name).create(notify_config=1), bob.node(name).follow()
    chosen = dict(title="<&>", max_items="7", item_expire="3600", notification_type="headline", publish_model="open")
    node.configure(**chosen, unheard_of="x")
    for shown in node.get_node_config(), watching.expect("configuration"), bob.disco("info", node=name):
        assert values_in(shown).items() >= {f"pubsub#{key}": value for key, value in chosen.items()}.items()
    assert values_in(alice.disco("info", node=name))["pubsub#owner"] == alice.bare
    watching.say("hi")
    assert watching.expect("items").get("type") == "headline"

    alice.ask_pubsub("set", f"<delete node='{name}'><redirect uri='xmpp:elsewhere'/></delete>", "pubsub#owner")
    watching.expect("delete", "/{*}redirect[@uri='xmpp:elsewhere']")
    assert refused(watching.stored) == "cancel item-not-found"
    assert bob.node(name).create().stored() == []


def test_each_kind_of_node_notifies_in_its_own_way(name, hosting, clients):
    _, (alice, bob) = hosting(), clients("alice", "bob")
    node, watching = alice.node(name).create(deliver_payloads=0), bob.node(name).follow()
    node.say("kept", "a")
    node.publish(id="b")
    assert [list(item) for item in watching.expect("items").findall(".//{*}item")] == [[]]
    assert node.stored() == [("a", "kept"), ("b", None)]
    watching.expect("items", count=2)

    node.configure(persist_items=0)
    assert refused(node.say, "x") == "modify bad-request item-forbidden"
    node.publish()
    assert watching.expect("items", count=3).findall(".//{*}item") == []
    assert {refused(node.stored), refused(node.purge)} == {"cancel feature-not-implemented unsupported"}
    node.configure(deliver_payloads=1)
    node.say("passing")
    assert watching.wait_for(3)[-1] == "passing"
    node.configure(persist_items=1)
    assert node.stored() == []


def test_the_last_item_comes_with_its_time_on_subscribing_and_on_arriving(name, hosting, clients):
    running, (alice, bob) = hosting(), clients("alice", "bob")
    node = alice.node(name).create(send_last_published_item="on_sub")
    node.say("old"), node.say("last")
    stamp = bob.node(name).follow().expect("items").find("{urn:xmpp:delay}delay").get("stamp")
    assert (bob.node(name).received(), stamp) == (["last"], running.events(name)[-1]["time"])
    node.configure(send_last_published_item="on_sub_and_presence")
    bob.send(f"<presence to='{DOMAIN}'/>")
    assert bob.node(name).wait_for(2) == ["last", "last"]


def test_publish_options_create_a_node_and_then_must_match(name, hosting, clients):
    _, (alice, bob) = hosting(), clients("alice", "bob")
    node = alice.node(name)
    node.say("private", access_model="whitelist", persist_items="true")
    node.say("again", access_model="whitelist")
    assert refused(bob.node(name).stored) == "cancel not-allowed closed-node"
    for options in dict(access_model="open"), dict(unheard_of=1):
        assert refused(node.say, "no", **options) == "cancel conflict precondition-not-met"
    assert len(node.stored()) == 2


def test_a_subscription_covers_its_subtree_as_its_options_say(name, hosting, clients):
    running, (bob,) = hosting(), clients("bob")
    running.publish(name, "before")
    node = bob.node(name).follow(include_body=1, **{"{urn:windrose:0}tags": "a\nb", "{urn:windrose:0}text": "TONER"})
    running.publish(name, "toner", tags=["a"])
    running.publish(name, "paper", tags=["a", "b"])
    running.publish(f"{name}/printers", "no toner", tags=["a", "b"], subject="Third floor")
    assert node.wait_for(1) == ["no toner"]
    message = bob.node(f"{name}/printers").expect("items", f"/{{*}}item/{{{ATOM}}}entry")
    assert (message.findtext("{*}body"), message.findtext(".//{*}header")) == ("Third floor\nno toner", name)

    node.set_options(subscription_depth=1, **{"{urn:windrose:0}tags": "", "{urn:windrose:0}text": ""})
    assert values_in(node.get_subscription_options(bob.jid))["{urn:xmpp:pubsub-ext-sub:0}depth"] == "1"
    running.publish(f"{name}/a/b", "too deep"), running.publish(f"{name}/a", "child")
    node.wait_for(2)
    node.set_options(deliver=0)
    running.publish(name, "while paused")
    node.set_options(deliver=1, **{"{urn:xmpp:pubsub-ext-sub:0}depth": 0})
    running.publish(f"{name}/a", "below"), running.publish(name, "end")
    assert node.until("end") == ["no toner", "child"]
    assert values_in(bob.ask_pubsub("get", "<default/>"))["pubsub#subscription_depth"] == "all"


def test_a_subscription_is_listed_until_it_is_ended_or_its_lease_is(name, hosting, clients):
    _, (alice, bob) = hosting(), clients("alice", "bob")
    node = alice.node(name).create()

    def listed():
        return [entry.get("jid") for entry in bob.pubsub("get_subscriptions").findall(".//{*}subscription")]

    bob.node(name).follow().follow()
    assert listed() == node.subscribers() == [bob.jid]
    bob.node(name).unsubscribe(bare=False)
    bob.node(name).follow(expire=time.strftime("%FT%TZ", time.gmtime(time.time() + 3)))
    assert listed() == [bob.jid]
    eventually(lambda: not listed(), "the lease to end")

    node.modify_subscriptions([(bob.bare, "subscribed")])
    bob.node(name).expect("subscription", "[@subscription='subscribed']")
    node.say("enrolled")
    bob.node(name).wait_for(1)
    node.modify_subscriptions([(bob.bare, "none")])
    bob.node(name).expect("subscription", "[@subscription='none']")
    assert refused(node.modify_subscriptions, [("somebody@elsewhere.example", "subscribed")]) == "modify not-acceptable"
    assert listed() == node.subscribers() == []


def test_affiliations_and_models_decide_who_reads_and_who_publishes(name, hosting, clients):
    _, (alice, bob, carol) = hosting(), clients("alice", "bob", "carol")
    node, his, hers = alice.node(name).create(), bob.node(name), carol.node(name).follow()
    assert refused(hers.say, "no") == "auth forbidden"
    node.configure(publish_model="subscribers")
    hers.say("as a subscriber")
    assert refused(his.say, "no") == "auth forbidden"

    node.appoint(bob="publisher")
    node.configure(access_model="whitelist")
    hers.expect("subscription", "[@subscription='none']")
    assert (refused(hers.follow), refused(hers.say, "no")) == ("cancel not-allowed closed-node", "auth forbidden")
    assert name not in ElementTree.tostring(carol.disco("items"), "unicode")
    his.follow().say("as a publisher")
    node.appoint(carol="member", bob="outcast")
    assert {refused(his.follow), refused(his.stored), refused(his.say, "no")} == {"auth forbidden"}
    assert len(hers.stored()) == 2
    node.configure(access_model="authorize")
    assert hers.follow().state == "subscribed"
    assert node.roles() == dict(alice="owner", bob="outcast", carol="member")
    assert carol.pubsub("get_affiliations").find(".//{*}affiliation").attrib == dict(node=name, affiliation="member")

    assert refused(node.appoint, alice="none") == "modify not-acceptable"
    node.appoint(alice="none", carol="owner")
    assert (refused(node.roles), hers.roles()) == ("auth forbidden", dict(bob="outcast", carol="owner"))


def answer_form(owner, allow, count):
    request = owner.expect(".//{*}field[@var='pubsub#allow']", count=count)
    fields = values_in(request) | {"pubsub#allow": allow}
    owner.send(f"<message to='{DOMAIN}'>{xmpp.form(fields.pop('FORM_TYPE'), fields)}</message>")
    owner.sync()
    return fields["pubsub#subscriber_jid"]


def test_owners_get_the_form_whichever_protocol_the_applicant_used(name, hosting, clients, people):
    running, (alice, bob) = hosting(), clients("alice", "bob")
    [dave] = people(running, "dave")
    node, his = alice.node(name).create(access_model="authorize"), bob.node(name).follow()
    assert (his.state, node.subscribers()) == ("pending", [])
    assert refused(his.follow) == "auth not-authorized pending-subscription"
    assert refused(his.stored) == "auth not-authorized not-subscribed"
    assert answer_form(alice, "false", 1) == bob.jid
    his.expect("subscription", "[@subscription='none']")

    dave.subscribe(name)
    assert answer_form(alice, "true", 2) == "dave@example.org"
    node.say("secret")
    assert dave.reads(name) == ["secret"]

    his.follow()
    alice.expect(".//{*}field[@var='pubsub#allow']", count=3)
    command = (alice.xmpp["xep_0050"].send_command, DOMAIN, f"{PROTOCOL}/pubsub#get-pending")
    assert run(*command).xml.findtext(".//{*}option/{*}value") == name
    run(*command, payload=alice.form("subscribe_authorization", node=name))
    answer_form(alice, "true", 4)
    his.expect("subscription", "[@subscription='subscribed']")
    node.say("for members")
    assert (his.wait_for(1), node.subscribers()) == (["for members"], [bob.jid, "dave@example.org"])
    node.modify_subscriptions([("dave@example.org", "none")])
    assert "secure" in dave.is_refused("tail", name, "--no-follow")


def test_an_owner_in_the_file_gets_the_form_without_ever_having_come(name, hosting, clients):
    hosting(rules=RULES + f'[channel.{name}]\nsecure = true\nowners = ["carol", "nobody"]')
    bob, carol = clients("bob", "carol")
    bob.node(name).follow()
    forged = xmpp.form(
        f"{PROTOCOL}/pubsub#subscribe_authorization",
        {"pubsub#node": name, "pubsub#subscriber_jid": bob.jid, "pubsub#allow": 1},
    )
    assert error_in(bob.answer_to(bob.message(DOMAIN, "", "normal", forged))) == "auth forbidden"
    answer_form(carol, "1", 1)
    bob.node(name).expect("subscription", "[@subscription='subscribed']")
    assert carol.node(name).roles() == dict(bob="member", carol="owner", nobody="owner")
    assert refused(carol.node(name).configure, title="x") == "cancel not-allowed"


def config(field, value):
    return xmpp.form(f"{PROTOCOL}/pubsub#node_config", {f"pubsub#{field}": value})


def options(field, value):
    return xmpp.form(f"{PROTOCOL}/pubsub#subscribe_options", {field: value})


# Who asks, how, what about the node `n`, and the error that XEP-0060 gives for it.
ERRORS = [
    ("bob", "set", "<subscribe node='n' jid='alice@example.org'/>", "modify bad-request invalid-jid"),
    ("bob", "set", "<subscribe node='none' jid='bob@example.org'/>", "cancel item-not-found"),
    ("bob", "set", "<subscribe jid='bob@example.org'/>", "modify bad-request nodeid-required"),
    ("bob", "set", "<unsubscribe node='n' jid='bob@example.org'/>", "cancel unexpected-request not-subscribed"),
    ("bob", "set", "<unsubscribe node='n' jid='alice@example.org'/>", "auth forbidden"),
    ("bob", "set", "<unsubscribe node='none' jid='bob@example.org'/>", "cancel item-not-found"),
    (
        "alice",
        "set",
        "<unsubscribe node='n' jid='alice@example.org' subid='x'/>",
        "modify not-acceptable invalid-subid",
    ),
    ("bob", "get", "<options node='n' jid='bob@example.org'/>", "modify unexpected-request not-subscribed"),
    ("bob", "get", "<options node='n'/>", "modify bad-request jid-required"),
    *(
        (
            "alice",
            "set",
            f"<options node='n' jid='alice@example.org'>{bad}</options>",
            "modify bad-request invalid-options",
        )
        for bad in (options("pubsub#deliver", "maybe"), options("{urn:windrose:0}txet", "x"), "")
    ),
    ("bob", "get", "<items node='none'/>", "cancel item-not-found"),
    ("bob", "get", "<items node='n' max_items='x'/>", "modify bad-request"),
    ("bob", "set", "<items node='n'/>", "modify bad-request"),
    ("bob", "get", "", "modify bad-request"),
    ("alice", "set", "<publish node='n'/>", "modify bad-request item-required"),
    ("alice", "set", "<publish node='n'><item/></publish>", "modify bad-request payload-required"),
    ("alice", "set", f"<publish node='n'><item>{NOTE}{NOTE}</item></publish>", "modify bad-request invalid-payload"),
    ("alice", "set", f"<publish node='n'><item>{TUNE}</item></publish>", "modify bad-request invalid-payload"),
    ("alice", "set", f"<publish node='n'><item>{NOTE}</item><item>{NOTE}</item></publish>", "modify bad-request"),
    ("alice", "set", "<retract><item id='a'/></retract>", "modify bad-request nodeid-required"),
    ("alice", "set", "<retract node='n'><item/></retract>", "modify bad-request item-required"),
    ("alice", "set", "<retract node='none'><item id='a'/></retract>", "cancel item-not-found"),
    ("bob", "set", "<retract node='n'><item id='a'/></retract>", "auth forbidden"),
    ("bob", "set", "<create node='N'/>", "cancel conflict"),
    ("bob", "set", "<create node='n/child'/>", "auth forbidden"),
    (
        "bob",
        "set",
        f"<create node='m'/><configure>{config('access_model', 'roster')}</configure>",
        "modify not-acceptable unsupported-access-model",
    ),
    (
        "bob",
        "set",
        f"<create node='m'/><configure>{config('node_type', 'collection')}</configure>",
        "cancel feature-not-implemented unsupported",
    ),
]
OWNER_ERRORS = [
    ("alice", "get", "<configure/>", "modify bad-request nodeid-required"),
    ("alice", "set", f"<configure node='n'>{config('max_items', '-1')}</configure>", "modify not-acceptable"),
    *(
        (user, kind, f"<{verb} node='{node}'/>", error)
        for user, node, error in [("bob", "n", "auth forbidden"), ("alice", "none", "cancel item-not-found")]
        for kind, verbs in [
            ("get", "configure subscriptions affiliations"),
            ("set", "configure subscriptions affiliations delete purge"),
        ]
        for verb in verbs.split()
    ),
]


@pytest.mark.parametrize(
    "namespace, cases", [("pubsub", ERRORS), ("pubsub#owner", OWNER_ERRORS)], ids=["user", "owner"]
)
def test_each_refusal_has_the_condition_that_the_xep_gives(hosting, clients, namespace, cases):
    hosting()
    users = {client.user: client for client in clients("alice", "bob")}
    node = users["alice"].node("n").create(type="urn:example:note")
    node.subscribe()
    answers = [refused(users[user].ask_pubsub, kind, request, namespace) for user, kind, request, _ in cases]
    assert [(*case[:3], answer) for case, answer in zip(cases, answers)] == cases
    assert refused(node.publish, payload=note("x" * 199_000)) == "modify not-acceptable payload-too-big"


def test_discovery_tells_what_is_there(name, hosting, clients):
    running, (alice,) = hosting(), clients("alice")
    info = alice.disco("info")
    assert ("pubsub", "service") in [(it.get("category"), it.get("type")) for it in info.findall(".//{*}identity")]
    assert f"{PROTOCOL}/pubsub#access-authorize" in [feature.get("var") for feature in info.findall(".//{*}feature")]
    alice.node(name).create(title="News")
    running.publish("used/only", "hi")
    listed = [(item.get("node"), item.get("name")) for item in alice.disco("items").findall(".//{*}item")]
    assert listed == [(name, "News"), ("used/only", None), (None, "News"), (None, "#used/only")]
    assert alice.disco("info", node="used").find(".//{*}identity").get("type") == "leaf"
    assert refused(alice.disco, "info", node="none") == "cancel item-not-found"
    assert refused(alice.ask, "get", "<query xmlns='urn:unheard:of'/>") == "cancel service-unavailable"


def test_what_was_published_before_a_deletion_still_goes_out(name, hosting, clients):
    _, (alice, bob) = hosting(), clients("alice", "bob")
    alice.node(name).create()
    watching = bob.node(name).follow()
    request = f"<iq type='set' id='{{}}' to='{DOMAIN}'><pubsub xmlns='{PROTOCOL}/{{}}'>{{}}</pubsub></iq>".format
    publishes = [request(id, "pubsub", f"<publish node='{name}'><item>{NOTE}</item></publish>") for id in range(200)]
    alice.send("".join(publishes) + request("last", "pubsub#owner", f"<delete node='{name}'/>"))
    watching.expect("delete")
    assert len(watching.received()) == 200


def test_a_node_is_found_behind_other_peoples_personals(name, hosting, clients):
    running, (bob,) = hosting(), clients("bob")
    running.publish(name, "for all")
    running.call(name, [{"text": "private", "recipient": "carol"}] * 600)
    assert [text for _, text in bob.node(name).stored()] == ["for all"]
    assert bob.room(name).join(maxstanzas=1).received() == ["frank: for all"]


def test_a_form_shows_what_takes_effect(name, hosting, clients):
    _, (alice,) = hosting(), clients("alice")
    node = alice.node(name).create(access_model="whitelist", item_expire=10**8)
    assert values_in(node.get_node_config())["pubsub#item_expire"] == str(7 * 24 * 3600)
    alice.node(f"{name}/below").say("hi")
    assert values_in(alice.disco("info", node=f"{name}/below"))["pubsub#access_model"] == "whitelist"


def test_one_whom_an_owner_subscribes_gets_the_last_item_although_they_sit_in_the_room(name, hosting, clients):
    _, (alice, bob) = hosting(), clients("alice", "bob")
    node = alice.node(name).create(send_last_published_item="on_sub")
    node.say("last")
    bob.room(name).join()
    node.modify_subscriptions([(bob.bare, "subscribed")])
    assert bob.node(name).wait_for(1) == ["last"]
