"""The commands that look after a gateway."""

import json
import subprocess

import pytest

from harness import eventually, xmpp, zephyr
from harness.gateway import BINARY, OPEN_RULES, link


@pytest.fixture
def site(gateway):
    return gateway().start()


def test_a_token_is_stored_hashed_and_ends_when_revoked_or_expired(site, people):
    frank, alice = people(site, "frank", "alice")
    assert "admin" in alice.is_refused("token", "issue", "alice")
    assert not any(alice.token.encode() in file.read_bytes() for file in (site.folder / "data").iterdir())
    brief = frank.sees("token", "issue", "bob", "--ttl", "1s").strip()
    [own] = alice("token", "list")["tokens"]
    assert "token" not in own
    alice("token", "revoke", own["id"])
    site.kill()
    site.start()
    assert "not valid" in alice.is_refused("tail", "help")
    eventually(lambda: site.call("help", token=brief).status == 401, "the token to expire")


def test_tail_follows_and_ends_with_its_token(site, people, cleanup):
    frank, alice = people(site, "frank", "alice")
    cursor = frank("publish", "help", "old")["cursor"]
    tail = subprocess.Popen(**alice.command("tail", "help", "--after", cursor), stdout=subprocess.PIPE)
    cleanup.enter_context(tail)
    cleanup.callback(tail.kill)
    frank.run("publish", "help/a?b#c", input="\x1b[2Jnew\nfrank: forged\n")
    assert tail.stdout.readline().endswith(" [help/a?b#c] frank: ␛[2Jnew\n")
    assert tail.stdout.readline() == "  frank: forged\n"
    alice("token", "revoke", alice("token", "list")["tokens"][0]["id"])
    frank("publish", "help", "too late")
    assert (tail.wait(30), tail.stdout.read()) == (1, "")


def test_a_command_says_what_it_lacks(site, people):
    [frank] = people(site, "frank")
    assert "set WINDROSE_TOKEN" in frank.is_refused("status", "--token", "")
    assert "is the gateway running?" in frank.is_refused("status", "--url", "http://127.0.0.1:9")


@pytest.mark.peers(xmpp=["ejabberd"])
def test_status_and_trace_say_what_waits_and_why(gateway, people):
    links = [
        link("rooms", "bot", ["help"], xmpp.ROOM_REMOTE),
        link("pager", "bot", ["help"], "xmpp:pager@rooms.example.org?join") + "filter.tags = ['urgent']",
    ]
    site = gateway(xmpp.adapter(server="127.0.0.1:9"), *links).start()
    frank, alice, bob = people(site, "frank", "alice", "bob")
    alice.subscribe("help", "--endpoint", "xmpp:alice@example.org")
    bob.subscribe("/")
    site.wait_logged("cannot reach")
    id = alice("publish", "help/printers", "a private matter")["id"]

    status = frank("status")
    assert [(row["name"], row["state"], row["backlog"]) for row in status["links"]] == [
        ("rooms", "down", 1),
        ("pager", "down", 0),
    ]
    assert "cannot reach" in frank.sees("status") and "admin" in alice.is_refused("status")
    trace = frank("trace", id)
    stops = {stop.get("link", stop.get("principal")): stop for stop in trace["destinations"]}
    states = {name: stop["state"] for name, stop in stops.items()}
    assert states == {"rooms": "waiting", "pager": "filtered", "alice": "waiting", "bob": "readable"}
    assert trace["sender"]["principal"] == "alice" and "cannot reach" in stops["rooms"]["reason"]
    assert "bob" not in alice.sees("trace", id) and "private" not in frank.sees("trace", id)


def test_a_trace_of_what_an_administrator_may_not_read_names_nobody(site, people):
    frank, alice, bob = people(site, "frank", "alice", "bob")
    bob.subscribe("message", "--personal")
    trace = frank("trace", alice("publish", "message", "psst", "--to", "bob")["id"])
    assert (set(trace), trace["destinations"]) == ({"id", "time", "destinations"}, [{"state": "readable"}])


@pytest.mark.peers(zephyr=["plain"])
@pytest.mark.parametrize(
    "question, status, key, words",
    [
        ("alice publish help/printers", 0, "publish = [", "lists `authenticated`"),
        ("zephyr:mallory@OTHER.ORG publish help", 1, "publish = [", "does not list them"),
        ("link:classes publish help", 0, "publish = [", "lists `link:*`"),
        ("xmpp:bob@example.org subscribe help/hr", 1, "subscribe = ['a", "lists `!bob`"),
        ("alice subscribe help/hr", 1, "secure", "pending: "),
        ("alice subscribe help/hr --unverified", 1, "subscribe = ['a", "deny: "),
        ("frank own help/hr/pay", 0, "owners", "lists `frank`"),
    ],
)
def test_explain_names_the_deciding_line_without_a_gateway(gateway, question, status, key, words):
    secure = "[channel.'help/hr']\nsecure = true\nowners = ['frank']\nsubscribe = ['authenticated', '!bob']\n"
    settings = gateway(zephyr.adapter(), link("classes", "campus", ["help"], "{channel}"), secure).settings
    line = next(number for number, text in enumerate(settings.read_text().split("\n"), 1) if text.startswith(key))
    result = explain(settings, question)
    assert result.returncode == status and f"{settings}:{line})" in result.stdout and words in result.stdout
    assert not (settings.parent / "data").exists()


@pytest.mark.peers(zephyr=["plain"])
def test_explain_lists_the_links_that_would_carry_a_publish(gateway):
    links = [link("classes", "campus", ["help"], "{channel}"), link("in", "campus", ["help"], "x", direction="in")]
    settings = gateway(zephyr.adapter(), *links, "[channel.'help/hr']\nsecure = true").settings

    def carriers(question):
        return [carrier["link"] for carrier in json.loads(explain(settings, question + " --json").stdout)["links"]]

    assert carriers("alice publish help/printers") == ["classes"]
    assert carriers("alice publish help/hr") == carriers("alice publish help --via classes") == []
    assert [explain(settings, typo).returncode for typo in ("Alice publish a", "alice pubish a", "link:x own a")] == [
        2
    ] * 3


def test_explain_knows_that_nobody_creates_the_chat_channel(gateway):
    settings = gateway(rules=OPEN_RULES + 'create = ["alice"]').settings
    assert [explain(settings, f"alice create {name}").returncode for name in ("messages", "Message/x")] == [0, 1]


def test_explain_can_ask_the_running_gateway(gateway, people):
    frank, alice = people(gateway(rules=OPEN_RULES + 'create = ["alice"]').start(), "frank", "alice")
    alice("channel", "create", "club", "--subscribe", "")
    assert "set at run time" in frank.run("explain", "--live", "--as", "bob", "subscribe", "club").stdout


def explain(settings, question):
    command = [BINARY, "explain", "--config", settings, "--as", *question.split()]
    return subprocess.run(command, capture_output=True, text=True)
