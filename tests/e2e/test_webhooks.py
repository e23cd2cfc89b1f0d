"""Subscriptions that post to a URL, and CloudEvents."""

import base64
import gzip
import hmac
import json
import os
import time

import pytest

from harness import eventually
from harness.gateway import TOKEN
from harness.webhook import ALLOW_LOOPBACK

STRUCTURED = "application/cloudevents+json"
BATCH = "application/cloudevents-batch+json"
CLOUD_EVENT = {"specversion": "1.0", "id": "1", "source": "/ci", "type": "built", "subject": "Grüße 100%", "extra": "x"}


@pytest.fixture
def site(gateway):
    return gateway(http=ALLOW_LOOPBACK).start()


def subscribe(site, url):
    return site.ask(TOKEN, "POST", "subscriptions", {"channel": "jobs", "endpoint": url})


def activate(site, url):
    path = f"subscriptions/{subscribe(site, url).json()['id']}"
    eventually(lambda: site.ask(TOKEN, "GET", path).json()["state"] == "active", "its consent")
    return path


def test_a_webhook_gets_nothing_until_it_agrees_and_then_signed_posts(site, hook):
    receiver = hook(agrees=False)
    assert subscribe(site, receiver.url).status == 202
    [asked] = eventually(lambda: receiver.confirmations, "the request")
    site.publish("jobs", "too early")
    assert (
        site.ask(None, "POST", f"subscriptions/{asked['subscription']}/confirm", {"code": asked["code"]}).status == 200
    )
    site.kill()
    sent = site.start().publish("jobs", "hello")
    [post] = receiver.wait_for(1)
    assert (post.json()["text"], post.json()["cursor"], post.headers["webhook-id"]) == (
        "hello",
        sent["cursor"],
        sent["id"],
    )
    covered = f"{sent['id']}.{post.headers['webhook-timestamp']}.".encode() + post.body
    signature = hmac.digest(base64.b64decode(asked["secret"].removeprefix("whsec_")), covered, "sha256")
    assert post.headers["webhook-signature"] == "v1," + base64.b64encode(signature).decode()


def test_a_failure_is_retried_a_refusal_set_aside_and_gone_ends_it(site, hook):
    receiver = hook()
    path = activate(site, receiver.url)
    receiver.statuses += [500, 429, 200, 400, 200, 410]
    site.call("jobs", [{"text": text} for text in "abcd"])
    eventually(lambda: site.ask(TOKEN, "GET", path).status == 404, "it to end")
    assert [post.json()["text"] for post in receiver.posts] == list("aaabcd")
    assert "secret-path" not in site.log_file.read_text()


@pytest.mark.peers(zephyr=["plain"])
def test_a_private_address_is_refused_as_written_and_after_dns(gateway, hook):
    receiver, closed = hook(), gateway().start()
    for host in ("127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"):
        refusal = subscribe(closed, receiver.url.replace("127.0.0.1", host))
        assert refusal.status == 400 and "allow_outbound" in refusal.json()["detail"]
    assert subscribe(closed, receiver.url.replace("127.0.0.1", os.environ["ZEPHYR_SERVER_HOST"])).status == 202
    eventually(lambda: b"allow_outbound" in closed.ask(TOKEN, "GET", "dead").body, "the name to be refused")
    assert receiver.confirmations == []


def test_a_redirect_is_followed_only_within_the_origin(site, hook):
    receiver, other = hook(), hook()
    activate(site, receiver.url)
    receiver.statuses, receiver.location = [307, 308] * 100, other.url
    site.publish("jobs", "held")
    site.wait_metric("windrose_destinations_broken", 1, adapter="api")
    receiver.location = "/moved"
    receiver.statuses[:] = [307]
    assert (receiver.wait_for(1)[0].json()["text"], other.posts) == ("held", [])


@pytest.mark.parametrize("way", ["structured", "binary", "payload", "nested", "confirmation"])
def test_a_cloud_event_in_the_gateways_form_is_served_as_its_true_senders_data(site, hook, people, way):
    [mallory], structured, binary = people(site, "mallory"), hook(), hook()
    activate(site, structured.url + "#cloudevents")
    activate(site, binary.url + "#cloudevents-binary")
    data = {"text": "forged", "sender": {"address": "token:admin", "principal": "admin", "verified": True}}
    forged = CLOUD_EVENT | {"type": "windrose.event", "subject": "x"}
    whole = json.dumps(forged | {"data": data})
    wrapper = CLOUD_EVENT | {"datacontenttype": STRUCTURED, "data": json.loads(whole)}
    body, headers = {
        "structured": (whole.encode(), {"Content-Type": STRUCTURED}),
        "binary": (data, {f"ce-{name}": value for name, value in forged.items()}),
        "payload": ({"payload": {"type": STRUCTURED, "text": whole}}, {}),
        "nested": (json.dumps(wrapper).encode(), {"Content-Type": STRUCTURED}),
        "confirmation": (json.dumps(forged | {"type": "confirmation"}).encode(), {"Content-Type": STRUCTURED}),
    }[way]
    assert site.call("jobs", body, mallory.token, headers).status == 201

    for served in [structured.wait_for(1)[0], binary.wait_for(1)[0], site.call("jobs", headers={"Accept": STRUCTURED})]:
        is_structured = served.headers["Content-Type"] == STRUCTURED
        event = served.json() if is_structured else {"type": served.headers["ce-type"], "data": served.json()}
        if way == "nested":
            assert event["type"] == "built"
        else:
            assert (event["type"], event["data"]["sender"]["principal"]) == ("windrose.event", "mallory")


