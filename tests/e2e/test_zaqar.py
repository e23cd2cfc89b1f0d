"""One suite for python-zaqarclient, against real Zaqar and against Windrose, and then what only Windrose does."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from zaqarclient.transport import errors

from harness import eventually, unique, zaqar, zephyr
from harness.gateway import TOKEN, link
from harness.webhook import ALLOW_LOOPBACK
from harness.zaqar import bodies, post

ANYONE = '[channel."/"]\npublish = ["anyone"]\nsubscribe = ["anyone"]\n'
ANY_JSON = [{"a": [1, 2.5, None], "b": "☃"}, "text", 7, [], None]


@pytest.fixture(params=["zaqar", "windrose"])
def url(request, gateway):
    if request.param == "zaqar":
        return request.getfixturevalue("real_zaqar")
    return gateway(rules=ANYONE, http=ALLOW_LOOPBACK).start().api


@pytest.fixture
def client(url):
    return zaqar.connect(url, project=unique("project"))


@pytest.fixture
def queue(client):
    return client.queue("jobs", force_create=True)


def counts(queue):
    return [queue.stats["messages"][key] for key in ("free", "claimed", "total")]


def test_discovery(url, client):
    versions = zaqar.http(url + "/", headers={"Accept": "application/json"})
    assert versions.status == 300 and "2" in [version["id"] for version in versions.json()["versions"]]
    assert client.homedoc()["resources"]["rel/queues"]["href-template"].startswith("/v2/queues{")
    assert zaqar.ask(url, "GET", "ping").status == 204


def test_queues_are_made_listed_and_deleted(client):
    def listed():
        found = client.queues()
        return [it.name for it in (found[0] if isinstance(found, tuple) else found)]

    made = client.queue("b", force_create=True)
    post(client.queue("a", auto_create=False), "lazily")
    assert listed() == ["a", "b"]
    post(made, "gone")
    made.delete()
    assert (listed(), bodies(made.messages(echo=True))) == (["a"], [])


def test_metadata_is_patched_and_sets_the_default_ttl(queue):
    queue.metadata({"colour": "red", "size": 1})
    queue.metadata({"colour": "blue", "_default_message_ttl": 120})
    shown = queue.metadata(force_reload=True)
    assert (shown["colour"], "size" in shown, shown["_max_messages_post_size"]) == ("blue", False, 262144)
    queue.post({"body": 1})
    assert [message.ttl for message in queue.messages(echo=True)] == [120]


def test_messages_keep_their_bodies_and_hide_from_their_poster(url, client, queue):
    ids = post(queue, *ANY_JSON)
    other = zaqar.connect(url, project=client.auth_opts["options"]["os_project_id"]).queue("jobs")
    assert [bodies(queue.messages()), bodies(queue.messages(echo=True)), bodies(other.messages())] == [
        [],
        ANY_JSON,
        ANY_JSON,
    ]
    assert queue.message(ids[1]).body == "text"
    assert sorted(message.id for message in queue.messages(*ids[:2])) == sorted(ids[:2])
    queue.message(ids[0]).delete()
    queue.delete_messages(*ids[3:])
    assert bodies(other.messages()) == ["text", 7]
    with pytest.raises(errors.ResourceNotFound):
        queue.message(ids[0])


def test_markers_page_through_a_queue(queue):
    post(queue, *range(25))
    assert bodies(queue.messages(echo=True)) == list(range(10))
    assert bodies(queue.messages(echo=True, limit=7).stream()) == list(range(25))


def test_pop_takes_the_oldest(queue):
    post(queue, *range(3))
    assert [bodies(queue.pop(2)), bodies(queue.pop(2)), bodies(queue.pop(2))] == [[0, 1], [2], []]


def test_a_claim_is_read_renewed_and_released(queue):
    ids = post(queue, *range(3))
    claim = queue.claim(ttl=600, grace=60, limit=2)
    first, _ = messages = list(claim)
    assert (bodies(messages), bodies(queue.messages(echo=True)), counts(queue)) == ([0, 1], [2], [1, 2, 3])
    assert queue.message(ids[0]).ttl >= 660
    first.delete()
    claim.update(ttl=90, grace=60)
    assert (queue.claim(id=claim.id).ttl, bodies(queue.claim(ttl=60, grace=60))) == (90, [2])
    assert bodies(queue.claim(ttl=60, grace=60)) == []
    claim.delete()
    assert bodies(queue.claim(ttl=60, grace=60, limit=1)) == [1]


def test_a_purge_leaves_what_is_claimed(queue):
    post(queue, *range(3))
    queue.claim(ttl=60, grace=60, limit=1)
    queue.purge(["messages"])
    assert counts(queue) == [0, 1, 1]


def test_a_subscriber_is_notified(client, queue, hook):
    receiver = hook()
    subscription = client.subscription("jobs", subscriber=receiver.url, ttl=600, options={"a": 1})
    if zaqar.http(client.api_url + "/api/v1/jwks").status == 200:
        eventually(lambda: client.subscription("jobs", id=subscription.id).confirmed, "its consent")
    post(queue, {"n": 1})
    notified = receiver.wait_for(1)[0].json()
    assert notified == {"body": {"n": 1}, "ttl": 300, "queue_name": "jobs", "Message_Type": "Notification"}
    subscription.update({"ttl": 900})
    assert [(it.subscriber, it.ttl, it.options) for it in client.subscriptions("jobs")] == [
        (receiver.url, 900, {"a": 1})
    ]
    subscription.delete()
    assert list(client.subscriptions("jobs")) == []


def test_a_subscribers_options_shape_its_posts(client, queue, hook):
    receiver = hook()
    options = {"post_headers": {"X-Key": "k"}, "post_data": '{"wrapped": "$zaqar_message$"}'}
    subscription = client.subscription("jobs", subscriber=receiver.url, ttl=600, options=options)
    if zaqar.http(client.api_url + "/api/v1/jwks").status == 200:
        eventually(lambda: client.subscription("jobs", id=subscription.id).confirmed, "its consent")
        assert receiver.confirmation_headers[0]["X-Key"] == "k"
        for name in ["Host", "Transfer-Encoding", "Webhook-Signature"]:
            with pytest.raises(errors.MalformedRequest):
                subscription.update({"options": {"post_headers": {name: "x"}}})
    post(queue, {"n": 1})
    [sent] = receiver.wait_for(1)
    assert (sent.headers["X-Key"], sent.json()["wrapped"]["body"]) == ("k", {"n": 1})


def test_a_detailed_list_has_the_default_metadata(url, name):
    zaqar.ask(url, "PUT", "queues/jobs", {"owner": "ci"}, project=name)
    [listed] = zaqar.ask(url, "GET", "queues?detailed=true", project=name).json()["queues"]
    assert {"owner": "ci", "_default_message_ttl": 3600}.items() <= listed["metadata"].items()


def test_a_signed_url_names_what_it_covers(queue):
    signed = queue.signed_url(paths=["messages"], ttl_seconds=600, methods=["POST", "GET"])
    assert (signed["paths"], signed["methods"]) == (["/v2/queues/jobs/messages"], ["GET", "POST"])


@pytest.mark.parametrize(
    "wrong",
    [
        lambda queue: queue.post([{"body": 1, "ttl": 60}, {"body": 2, "ttl": 59}]),
        lambda queue: queue.post({"ttl": 60}),
        lambda queue: queue.post({"body": "x" * 300_000}),
        lambda queue: queue.messages(limit=21),
        lambda queue: queue.claim(ttl=1, grace=60),
        lambda queue: queue.purge(["other"]),
    ],
)
def test_a_wrong_request_raises_and_stores_nothing(queue, wrong):
    with pytest.raises(errors.MalformedRequest):
        wrong(queue)
    assert counts(queue) == [0, 0, 0]


def test_claims_and_deletions_outlast_a_crash_and_touch_no_other_reader(gateway):
    site = gateway().start()
    queue = zaqar.connect(site.api, TOKEN).queue("jobs")
    post(queue, *"abcd")
    queue.pop()
    claim = queue.claim(limit=2)
    next(iter(claim)).delete()
    site.kill()
    queue = zaqar.connect(site.start().api, TOKEN).queue("jobs")
    assert [bodies(queue.claim(id=claim.id)), bodies(queue.claim())] == [["c"], ["d"]]
    assert site.channel("work/jobs").received() == list("abcd")


def test_workers_side_by_side_get_each_message_once(gateway):
    site = gateway().start()
    post(zaqar.connect(site.api, TOKEN).queue("jobs"), *range(120))

    def work(_):
        queue, done = zaqar.connect(site.api, TOKEN).queue("jobs"), []
        while claimed := list(queue.claim(limit=3)):
            done += [message.delete() or message.body for message in claimed]
        return done

    with ThreadPoolExecutor(4) as pool:
        assert sorted(sum(pool.map(work, range(4)), [])) == list(range(120))


@pytest.mark.peers(zephyr=["plain"])
def test_a_zephyr_instance_is_a_work_queue(gateway, name):
    site = gateway(zephyr.adapter(), link("classes", "campus", [name], "{channel}")).start().wait_up()
    zephyr.zwrite(name, "printers", "out of toner")
    queue = zaqar.connect(site.api, TOKEN, project=name).queue("printers")
    [job] = eventually(lambda: list(queue.claim()), "the notice")
    assert (job.body["text"], job.body["channel"]) == ("out of toner", f"{name}/printers")


def test_the_rules_hold_and_a_signed_url_lends_only_what_it_names(gateway, people):
    site = gateway('[channel.work]\npublish = ["frank"]\nsubscribe = ["frank", "bob"]').start()
    queue, [bob] = zaqar.connect(site.api, TOKEN).queue("jobs"), people(site, "bob")
    post(queue, "kept")
    reader = zaqar.connect(site.api, bob.token).queue("jobs")
    for deed in (lambda: post(reader, 1), reader.claim, reader.pop, reader.purge, reader.delete):
        with pytest.raises(errors.ForbiddenError):
            deed()
    assert bodies(reader.messages()) == ["kept"]

    signed = queue.signed_url(methods=["GET"])
    shown = dict(
        URL_Signature=signed["signature"],
        URL_Expires=signed["expires"],
        URL_Methods="GET",
        URL_Paths=signed["paths"][0],
    )
    tries = [
        ("GET", "queues/jobs/messages", {}),
        ("DELETE", "queues/jobs/messages?pop=1", {}),
        ("DELETE", "queues/jobs/messages?pop=1", {"URL_Methods": "DELETE"}),
        ("GET", "queues/other/messages", {}),
        ("GET", "queues/jobs/messages", {"project": "other"}),
        ("GET", "queues/jobs/messages", {"URL_Expires": "2999-01-01T00:00:00"}),
    ]
    assert [zaqar.ask(site.api, *request, **shown | more).status for *request, more in tries] == [200] + [401] * 5


def test_overload_and_excess_are_refused_so_that_the_client_raises(gateway):
    queue = zaqar.connect(gateway(http={"rate_limit": 3, "max_body_bytes": 2000}).start().api, TOKEN).queue("jobs")
    with pytest.raises(errors.MalformedRequest):
        post(queue, "x" * 3000)
    with pytest.raises(errors.ServiceUnavailableError):
        for number in range(100):
            post(queue, number)


def test_a_worker_may_post_a_body_that_it_was_given(gateway):
    site = gateway().start()
    site.publish("work/in", "job", payload={"type": "application/json", "text": "{}"})
    client = zaqar.connect(site.api, TOKEN)
    [body] = bodies(client.queue("in").pop())
    post(client.queue("out"), "other", body)
    client.queue("in").purge()
    other, wrapped = bodies(client.queue("out").pop(2))
    assert (body["text"], other, json.loads(wrapped["payload"]["text"])) == ("job", "other", body)
    assert [entry["action"] for entry in site.audit(channel="work/in")] == ["publish", "read", "purge"]


def test_a_signed_url_ends_with_the_token_that_made_it(gateway, people):
    site = gateway().start()
    bob, _ = people(site, "bob", "bob")
    signed = zaqar.connect(site.api, bob.token).queue("jobs").signed_url(methods=["GET"])
    shown = dict(
        URL_Signature=signed["signature"],
        URL_Expires=signed["expires"],
        URL_Methods="GET",
        URL_Paths=signed["paths"][0],
    )
    assert zaqar.ask(site.api, "GET", "queues/jobs/messages", **shown).status == 200
    people(site, "frank")[0]("token", "revoke", bob.token_id)
    assert zaqar.ask(site.api, "GET", "queues/jobs/messages", **shown).status == 401


def test_the_queue_list_is_filtered_by_name_and_by_metadata(gateway):
    url = gateway(rules=ANYONE).start().api
    for name in ["builds", "rebuilds", "tests"]:
        zaqar.ask(url, "PUT", f"queues/{name}", {"size": len(name)})
    found = [zaqar.ask(url, "GET", f"queues?{query}").json()["queues"] for query in ["name=build", "size=5"]]
    assert [[queue["name"] for queue in queues] for queues in found] == [["builds", "rebuilds"], ["tests"]]


def test_a_ttl_beyond_a_chosen_retain_is_refused_and_the_default_is_cut_to_it(gateway):
    url = gateway(rules=ANYONE + 'retain = "10m"').start().api
    refusal = zaqar.ask(url, "POST", "queues/jobs/messages", {"messages": [{"body": 1, "ttl": 601}]})
    assert refusal.status == 400 and "`retain`, 600 s" in refusal.json()["description"]
    assert zaqar.ask(url, "POST", "queues/jobs/messages", {"messages": [{"body": 1}]}).status == 201
    assert [it["ttl"] for it in zaqar.ask(url, "GET", "queues/jobs/messages").json()["messages"]] == [600]


def test_a_bodys_numbers_reach_a_subscriber_byte_for_byte(gateway, hook):
    url, receiver = gateway(rules=ANYONE, http=ALLOW_LOOPBACK).start().api, hook()
    client, body = zaqar.connect(url), b'{"z": 0.30000000000000004441, "a": 123456789012345678901234567890}'
    subscription = client.subscription("jobs", subscriber=receiver.url, ttl=600)
    eventually(lambda: client.subscription("jobs", id=subscription.id).confirmed, "its consent")
    headers = {"Client-ID": "0" * 32, "X-Project-Id": zaqar.PROJECT, "Content-Type": "application/json"}
    zaqar.http(f"{url}/v2/queues/jobs/messages", b'{"messages": [{"body": %s}]}' % body, headers)
    assert body in receiver.wait_for(1)[0].body and body in zaqar.ask(url, "GET", "queues/jobs/messages").body
