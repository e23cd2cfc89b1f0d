"""An acknowledgement means that the event is on the disk, and nothing that is there is lost."""

import contextlib
import hmac
import re
import sqlite3
import subprocess

import pytest

from harness import eventually, realm, service, stanzas, torture, websub, xmpp, zaqar, zephyr
from harness.gateway import TOKEN, http, link
from harness.ledger import audit
from harness.mail import WITHOUT_MTA, connect, letter
from harness.webhook import ALLOW_LOOPBACK

pytestmark = pytest.mark.heavy

OPEN_TO_ALL = '[channel."/"]\npublish = ["anyone"]\nsubscribe = ["anyone"]\ncreate = ["authenticated"]'


@pytest.mark.peers(zephyr=["krb5"], xmpp=["prosody"])
def test_a_short_torture_loses_nothing(tmp_path, cleanup):
    torture.run(tmp_path, cleanup, kills=6, seed=1)


def test_the_ledger_notices_a_gateway_that_forgets_or_skips(gateway, hook, people):
    site, receiver = gateway(http=ALLOW_LOOPBACK).start(), hook()
    frank, alice = people(site, "frank", "alice")
    alice.subscribe("help", "--endpoint", receiver.url)
    eventually(lambda: alice("subscription", "list")["subscriptions"][0]["state"] == "active", "consent")
    assert site.command("backup", site.folder / "earlier.db").returncode == 0
    frank("backlog", "pause", receiver.url)
    site.publish("help", "one")
    frank("backlog", "skip", receiver.url)
    frank("backlog", "resume", receiver.url)
    site.publish("help", "two")
    with pytest.raises(AssertionError, match="lost 1 of 2"):
        audit("the webhook", ["one", "two"], [post.json()["text"] for post in receiver.wait_for(1)])

    # As after a power cut, had it not synced.
    site.kill()
    (site.folder / "data/windrose.db-wal").unlink()
    (site.folder / "earlier.db").replace(site.folder / "data/windrose.db")
    with pytest.raises(AssertionError, match="lost 2 of 2"):
        audit("the log", ["one", "two"], site.start().channel("help").received())
    for arrived, fault in [("ba", "out of order"), ("abc", "nobody sent")]:
        with pytest.raises(AssertionError, match=fault):
            audit("the log", list("ab"), list(arrived))


def attach(site, cleanup, *options):
    file = site.folder / "trace"
    command = ["strace", "-fyp", str(site.process.pid), "-o", file, *options]
    tracer = cleanup.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
    cleanup.callback(tracer.terminate)
    assert "attached" in tracer.stderr.readline()
    return tracer, file


@pytest.mark.peers(xmpp=["prosody"])
def test_a_reply_in_a_chat_is_not_acknowledged_before_it_is_stored(name, gateway, people, log_in, cleanup):
    site, bob = gateway(xmpp.adapter()).start().wait_up(), log_in("bob")
    bob.chats()
    people(site, "bob")[0].subscribe(name, "--endpoint", "xmpp:bob@example.org")
    site.publish(name, name)
    line = bob.expect(lambda stanza: name in (stanza.findtext("{*}body") or ""), "the message")
    _, trace = attach(site, cleanup, "-e", "trace=pwrite64", "-e", "inject=pwrite64:delay_enter=2s")
    bob.send(f"<message type='chat' to='{line.get('from')}' id='r'>{stanzas.reply(line.get('id'), 'yes')}</message>")
    eventually(lambda: "pwrite64" in trace.read_text(), "the write to begin")
    site.kill()
    site.start()

    # Prosody sends again what was not acknowledged or, if the account has other sessions, returns it.
    def is_stored_or_returned():
        is_returned = any((it.get("id"), it.get("type")) == ("r", "error") for it in bob.stanzas)
        return is_returned or site.channel(name).received() == [name, "yes"]

    eventually(is_stored_or_returned, "the reply to be stored, or bob to be told")