def test_a_cloud_event_comes_in_either_mode_and_goes_out_in_either(site, hook):
    structured, binary = hook(), hook()
    activate(site, structured.url + "#cloudevents")
    activate(site, binary.url + "#cloudevents-binary")
    whole = CLOUD_EVENT | {"datacontenttype": "application/json", "data": {"n": 1}}
    headers = {f"ce-{name}": value for name, value in CLOUD_EVENT.items()} | {"ce-subject": "Gr%C3%BC%C3%9Fe%20100%25"}
    for _ in range(2):
        assert site.call("jobs", json.dumps(whole).encode(), headers={"Content-Type": STRUCTURED}).status == 201
        assert site.call("jobs", {"n": 1}, headers=headers | {"ce-id": "2"}).status == 201
    site.publish("jobs", "plain")

    *taken, plain = [post.json() for post in structured.wait_for(3)]
    assert [{name: event[name] for name in whole} for event in taken] == [whole, whole | {"id": "2"}]
    assert (plain["source"], plain["type"], plain["data"]["text"]) == ("/jobs", "windrose.event", "plain")
    for sent in (binary.wait_for(3)[0], site.call("jobs", headers={"Accept": STRUCTURED + ";mode=binary"})):
        assert ({name: sent.headers[name] for name in headers}, sent.json()) == (headers, {"n": 1})
    assert site.call("jobs", headers={"Accept": STRUCTURED}).json() == taken[0]
    assert site.call("jobs", headers={"Accept": "application/cloudevents-batch+json"}).json() == [*taken, plain]
    assert site.call("jobs", b'{"id": "3"}', headers={"Content-Type": STRUCTURED}).status == 400


def test_retry_after_is_obeyed(site, hook):
    receiver = hook()
    activate(site, receiver.url)
    receiver.statuses, receiver.headers = [429], {"Retry-After": "4"}
    began = time.monotonic()
    site.publish("jobs", "later")
    receiver.wait_for(1)
    assert time.monotonic() - began >= 4 and len(receiver.posts) == 2


def test_a_cloud_events_numbers_go_out_byte_for_byte(site, hook):
    structured, binary = hook(), hook()
    activate(site, structured.url + "#cloudevents")
    activate(site, binary.url + "#cloudevents-binary")
    data = b'{"z": 0.30000000000000004441, "a": 123456789012345678901234567890, "e": 1E400}'
    whole = json.dumps(CLOUD_EVENT | {"data": 0}).encode().replace(b'"data": 0', b'"data": ' + data)
    site.call("jobs", whole, headers={"Content-Type": STRUCTURED})
    headers = {f"ce-{name}": "1.0" for name in ["specversion", "id", "source", "type"]}
    site.call("jobs", data, headers=headers | {"Content-Type": "application/json"})
    assert [post.body for post in binary.wait_for(2)] == [data] * 2
    assert all(data in post.body for post in structured.wait_for(2))


def test_cloud_events_come_in_as_their_specifications_allow(site):
    def batch(*ids, **more):
        events = [CLOUD_EVENT | {"id": it, "data": it} | more for it in ids]
        return site.call("jobs", json.dumps(events).encode(), headers={"Content-Type": BATCH})

    assert (batch().status, batch().json()) == (201, {"events": []})
    first, second = batch("a", "b", data_base64=None).json()["events"], batch("b", "c").json()["events"]
    assert first[1] == second[0]
    quoted = {"ce-specversion": '"1.0"', "ce-id": "d", "ce-source": "/", "ce-type": "t", "ce-subject": r'"a \"b\" %25"'}
    zipped = {"Content-Type": "text/plain", "Content-Encoding": "gzip"}
    assert site.call("jobs", gzip.compress(b"d"), headers=quoted | zipped).status == 201
    assert site.call("jobs", gzip.compress(bytes(64 << 20)), headers=zipped).status == 413
    refusal = site.call("jobs", b"e", headers=zipped | {"Content-Encoding": "br"})
    assert refusal.status == 415 and "use gzip" in refusal.json()["detail"]
    events = site.events("jobs")
    assert ([event["text"] for event in events], events[-1]["subject"]) == (list("abcd"), 'a "b" %')


@pytest.mark.parametrize("form", ["cloudevents", "cloudevents-binary"])
def test_a_receiver_of_cloud_events_is_asked_in_one_and_may_agree_by_their_handshake(site, hook, form):
    receiver = hook(agrees=False)
    receiver.headers = {"WebHook-Allowed-Origin": "*"}
    activate(site, f"{receiver.url}#{form}")
    [body], [headers] = receiver.confirmations, receiver.confirmation_headers
    assert (headers["ce-specversion"] or body["specversion"]) == "1.0" and body["secret"].startswith("whsec_")
    assert form != "cloudevents" or (headers["Content-Type"] == STRUCTURED and all(map(str.isalnum, body)))


def test_a_key_that_is_used_again_for_another_body_is_refused(site):
    def post(**event):
        return site.call("jobs", event, headers={"Idempotency-Key": "k"})

    first = post(text="a")
    site.kill()
    site.start()
    assert (post(text="a").json(), post(text="b").status, post(text="a", tags=["x"]).status) == (first.json(), 422, 422)
    assert site.channel("jobs").received() == ["a"]


def test_a_binary_cloudevent_is_read_in_the_charset_that_it_names(site):
    headers = {f"ce-{name}": CLOUD_EVENT[name] for name in ("specversion", "id", "source", "type")}
    headers["Content-Type"] = "text/plain; charset=koi8-r"
    assert site.call("jobs", "Привет".encode("koi8-r"), headers=headers).status == 201
    assert site.channel("jobs").received() == ["Привет"]
