"""The channel tree, secure channels and personal events, through the API and the commands."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import eventually, unique

SECRET = "Food/Fruit/Bananas/Secret Banana Sales Reports"
RULES = """
    [channel."/"]
    publish = ["authenticated"]
    subscribe = ["authenticated"]
    create = ["authenticated", "!mallory"]
"""


@pytest.fixture
def site(gateway):
    return gateway(rules=RULES).start()


@pytest.fixture
def cast(site, people):
    """Frank has made his secure channel."""
    frank, alice, bob = people(site, "frank", "alice", "bob")
    frank("channel", "create", SECRET, "--secure")
    return frank, alice, bob


def let_in(owner, applicant, channel):
    applied = applicant.subscribe(channel)
    assert owner("subscription", "approve", applied["id"])["state"] == "active"
    return applied["id"]


def test_messages_rise_to_the_root(cast):
    frank, alice, bob = cast
    frank("publish", "Food/Fruit/Apples", "Granny Smith", "--subject", "An article")
    frank("publish", "Food/Fruit/Bananas", "Sales in eastern Europe", "--subject", "A Report")
    assert bob.reads("food/fruit/apples") == ["Granny Smith"]
    assert alice.reads("food/fruit") == alice.reads("food") == ["Granny Smith", "Sales in eastern Europe"]
    assert alice.reads("food/fruit", "--subject", "report") == ["Sales in eastern Europe"]
    assert alice.reads("food/fruit", "--exact") == alice.reads("food", "--sender", "bob") == []


def test_a_secure_channel_needs_its_owners_approval_and_stops_messages(cast):
    frank, alice, bob = cast
    frank("publish", f"{SECRET}/Europe", "classified")
    assert "is secure; subscribe to it" in alice.is_refused("subscription", "add", f"{SECRET}/Europe")
    applied = alice.ask("POST", "subscriptions", {"channel": SECRET})
    id = applied.json()["id"]
    assert (applied.status, applied.json()["state"], alice.subscribe(SECRET)["id"]) == (202, "pending", id)
    assert frank.notices() == [f"alice asks to subscribe to {SECRET}"]
    assert [person.ask("POST", f"subscriptions/{id}/approve").status for person in (alice, bob)] == [403, 404]
    assert alice.ask("GET", f"events/{SECRET.replace(' ', '%20')}").status == 403

    frank("subscription", "approve", id)
    assert alice.notices() == [f"frank approved your subscription to {SECRET}"]
    assert alice.reads(SECRET) == alice.reads(f"{SECRET}/Europe") == ["classified"]
    assert alice.ask("POST", "subscriptions", {"channel": f"{SECRET}/Europe"}).status == 201
    assert frank.reads("food/fruit/bananas") == alice.reads("food/fruit/bananas") == bob.reads("/") == []
    assert bob.notices() == bob("subscription", "list")["subscriptions"] == []


def test_grants_and_revocations_survive_a_crash(site, cast):
    frank, alice, bob = cast
    frank("publish", SECRET, "classified")
    let_in(frank, alice, SECRET)
    bobs = let_in(frank, bob, SECRET)
    bob.subscribe(f"{SECRET}/Africa")
    frank("subscription", "deny", bobs, "--reason", "left the team")
    site.kill()
    site.start()
    assert alice.reads(SECRET) == ["classified"]
    assert "is secure" in bob.is_refused("tail", SECRET, "--no-follow")
    assert [held["state"] for held in bob("subscription", "list")["subscriptions"]] == ["denied"] * 2
    assert bob.reads("message", "--personal")[-1].endswith("left the team")
    assert bob.subscribe(SECRET)["state"] == "pending"


def test_a_grant_outlasts_its_subscription_until_it_is_revoked(cast):
    frank, alice, _ = cast
    alice("subscription", "remove", let_in(frank, alice, SECRET))
    assert [grant["principal"] for grant in frank("channel", "grants")["grants"]] == ["alice"]
    assert alice.reads(SECRET) == []
    frank("channel", "revoke", SECRET, "alice")
    assert "is secure" in alice.is_refused("tail", SECRET, "--no-follow")


def test_a_secure_child_needs_its_parents_grant_first(cast):
    frank, alice, _ = cast
    inner = f"{SECRET}/Inner"
    frank("channel", "create", inner, "--secure")
    frank("publish", inner, "deeper")
    assert alice.channels("food") == [SECRET]
    outer = let_in(frank, alice, SECRET)
    assert (alice.channels("food"), alice.reads(SECRET)) == ([SECRET, inner], [])
    let_in(frank, alice, inner)
    assert alice.reads(inner) == ["deeper"]
    frank("subscription", "deny", outer)
    assert "is secure" in alice.is_refused("tail", inner, "--no-follow")


def test_what_was_written_while_secure_stays_so(cast):
    frank, alice, bob = cast
    let_in(frank, alice, SECRET)
    waiting = bob.subscribe(SECRET)["id"]
    frank("publish", SECRET, "classified")
    frank("channel", "set", SECRET, "--open")
    frank("publish", SECRET, "public")
    assert bob("subscription", "show", waiting)["state"] == "active"
    assert bob.reads(SECRET) == bob.reads("food") == alice.reads("food") == ["public"]
    assert alice.reads(SECRET) == frank.reads(SECRET) == ["classified", "public"]

    frank("channel", "delete", SECRET)
    bob("channel", "create", SECRET, "--secure")
    assert bob.reads(SECRET) == bob.reads("/") == []
    assert "is secure" in alice.is_refused("tail", SECRET, "--no-follow")


def test_what_comes_while_a_private_channel_is_deleted_stays_private(gateway, people):
    site = gateway(rules=RULES.replace('publish = ["authenticated"]', "publish = []")).start()
    alice, bob = people(site, "alice", "bob")
    alice("channel", "create", "diary", "--subscribe", "")

    def write():
        while site.call("diary", b"private", token=alice.token).status == 201:
            pass

    with ThreadPoolExecutor() as writers:
        for _ in range(4):
            writers.submit(write)
        alice("channel", "delete", "diary")
    assert bob.reads("/") == []
    alice("channel", "create", "diary")


def test_making_a_channel_secure_turns_subscriptions_into_one_application_each(cast):
    frank, alice, _ = cast
    frank("channel", "create", "club")
    alice.subscribe("club"), alice.subscribe("club", "--exact")
    frank("channel", "set", "club", "--secure")
    alice.subscribe("club", "--text", "again")
    assert frank.notices() == ["alice asks to subscribe to club"] and "must now approve" in alice.notices()[0]
    assert "needs one" in frank.is_refused("channel", "set", "club", "--owners", "")


def test_paging_does_not_tell_how_many_events_are_hidden(site, cast):
    _, alice, _ = cast
    for channel in ("food", SECRET, SECRET, SECRET, "food", SECRET):
        site.publish(channel, "hello")
    page = site.call("food", token=alice.token, limit=2).json()
    assert len(page["events"]) == 2 and page["next"] == page["events"][1]["cursor"]


def test_a_channel_that_the_settings_open_keeps_its_past_closed(gateway, people):
    site = gateway(rules=RULES + '[channel.hr]\nsecure = true\nowners = ["frank"]').start()
    frank, alice = people(site, "frank", "alice")
    frank("publish", "hr/pay", "classified")
    assert "settings file" in frank.is_refused("channel", "set", "hr", "--open")
    site.stop()
    site.configure(rules=RULES)
    site.start()
    assert alice.reads("hr") == alice.reads("hr/pay") == alice.channels("hr") == []
    assert "in use" in alice.is_refused("channel", "create", "hr")


def test_a_hidden_child_shows_nowhere_under_any_spelling(gateway, people):
    site = gateway(
        rules=RULES + '[channel."team/Straße"]\nsubscribe = ["bob"]\nsecure = true\nowners = ["bob"]'
    ).start()
    alice, bob = people(site, "alice", "bob")
    id = bob("publish", "team/straße/plans", "hidden")["id"]
    bob("publish", "team/whisper", "for frank", "--to", "frank")
    bob("publish", "team/open", "seen")
    assert (alice.reads("/"), alice.channels()) == (["seen"], ["/", "team/open"])
    for spelling in ("team/STRASSE", "/ＴＥＡＭ/strasse/", "team/stra%C3%9Fe/plans", "team/stra%00sse"):
        refusal = alice.is_refused("tail", spelling, "--no-follow") + alice.is_refused("subscription", "add", spelling)
        assert not any(word in refusal for word in ("Straße", "secure", "bob"))
    assert alice.is_refused("channel", "show", "team/straße") == alice.is_refused("channel", "show", "team/nothing")
    assert "no such event" in alice.is_refused("trace", id)


def test_only_a_free_name_can_be_created_and_its_rules_only_narrow(gateway, people):
    rules = RULES.replace('subscribe = ["authenticated"]', 'subscribe = ["alice", "frank"]') + '[channel."set/up"]'
    alice, bob, frank, mallory = people(gateway(rules=rules).start(), "alice", "bob", "frank", "mallory")
    alice("publish", "used/below", "hello")
    alice.subscribe("wanted")
    for taken in ("set", "set/up", "USED", "wanted", "message"):
        assert "in use" in frank.is_refused("channel", "create", taken)
        assert "`create`" in bob.is_refused("channel", "create", taken)
    assert "`create`" in mallory.is_refused("channel", "create", "mine")

    bob("channel", "create", "club", "--subscribe", "alice,mallory", "--publish", "", "--owners", "mallory")
    bob("publish", "club", "welcome")
    assert alice.reads("club") == bob.reads("club") == ["welcome"] and frank.reads("/") == ["hello"]
    assert "`subscribe`" in mallory.is_refused("tail", "club", "--no-follow")
    assert "`publish`" in alice.is_refused("publish", "club", "me too")
    assert alice.ask("DELETE", "channels/club").status == mallory.ask("PUT", "channels/club", {}).status == 403


def test_a_created_channel_keeps_events_for_its_own_time(cast):
    frank, *_ = cast
    frank("channel", "create", "brief")
    frank("publish", "brief", "trimmed")
    frank("publish", "other", "kept")
    frank("channel", "set", "brief", "--retain", "1s")
    # Changes elsewhere must not put it off.
    eventually(
        lambda: frank("channel", "create", unique("c"), "--retain", "1d") and frank.reads("/") == ["kept"], "the sweep"
    )


def test_the_recipient_rule(site, people):
    frank, rfrench, bob = people(site, "frank", "rfrench", "bob")
    bob("publish", "message/personal", "for rfrench", "--to", "rfrench")
    bob("publish", "message/personal", "for everyone")
    bob("publish", "filsrv/paris.mit.edu", "paris is down")
    for triple, received in [
        (["MESSAGE/PERSONAL", "--exact", "--personal"], ["for rfrench"]),
        (["MESSAGE", "--personal"], ["for rfrench"]),
        (["FOOBAR/PERSONAL", "--exact", "--personal"], []),
        (["MESSAGE/FOOBAR", "--exact", "--personal"], []),
        (["MESSAGE/PERSONAL", "--exact"], ["for everyone"]),
        (["FILSRV/PARIS.MIT.EDU", "--exact"], ["paris is down"]),
        (["FILSRV"], ["paris is down"]),
        (["FILSRV/*.MIT.EDU"], []),
        (["FILSRV/PARIS.MIT.EDU", "--exact", "--personal"], []),
        (["FILSRV", "--personal"], []),
    ]:
        assert rfrench.reads(*triple) == received, triple
    assert frank.reads("/", "--personal") == bob.reads("/", "--personal") == []


def test_a_class_can_be_restricted_in_each_of_zephyrs_ways(gateway, people):
    rules = """
        [channel."/"]
        publish = ["anyone"]
        subscribe = ["anyone"]
        [channel.announce]
        publish = ["alice"]
        [channel.staff]
        subscribe = ["zephyr:*@*", "!bob"]
        [channel.signed]
        publish = ["authenticated"]
        [channel.status]
        publish_anywhere = []
        [channel.helpdesk]
        subscribe_tree = ["alice"]
    """
    site = gateway(rules=rules).start()
    tokens = [person.token for person in people(site, "alice", "bob")] + [None]
    for channel, body, query, allowed in [
        ("announce", b"hi", {}, [True, False, False]),
        ("staff", None, {}, [True, False, False]),
        ("signed", b"hi", {}, [True, True, False]),
        ("status/bob", b"hi", {}, [False, True, False]),
        ("helpdesk", None, {}, [True, False, False]),
        ("helpdesk/bob", None, {"depth": "exact"}, [True, True, True]),
    ]:
        assert [site.call(channel, body, token=token, **query).status < 300 for token in tokens] == allowed, channel
    site.publish("helpdesk/alice", "not for a wildcard from above")
    assert site.events("/", token=tokens[1], text="wildcard") == []


@pytest.mark.parametrize(
    "path, body, cause",
    [
        ("subscriptions", {}, "channel"),
        ("subscriptions", {"channel": "a", "dept": "tree"}, "dept"),
        ("subscriptions", {"channel": "a", "depth": "deep"}, "`tree` or `exact`"),
        ("subscriptions", {"channel": "a/" * 33}, "32 segments"),
        ("subscriptions", {"channel": "a" * 1025}, "1024 bytes"),
        ("subscriptions", {"channel": "a", "filter": {"text": "x" * 2000}}, "filter may hold"),
        ("subscriptions", {"channel": "a", "endpoint": "pigeon:coop"}, "no adapter here delivers"),
        ("subscriptions", {"channel": "a", "lease": 0}, "`lease`"),
        ("channels/a", {"publish": ["group:nobody"]}, "nobody is in the group"),
        ("channels/a", {"subscribe": ["net:10.0.0.0/40"]}, "not a network"),
        ("channels/a", {"owners": ["xmpp:alice"]}, "can match no address"),
        ("channels/a", {"retain": "soon"}, "`retain`"),
        ("channels/a", {"secure": "yes"}, "expected a boolean"),
        ("tokens", {"principal": "Alice"}, "lower case"),
        ("tokens", {"principal": "anyone"}, "its own meaning"),
    ],
    ids=lambda value: f"{value!r:.40}",
)
def test_bad_input_is_refused_with_its_cause_and_stores_nothing(site, people, path, body, cause):
    [frank] = people(site, "frank")
    answer = frank.ask("POST", path, body)
    assert answer.status == 400 and cause in answer.json()["detail"]
    assert (frank.channels(), frank("subscription", "list"), frank("token", "list")) == (
        ["/"],
        {"subscriptions": []},
        {"tokens": []},
    )
