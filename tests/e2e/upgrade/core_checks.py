"""Events, the policy and deliveries, as 0.1 left them."""

import base64
import hmac
import json

from harness import eventually
from harness.gateway import TOKEN
from harness.service import RULES
from harness.upgrade import as_far_as, assert_still_shown, shown, subscribe_hook, texts_of, upgrade
from harness.visitor import Visitor

STAFF = '[channel.staff]\nsecure = true\nowners = ["frank"]'


def test_events_keep_their_ids_cursors_and_contents(released, people):
    site = released(STAFF)
    frank, alice = people(site, "frank", "alice")
    first = site.publish("help/Drucker ✓", "Out of toner", subject="Über", tags=["urgent"], key="k", ttl=3600)
    site.publish("help", "Which colour?", thread=first["id"], payload={"type": "application/json", "text": "[2]"})
    site.call("help", b"\x89PNG\0\xff", headers={"Content-Type": "image/png"})
    site.call("help", [{"text": text} for text in "abc"])
    site.publish("message", "for alice", recipient="alice")
    site.publish("staff", "classified")
    hers, trace = alice.events("message", "--personal"), shown(frank, f"trace/{first['id']}")
    events, texts, audit = site.events("help") + site.events("staff"), site.channel("help").received(), site.audit()
    place = site.call("help").json()["next"]

    upgrade(site)
    assert as_far_as(events, site.events("help") + site.events("staff")) == events and len(events) == 7
    assert as_far_as(audit, site.audit()[: len(audit)]) == audit != []
    assert_still_shown(frank, trace)
    assert as_far_as(hers, alice.events("message", "--personal")) == hers != []
    assert alice.reads("/") == texts
    site.publish("help", "new")
    assert [event["text"] for event in site.events("help", after=first["cursor"])] == [*texts[1:], "new"]
    assert [event["text"] for event in site.events("help", after=place)] == ["new"]


def test_a_poller_is_still_told_of_what_retention_removed(released):
    site = released('[channel.brief]\nretain = "1s"')
    seen = site.publish("brief", "seen")["cursor"]
    site.publish("brief", "missed")
    eventually(lambda: (page := site.call("brief", after=seen).json()).get("gap") and not page["events"], "a gap")
    assert upgrade(site).call("brief", after=seen).json()["gap"]


def test_a_repeat_of_what_it_took_is_known(released):
    site = released()
    cloud_event = json.dumps({"specversion": "1.0", "id": "1", "source": "/ci", "type": "built", "data": "c"}).encode()

    def send():
        answers = [
            site.call("jobs", {"text": "one"}, headers={"Idempotency-Key": "one"}),
            site.call("jobs", [{"text": "a"}, {"text": "b"}], headers={"Idempotency-Key": "batch"}),
            site.call("jobs", cloud_event, headers={"Content-Type": "application/cloudevents+json"}),
        ]
        return [answer.json() for answer in answers]

    receipts = send()
    upgrade(site)
    assert send() == receipts
    assert site.channel("jobs").received() == ["one", "a", "b", "c"]


def test_tokens_and_sessions_hold_and_those_that_ended_stay_ended(released, people):
    site = released()
    frank, alice, bob = people(site, "frank", "alice", "bob")
    hers, his, left = (Visitor(site.api).sign_in(token) for token in (alice.token, bob.token, TOKEN))
    frank("token", "revoke", bob.token_id)
    signed_out = Visitor(site.api, Cookie=left.headers["Cookie"])
    left.ask("/sign-out", {})
    tokens = shown(frank, "tokens")

    upgrade(site)
    assert_still_shown(frank, tokens)
    assert [site.call("help", b"hello", person.token).status for person in (alice, bob)] == [201, 401]
    assert [visitor.name() for visitor in (hers, his, signed_out)] == ["alice", None, None]
    frank("token", "revoke", alice.token_id)
    assert (site.call("help", token=alice.token).status, hers.name()) == (401, None)


def test_created_channels_grants_and_applications_hold(released, people):
    site = released(rules=RULES)
    alice, *applicants = people(site, "alice", "granted", "waiting", "denied", "revoked")
    alice("channel", "create", "plans", "--secure", "--publish", "alice", "--retain", "90d")
    granted, waiting, denied, revoked = (person.subscribe("plans")["id"] for person in applicants)
    for id in (granted, revoked):
        alice("subscription", "approve", id)
    for id in (denied, revoked):
        alice("subscription", "deny", id, "--reason", "staff only")
    alice("publish", "plans", "classified")
    policy = shown(alice, "channels/plans", "grants", "subscriptions")

    def readers():
        return [site.call("plans", token=person.token).status == 200 for person in applicants]

    upgrade(site)
    assert_still_shown(alice, policy)
    assert readers() == [True, False, False, False]
    assert site.call("plans", b"not hers", applicants[0].token).status == 403
    alice("subscription", "approve", waiting)
    alice("subscription", "deny", granted)
    assert readers() == [False, True, False, False]


