"""Publishing signed events to pollers. The numbers are the steps and variations of Marconi's use case 3."""

import contextlib
import json
import sqlite3
import subprocess
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from harness import eventually, zaqar
from harness.gateway import BINARY, OPEN_RULES, TOKEN, http

ANN, BOB = "ann-0123456789abcdefgh", "bob-0123456789abcdefgh"


@pytest.fixture
def key_file(tmp_path):
    return tmp_path / "ann.pem"


@pytest.fixture
def site(gateway, key_file):
    public_key = subprocess.check_output([BINARY, "keygen", key_file], text=True)
    tables = f"""
        [principal.ann]
        token = "{ANN}"
        {public_key}
        [principal.bob]
        token = "{BOB}"
        [channel."jobs/staff"]
        publish = ["ann"]
        subscribe = ["ann"]
        [channel.vault]
        secure = true
        owners = ["ann"]
        [channel.brief]
        retain = "1s"
    """
    return gateway(rules=OPEN_RULES + tables).start()


def sign(key, text, channel="jobs", **fields):
    return jwt.encode(dict(channel=channel, text=text, iat=1, **fields), key, "EdDSA")


def submit(site, jws, token=ANN):
    return site.call("jobs", jws.encode(), token, {"Content-Type": "application/jose"})


def texts(events):
    return [event["text"] for event in events]


def test_1_to_6_a_signed_event_outlasts_a_crash_and_each_subscriber_verifies_it(site, key_file):
    signed = [sign(key_file.read_text(), f"job {n} ☃", tags=["build"]) for n in range(3)]
    assert [submit(site, jws).status for jws in signed] == [201] * 3
    site.kill()
    site.start()
    keys = {key["kid"]: jwt.PyJWK(key).key for key in http(site.api + "/.well-known/jwks.json").json()["keys"]}
    for subscriber in (BOB, TOKEN):
        events = site.events("jobs", token=subscriber, limit=1, tags="build")
        assert [event["jws"] for event in events] == signed
        assert texts(jwt.decode(it["jws"], keys[it["sender"]["principal"]], ["EdDSA"]) for it in events) == texts(
            events
        )


def test_1_a_signature_that_does_not_hold_is_refused(site, key_file):
    key = key_file.read_text()
    refused = [
        submit(site, sign(Ed25519PrivateKey.generate(), "forged")),
        submit(site, sign(key, "replayed"), token=BOB),
        submit(site, sign(key, "moved", channel="other")),
        submit(site, jwt.encode({"channel": "jobs", "text": "bare"}, None, "none")),
        site.call("jobs", {"text": "smuggled", "jws": sign(key, "smuggled")}, ANN),
    ]
    assert [answer.status for answer in refused] == [403, 403, 400, 400, 400]
    assert site.events("/") == []


