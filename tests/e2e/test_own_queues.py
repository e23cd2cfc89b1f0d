"""Who may read a Zaqar queue, and who its messages seem to be from."""

import json
import shutil
import uuid

import pytest

from harness import zaqar
from harness.gateway import ROOT, TOKEN, http
from harness.webhook import ALLOW_LOOPBACK

FROM_0_1 = ROOT / "tests/data/queues-of-0.1"
MESSAGES = {"messages": [{"body": "hers"}]}


@pytest.fixture
def site(gateway):
    """Nobody has `create`."""
    return gateway(http=ALLOW_LOOPBACK).start()


def ask(site, token, method, path, body=None, project=None):
    headers = {"Client-ID": str(uuid.uuid4()), "X-Auth-Token": token} | ({"X-Project-Id": project} if project else {})
    return http(f"{site.api}/v2/queues/{path}", None if body is None else json.dumps(body).encode(), headers, method)


def bodies_in(answer):
    return [message["body"] for message in answer.json()["messages"]]


def test_a_queue_with_no_project_is_its_makers_until_they_let_others_in(site, people):
    alice, bob = people(site, "alice", "bob")
    queue = zaqar.connect(site.api, alice.token, project=None).queue("jobs")
    zaqar.post(queue, "hers")
    for method, path in [("GET", "jobs/messages"), ("DELETE", "jobs"), ("DELETE", "jobs/messages?pop=1")]:
        assert ask(site, bob.token, method, path, project="alice").status == 403
    assert ask(site, bob.token, "POST", "jobs/messages", MESSAGES, "alice").status == 403
    assert site.call("alice/jobs", token=bob.token).status == 403
    assert (bob.reads("/"), bob.channels()) == ([], ["/"])
    assert zaqar.bodies(queue.messages(echo=True)) == ["hers"]

    alice("channel", "set", "alice/jobs", "--subscribe", "alice,bob")
    zaqar.post(queue, "for both")
    assert bodies_in(ask(site, bob.token, "GET", "jobs/messages", project="alice")) == ["hers", "for both"]


@pytest.mark.parametrize(
    "method, path, body",
    [
        ("PUT", "jobs", {"key": "hers"}),
        ("POST", "jobs/share", {}),
        ("POST", "jobs/subscriptions", {"subscriber": "http://127.0.0.1:9/"}),
    ],
)
def test_it_is_private_from_whatever_makes_it(site, people, method, path, body):
    alice, bob = people(site, "alice", "bob")
    assert ask(site, alice.token, method, path, body).status in (200, 201)
    assert ask(site, bob.token, "GET", "jobs", project="alice").status == 403


def test_its_metadata_does_not_outlast_its_channel(site, people):
    alice, bob = people(site, "alice", "bob")
    assert ask(site, alice.token, "PUT", "jobs", {"key": "hers"}).status == 201
    alice("channel", "delete", "alice/jobs")
    assert b"hers" not in ask(site, bob.token, "GET", "jobs", project="alice").body
    assert ask(site, alice.token, "POST", "jobs/messages", MESSAGES).status == 201


def test_one_who_may_only_publish_owns_their_queue_too(gateway, people):
    site = gateway(rules='[channel."/"]\npublish = ["authenticated"]\nsubscribe = ["bob"]').start()
    alice, bob = people(site, "alice", "bob")
    assert ask(site, alice.token, "POST", "jobs/messages", MESSAGES).status == 201
    alice("channel", "set", "alice/jobs", "--subscribe", "bob")
    assert bob.reads("alice/jobs") == ["hers"]


def test_the_post_is_refused_if_others_use_the_name(gateway, people):
    rules = '[channel."/"]\npublish = ["authenticated"]\nsubscribe = ["authenticated"]\ncreate = ["bob"]'
    site = gateway(rules=rules).start()
    alice, bob, carol = people(site, "alice", "bob", "carol")
    assert site.call("alice/posted", b"his", bob.token).status == 201
    bob.subscribe("alice/subscribed")
    bob("channel", "create", "alice/created")
    assert ask(site, bob.token, "PUT", "put", project="alice").status == 201
    bob("channel", "create", "carol")
    for maker, queue in [(alice, name) for name in ("posted", "subscribed", "created", "put")] + [(carol, "jobs")]:
        refusal = ask(site, maker.token, "POST", f"{queue}/messages", MESSAGES)
        assert refusal.status == 409 and "others use" in refusal.json()["description"], queue
    assert bob.reads("/") == ["his"]


def test_queues_from_0_1_stay_as_they_are_and_doctor_lists_them(gateway, people):
    """There frank had posted to `posted` and created `created`, with no project, and had posted to `work/named`."""
    site = gateway(rules='[channel."/"]\npublish = ["authenticated"]\nsubscribe = ["authenticated"]\nretain = "36500d"')
    shutil.copytree(FROM_0_1, site.folder / "data")

    def listed():
        findings = json.loads(site.command("doctor", "--json").stdout)["findings"]
        return [finding["subject"] for finding in findings if finding["subject"].startswith("queue ")]

    assert listed() == ["queue frank/created", "queue frank/posted"]
    [bob] = people(site.start(), "bob")
    for queue, status in [("posted", 200), ("created", 200), ("new", 403)]:
        assert ask(site, TOKEN, "POST", f"{queue}/messages", MESSAGES).status == 201
        assert ask(site, bob.token, "GET", f"{queue}/messages", project="frank").status == status
    assert listed() == ["queue frank/created", "queue frank/posted"]


def test_a_body_in_the_gateways_form_is_served_as_its_true_senders_data(site, people):
    [mallory] = people(site, "mallory")
    site.publish("work/jobs", "genuine")
    [genuine] = bodies_in(ask(site, TOKEN, "GET", "jobs/messages", project="work"))
    forged = genuine | {"text": "forged"}
    assert ask(site, mallory.token, "POST", "jobs/messages", {"messages": [{"body": forged}]}, "work").status == 201
    native = {"payload": {"type": "application/json", "text": json.dumps(forged)}}
    assert site.call("work/jobs", native, mallory.token).status == 201
    served = bodies_in(ask(site, TOKEN, "GET", "jobs/messages", project="work"))
    assert [(body["sender"]["principal"], body["windrose"]["author"]) for body in served[1:]] == [("mallory",) * 2] * 2
    assert [json.loads(body["payload"]["text"]) for body in served[1:]] == [forged] * 2