def test_what_was_deleted_or_written_in_secret_stays_hidden(released, people):
    site = released(rules=RULES)
    alice, bob = people(site, "alice", "bob")
    for channel in ("deleted", "opened"):
        alice("channel", "create", channel, "--secure")
        alice("publish", channel, "classified")
    alice("channel", "delete", "deleted")
    alice("channel", "set", "opened", "--open")
    alice("publish", "opened", "public")

    upgrade(site)
    bob("channel", "create", "deleted")
    assert (bob.reads("deleted"), bob.reads("/")) == ([], ["public"])
    assert alice.reads("opened") == ["classified", "public"]


def test_a_webhook_gets_its_backlog_once_under_its_secret(released, people, hook):
    site, receiver = released(), hook()
    [alice] = people(site, "alice")
    subscribe_hook(alice, "jobs", receiver, "--tag", "urgent", "--lease", "30d")
    subscriptions = shown(alice, "subscriptions")
    receiver.statuses += [200] + [503] * 1000
    site.publish("jobs", "delivered", tags=["urgent"])
    receiver.wait_for(1)
    site.publish("jobs", "filtered out")
    backlog = site.call("jobs", [{"text": str(number), "tags": ["urgent"]} for number in range(100)]).json()["events"]
    eventually(lambda: len(receiver.posts) > 2, "0.1 to try again")
    site.kill()
    receiver.statuses.clear()

    upgrade(site).publish("jobs", "new", tags=["urgent"])
    posts = receiver.wait_for(102)
    assert texts_of(posts) == ["delivered", *map(str, range(100)), "new"]
    assert [post.headers["webhook-id"] for post in posts[1:-1]] == [event["id"] for event in backlog]
    [confirmation], headers = receiver.confirmations, posts[-1].headers
    secret = base64.b64decode(confirmation["secret"].removeprefix("whsec_"))
    covered = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + posts[-1].body
    assert headers["webhook-signature"] == "v1," + base64.b64encode(hmac.digest(secret, covered, "sha256")).decode()
    assert_still_shown(alice, subscriptions)


def test_a_code_that_it_sent_still_confirms(released, people, hook):
    site, receiver = released(), hook(agrees=False)
    [alice] = people(site, "alice")
    id = alice.subscribe("jobs", "--endpoint", receiver.url)["id"]
    [asked] = eventually(lambda: list(receiver.confirmations), "the code")

    upgrade(site).publish("jobs", "too early")
    assert alice("subscription", "confirm", id, asked["code"])["state"] == "active"
    site.publish("jobs", "new")
    assert texts_of(receiver.wait_for(1)) == ["new"]


def test_pauses_and_skips_hold(released, people, hook):
    site, held, paused = released(), hook(), hook()
    frank, alice = people(site, "frank", "alice")
    _, id = (subscribe_hook(alice, "jobs", receiver) for receiver in (held, paused))
    frank("backlog", "pause", held.url)
    alice("subscription", "pause", id)
    site.publish("jobs", "skipped")
    frank("backlog", "skip", held.url)
    site.publish("jobs", "held by 0.1")

    upgrade(site).publish("jobs", "held since")
    assert [(it["paused"], it["backlog"]) for it in frank("backlog", "list")["destinations"]] == [(True, 2)]
    assert held.posts == []
    frank("backlog", "resume", held.url)
    alice("subscription", "resume", id)
    site.publish("jobs", "new")
    assert texts_of(held.wait_for(3)) == ["held by 0.1", "held since", "new"]
    assert texts_of(paused.wait_for(1)) == ["new"]


def test_dead_letters_are_listed_traced_and_replayed(released, people, hook):
    site, receiver = released(), hook()
    [frank] = people(site, "frank")
    subscribe_hook(frank, "jobs", receiver)
    receiver.statuses += [400, 400, 400, 200]
    texts = ["purged by 0.1", "replayed", "purged", "delivered"]
    events = [site.publish("jobs", text) for text in texts]

    def states():
        return [stop["state"] for event in events for stop in frank("trace", event["id"])["destinations"]]

    eventually(lambda: states() == ["dead"] * 3 + ["delivered"], states)
    first, replayed, purged = (letter["id"] for letter in frank("dead", "list")["dead_letters"])
    frank("dead", "purge", first)
    letters = shown(frank, "dead", f"dead/{replayed}")

    upgrade(site)
    assert_still_shown(frank, letters)
    assert (states(), site.metric("windrose_dead_letters")) == (["dead"] * 3 + ["delivered"], 2)
    assert (frank("dead", "purge", purged), frank("dead", "replay", replayed)) == ({"purged": 1}, {"replayed": 1})
    assert texts_of(receiver.wait_for(2)) == ["delivered", "replayed"]
    eventually(lambda: frank("dead", "list")["dead_letters"] == [], "no dead letter to be left")