@pytest.fixture
def five_ways(gateway, cleanup, web, clients):
    """A gateway, and for each protocol a function that sends a text and a pattern for the acknowledgement."""
    web.pages["/hub"] = (202, {}, "")
    feed = web.serve("/feed", websub.atom(links='<link rel="hub" href="/hub"/>'))
    tables = [
        zephyr.server_adapter(),
        service.adapter(),
        websub.adapter(),
        WITHOUT_MTA,
        link("blog", "hub", ["news"], feed),
    ]
    site = cleanup.enter_context(realm.served_by(gateway(*tables, rules=OPEN_TO_ALL, http=websub.reachable())))
    request = web.wait("POST", "/hub")[0]
    http(f"{request.field('callback')}?hub.mode=subscribe&hub.topic={feed}&hub.challenge=c&hub.lease_seconds=600")
    site.wait_up()
    node = clients("alice")[0].node("hers").create()

    def push(text):
        body = websub.atom(text).encode()
        signature = "sha256=" + hmac.digest(request.field("secret").encode(), body, "sha256").hex()
        return http(request.field("callback"), body, {"Content-Type": websub.ATOM, "X-Hub-Signature": signature})

    def mail(text):
        return connect(site).send_message(letter("dave@example.org", "help@l.example", text))

    def post(text):
        return zaqar.ask(site.api, "POST", "queues/help/messages", {"messages": [{"body": text}]}, X_Auth_Token=TOKEN)

    return site, {
        "native": (lambda text: site.call("help", {"text": text}), r"HTTP/1.1 2"),
        "zaqar": (post, r"HTTP/1.1 2"),
        "websub": (push, r"HTTP/1.1 2"),
        "mail": (mail, r'"250 '),
        "xmpp": (node.say, r"<iq [^>]*result"),
        "zephyr": (lambda text: zephyr.verdict("alice", "help", "i", text.encode()), r"ZEPH0.2.*(SENT|LOST)"),
    }


@pytest.mark.peers(zephyr=["krb5"], xmpp=["prosody"])
def test_a_sync_lies_between_each_request_and_its_acknowledgement(five_ways, cleanup):
    site, ways = five_ways
    # A slow sync, so that an answer that does not wait for it comes first.
    tracer, file = attach(site, cleanup, "-s9000", "-e", "inject=fsync,fdatasync:delay_enter=100ms")
    for name, (send, _) in ways.items():
        send(f"marked-{name}")
    tracer.terminate()
    tracer.wait()
    calls = file.read_text().splitlines()

    def first(pattern, start=0):
        return next(place for place in range(start, len(calls)) if re.search(pattern, calls[place]))

    for name, (_, acknowledgement) in ways.items():
        received = first(rf"recv.*marked-{name}")
        written = first(rf"pwrite.*-wal>.*marked-{name}", received)
        synced = first(r"f(data)?sync.* = 0", written)
        assert first(rf"\b(send|writev?\b).*{acknowledgement}", received) > synced, name


@pytest.mark.peers(zephyr=["krb5"], xmpp=["prosody"])
def test_nothing_is_accepted_while_syncs_fail(five_ways, cleanup):
    site, ways = five_ways
    tracer, _ = attach(site, cleanup, "-e", "trace=fsync,fdatasync", "-e", "inject=fsync,fdatasync:error=EIO")
    assert [ways[name][0]("unsynced").status for name in ("native", "zaqar", "websub")] == [503] * 3
    assert service.refused(ways["xmpp"][0], "unsynced") == "wait resource-constraint"
    with pytest.raises(Exception, match=r"\(451"):
        ways["mail"][0]("unsynced")
    assert site.metric("windrose_events_total", adapter="api", outcome="accepted") == 0
    site.wait_logged("cannot write to the store")
    tracer.terminate()
    tracer.wait()
    site.publish("help", "synced")
    site.kill()
    assert site.start().channel("help").received() == ["synced"]


@pytest.mark.parametrize("damage", ["header", "cut", "pages"])
def test_a_damaged_database_is_named_and_gives_no_false_answer(gateway, damage):
    site, texts = gateway().start(), [f"{number} " * 100 for number in range(1000)]
    assert site.call("help", [{"text": text} for text in texts]).status == 201
    site.stop()
    file = site.folder / "data/windrose.db"
    with contextlib.closing(sqlite3.connect(file)) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    data, half = file.read_bytes(), file.stat().st_size // 8192 * 4096
    broken = dict(
        header=b"x" * 100 + data[100:], cut=data[:half], pages=data[:half] + bytes(40960) + data[half + 40960 :]
    )
    file.write_bytes(broken[damage])
    if damage == "pages":
        with pytest.raises(AssertionError, match="status=503"):
            site.start().events("help")
        assert "malformed" in site.log_file.read_text()
    else:
        refused = site.command("run")
        assert refused.returncode == 1 and "windrose.db" in refused.stderr and "restore a backup" in refused.stderr
        assert file.read_bytes() == broken[damage]


def test_an_event_that_cannot_be_read_stops_neither_a_start_nor_the_others(gateway):
    far = gateway().start()
    site = gateway(link("far", "api", ["help"], f"{far.api}/api/v1/events/in", token=TOKEN, direction="out")).start()
    assert site.ask(TOKEN, "POST", "backlog", {"destination": "far", "action": "pause"}).status == 200
    for text in ("one", "two", "three"):
        site.publish("help", text)
    site.stop()
    with sqlite3.connect(site.folder / "data/windrose.db") as database:
        assert database.execute("UPDATE events SET body = '{' WHERE instr(body, '\"two\"')").rowcount == 1
    database.close()
    site.start().ask(TOKEN, "POST", "backlog", {"destination": "far", "action": "resume"})
    assert far.channel("in").wait_for(2) == site.channel("help").received() == ["one", "three"]
