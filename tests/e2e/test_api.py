"""Publishing and reading over HTTP."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import eventually
from harness.gateway import OPEN_RULES

BOB = "bob-0123456789abcdefgh"
RULES = f"""
    {OPEN_RULES}
    [principal.bob]
    token = "{BOB}"
    [channel."help/staff"]
    publish = ["frank"]
    subscribe = ["frank"]
    [channel.public]
    subscribe = ["anyone"]
    [channel.brief]
    retain = "1s"
"""


@pytest.fixture
def api(gateway):
    return gateway(rules=RULES).start()


def texts(events):
    return [event["text"] for event in events]


def test_what_curl_sends_is_read_back(api):
    receipt = api.call("Help/Printers", "a=b & ü".encode(), subject="Toner", tags="x,y").json()
    [event] = api.events("help")
    assert event == receipt | {
        "time": event["time"],
        "channel": "Help/Printers",
        "sender": {"address": "token:frank", "principal": "frank", "verified": True},
        "subject": "Toner",
        "text": "a=b & ü",
        "tags": ["x", "y"],
    }


def test_other_types_are_kept_as_the_payload(api):
    api.call("help", b"\x89PNG", headers={"Content-Type": "image/png"})
    [event] = api.events("help")
    assert (event["text"], event["payload"]) == ("(4 bytes of image/png)", {"type": "image/png", "base64": "iVBORw=="})


def test_reading_pages_filters_and_removes_nothing(api):
    api.call("help/a", [{"text": str(number), "tags": ["even"] * (1 - number % 2)} for number in range(120)])
    api.publish("help", "Top", subject="Straße")
    assert len(api.call("help", limit=500).json()["events"]) == 50
    assert len(api.events("help")) == len(api.events("/")) == 121
    assert texts(api.events("help", tags="even", text="11")) == ["110", "112", "114", "116", "118"]
    assert texts(api.events("help", depth="exact")) == texts(api.events("help", subject="STRASSE")) == ["Top"]
    nothing = api.call("other")
    api.publish("other", "later")
    assert (nothing.status, texts(api.events("other", after=nothing.headers["Windrose-Cursor"]))) == (204, ["later"])


def test_the_rules_decide_who_publishes_and_who_reads(api):
    api.publish("help/STAFF/pay", "private")
    api.publish("help", "open")
    assert texts(api.events("help", token=BOB)) == ["open"]
    for body in (None, b"hello"):
        statuses = [api.call("help/staff", body, token=token).status for token in (BOB, None, "wrong")]
        assert statuses == [403, 401, 401]
    assert api.call("public", token=None).status == 204


def test_without_rules_everything_is_denied(gateway):
    api = gateway(rules="").start()
    assert (api.call("help").status, api.call("help", b"hello").status) == (403, 403)


def test_only_its_recipient_reads_a_personal_event(api):
    api.publish("message", "for bob", recipient="bob")
    assert texts(api.events("message", token=BOB, audience="personal")) == ["for bob"]
    assert api.events("message", token=BOB) == api.events("message") == api.events("/", audience="personal") == []


@pytest.mark.parametrize(
    "body, query, status, cause",
    [
        ([{"text": "good"}, {"txet": "bad"}], {}, 400, "txet"),
        ({"text": 7}, {}, 400, "expected a string"),
        ({}, {}, 400, "empty"),
        (b"\xff", {}, 400, "charset"),
        ({"text": "x" * 2_000_000}, {}, 413, "send less"),
        (None, {"after": "nonsense"}, 400, "not a cursor"),
        (None, {"after": "00000000000000ff"}, 400, "never issued"),
        (None, {"limt": 1}, 400, "limt"),
    ],
    ids=lambda value: f"{value!r:.20}",
)
def test_a_bad_request_is_told_why_and_stores_nothing(api, body, query, status, cause):
    answer = api.call("help", body, **query)
    assert (answer.status, answer.headers["Content-Type"]) == (status, "application/problem+json")
    assert cause in answer.json()["detail"] and api.events("/") == []


def test_what_was_accepted_survives_a_crash_and_a_repeated_key_adds_nothing(api):
    def post(number):
        return api.call("help", str(number).encode(), headers={"Idempotency-Key": str(number)}).json()["id"]

    with ThreadPoolExecutor(16) as senders:
        ids = list(senders.map(post, range(200)))
    api.kill()
    api.start()
    assert post(7) == ids[7]
    assert sorted(event["id"] for event in api.events("help")) == sorted(ids)


def test_events_end_with_their_ttl_or_their_channels_retain(api):
    api.publish("brief", "trimmed")
    api.publish("help", "expired", ttl=1)
    assert api.call("help", {"text": "kept", "ephemeral": True}).status == 202
    eventually(lambda: texts(api.events("/")) == ["kept"], "the others to end")