def test_2a_a_store_that_fails_says_to_retry_and_the_retry_counts_once(site):
    def send():
        return site.call("jobs", b"once", headers={"Idempotency-Key": "k"})

    with contextlib.closing(sqlite3.connect(site.folder / "data/windrose.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        refusal = send()
    assert (refusal.status, "Retry-After" in refusal.headers) == (503, True)
    assert "again" in refusal.json()["detail"] or "retry" in refusal.json()["detail"]
    assert send().json() == send().json()
    assert texts(site.events("jobs")) == ["once"]


def test_2b_an_ephemeral_event_is_answered_before_the_sync(site):
    with contextlib.closing(sqlite3.connect(site.folder / "data/windrose.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert site.call("jobs", {"text": "quick", "ephemeral": True}).status == 202
    assert site.channel("jobs").wait_for(1) == ["quick"]


def test_3a_and_6a_a_poller_gets_at_most_50_and_loops_through_a_backlog(site):
    batch = [{"text": str(n), "ttl": 600} for n in range(130)]
    assert site.call("jobs", batch).status == 201
    assert [len(site.call("jobs", limit=n).json()["events"]) for n in (1, 49, 50, 51, 10**6)] == [1, 49, 50, 50, 50]
    assert texts(site.events("jobs")) == texts(batch)


def test_3b_there_is_no_content_until_an_event_ends_a_long_poll(site):
    empty = site.call("jobs")
    assert (empty.status, empty.body) == (204, b"")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(site.call, "jobs", after=empty.headers["Windrose-Cursor"], wait=25)
        site.publish("jobs", "news")
        assert texts(waiting.result().json()["events"]) == ["news"]


def test_3c_tags_find_an_event_however_far_ahead(site):
    for _ in range(6):
        assert site.call("jobs", [{"text": "hay", "tags": ["a"]}] * 1000).status == 201
    site.publish("jobs", "needle", tags=["a", "b"])
    assert texts(site.call("jobs", tags="b,a").json()["events"]) == ["needle"]
    assert site.call("jobs", tags="b,c").status == 204


def test_4a_tail_skips_what_its_sender_did_not_sign(site, key_file, people, tmp_path):
    [ann] = people(site, "ann")
    ann("publish", "jobs", "first", "--sign", key_file, "--tag", "x")
    ann("publish", "jobs", "unsigned")
    for text in ("pay 10", "last"):
        submit(site, sign(key_file.read_text(), text))
    assert jwt.decode(site.events("jobs")[0]["jws"], jwt.PyJWK(ann.ask("GET", "jwks").json()["keys"][0]).key, ["EdDSA"])
    site.stop()
    database = site.folder / "data/windrose.db"
    database.write_bytes(database.read_bytes().replace(b"pay 10", b"pay 99"))
    site.start()
    assert ann.reads("jobs") == ["first", "unsigned", "pay 99", "last"]
    assert ann.reads("jobs", "--verify") == ["first", "last"]
    (tmp_path / "pinned").write_text('{"keys": []}')
    assert ann.reads("jobs", "--verify", "--jwks", tmp_path / "pinned") == []
    assert key_file.stat().st_mode & 0o077 == 0 and "cannot create" in ann.is_refused("keygen", key_file)


def test_6a_a_poller_who_was_too_slow_is_told_of_the_gap(site):
    seen = site.publish("brief", "seen")["cursor"]
    site.publish("brief", "missed")
    page = eventually(
        lambda: (it := site.call("brief", after=seen).json()).get("gap") and not it["events"] and it, "a gap"
    )
    site.kill()
    site.start()
    assert site.call("brief", after=seen).json()["gap"]
    assert [site.call("brief", after=page["next"]).status, site.call("jobs", after=seen).status] == [204, 204]


def test_a_stream_goes_on_from_the_last_event_id(site):
    first = site.publish("jobs", "old")["cursor"]
    site.publish("jobs", "missed\n\ndata: forged")
    headers = {"Authorization": f"Bearer {BOB}", "Accept": "text/event-stream", "Last-Event-ID": first}
    request = urllib.request.Request(site.api + "/api/v1/events/jobs?after=now", headers=headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as stream:
        lines = (line.decode().rstrip("\n").split(": ", 1)[1] for line in stream if line.strip())
        assert (next(lines), json.loads(next(lines))["text"]) == (
            site.events("jobs")[1]["cursor"],
            "missed\n\ndata: forged",
        )
        assert [site.publish("jobs", "live")["cursor"], "live"] == [next(lines), json.loads(next(lines))["text"]]
        site.stop()


def test_the_audit_river_notes_who_did_what_and_holds_no_body(site, people):
    ann, bob = people(site, "ann", "bob")
    site.call("jobs", {"text": "classified", "subject": "classified"}, ANN)
    site.call("jobs", token=BOB)
    site.call("jobs/staff", b"classified", BOB)
    site.call("jobs/staff", token=BOB)
    site.call("jobs", token="wrong")
    queue = zaqar.connect(site.api, BOB).queue("builds")
    zaqar.post(queue, "classified")
    queue.pop()
    application = bob.subscribe("vault")["id"]
    ann("subscription", "approve", application)
    ann("subscription", "deny", application)
    assert bob.ask("GET", "audit").status == 403
    entries = site.audit()
    assert [(it["action"], it["channel"], it["principal"], it["refused"]) for it in entries] == [
        *[("token", "/", "frank", False)] * 2,
        ("publish", "jobs", "ann", False),
        ("read", "jobs", "bob", False),
        ("publish", "jobs/staff", "bob", True),
        ("read", "jobs/staff", "bob", True),
        ("authenticate", "/", "anyone", True),
        ("publish", "work/builds", "bob", False),
        ("read", "work/builds", "bob", False),
        ("grant", "vault", "ann", False),
        ("revoke", "vault", "ann", False),
        ("administer", "/", "bob", True),
    ]
    assert "classified" not in json.dumps(entries)
    site.kill()
    assert site.start().audit() == entries
    assert site.audit(channel="vault") == entries[9:11]
    assert texts(site.events("/", token=BOB)) == ["classified", "classified"]


def test_statistics_count_by_tag_what_the_caller_may_read(site):
    first = site.publish("jobs", "1", tags=["a"])["cursor"]
    site.publish("jobs", "2", tags=["a", "b"])
    site.call("jobs/staff", {"text": "3", "tags": ["a", "hidden"]}, ANN)

    def counts(token, query=""):
        found = site.ask(token, "GET", f"stats?{query}").json()
        return found["count"], found["backlog"], {tag: it["count"] for tag, it in found["tags"].items()}

    assert counts(ANN) == (3, 0, {"a": 3, "b": 1, "hidden": 1})
    assert counts(BOB, f"after={first}") == (2, 1, {"a": 2, "b": 1})
    assert counts(BOB, "tags=b,a") == (1, 0, {"a": 1, "b": 1})
    assert counts(BOB, "tags=hidden") == counts(None) == (0, 0, {})
