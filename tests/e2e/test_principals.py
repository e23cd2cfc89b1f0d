"""A person's life: show, disable, enable, export and erase."""

import contextlib
import json
import sqlite3
import subprocess

import pytest

from harness import eventually, service
from harness.files import attach, fetch, urls_of
from harness.gateway import TOKEN
from harness.visitor import Visitor
from harness.webhook import ALLOW_LOOPBACK

RULES = f"""{service.RULES}
    [channel.open]
    subscribe = ["anyone"]
    publish = ["anyone"]
    [principal.bob]
    addresses = ["mailto:bob@example.net"]
    groups = ["ops"]
    token = "bob-0123456789abcdef"
"""
IN_SETTINGS = "bob-0123456789abcdef"
MARK = "only-bob-wrote-this"


@pytest.fixture
def site(gateway, nats, people, request):
    """bob owns `plans`, shares `joint` with alice, and is a member of her `club`."""
    tables = [nats(size=1).table("a")] if getattr(request, "param", None) == "nats" else []
    site = gateway(*tables, rules=RULES, http=ALLOW_LOOPBACK).start()
    site.frank, site.alice, site.bob = _, alice, bob = people(site, "frank", "alice", "bob")
    bob("channel", "create", "plans", "--secure")
    bob("channel", "create", "joint", "--secure", "--owners", "alice")
    alice("channel", "create", "club", "--secure")
    alice("subscription", "approve", bob.subscribe("club")["id"])
    return site


def say(person, channel, text, **fields):
    answer = person.gateway.call(channel, dict(text=text, **fields), person.token)
    assert answer.status == 201, answer
    return answer.json()["id"]


def actions_on(site, name):
    return [it["action"] for it in site.audit() if it.get("holder") == name and it["channel"] == "/"]


def test_show_gives_all_that_somebody_holds_to_them_and_to_an_administrator(site):
    shown = site.frank("principal", "show", "Bob")
    assert (shown["groups"], shown["owned_channels"]) == (["ops"], ["joint", "plans"])
    assert "mailto:bob@example.net" in shown["addresses"] and shown["has_token_in_settings"]
    assert [it["id"] for it in shown["tokens"]] == [site.bob.token_id]
    assert [it["channel"] for it in shown["grants"] + shown["subscriptions"]] == ["club", "club"]
    assert site.bob("principal", "show", "bob") == shown
    assert all(words in site.frank.sees("principal", "show", "bob") for words in ("ops", "plans", site.bob.token_id))
    assert [it["name"] for it in site.frank("principal", "list")["principals"]] == ["alice", "bob", "frank"]
    for method, path in [("GET", ""), ("GET", "/bob"), ("GET", "/bob/export")] + [
        ("POST", f"/bob/{action}") for action in ("disable", "enable", "erase", "erase?dry_run=true")
    ]:
        assert site.alice.ask(method, f"principals{path}", {} if method == "POST" else None).status == 403, path
    assert "your own name" in site.frank.is_refused("principal", "disable", "frank")


def test_disabling_holds_over_every_rule_and_a_restart_and_enabling_undoes_it(site, hook):
    webhook, page = hook(), Visitor(site.api).sign_in(site.bob.token)
    site.bob.subscribe("open", "--endpoint", webhook.url)
    eventually(lambda: {it["state"] for it in site.bob("subscription", "list")["subscriptions"]} == {"active"}, "it")
    [url] = urls_of(site, attach(site, "help", ("a.txt", "text/plain", b"a")), site.bob.token)

    def answers():
        calls = [site.call(*call, token=it) for it in (site.bob.token, IN_SETTINGS) for call in [("club",), ("plans",)]]
        return {it.status for it in calls}, page.name(), fetch(site, url).status

    site.frank("principal", "disable", "bob")
    site.publish("open", "while he was out")
    assert answers() == ({401}, None, 404)
    assert site.call("open", b"hello", site.bob.token).status == 401
    assert "is disabled" in site.frank.is_refused("token", "issue", "bob")
    site.kill()
    page.base = site.start().api
    assert answers() == ({401}, None, 404)

    site.frank("principal", "enable", "bob")
    assert answers()[0] == {204} and answers()[2] == 200
    site.publish("open", "welcome back")
    eventually(lambda: webhook.received(), "a delivery")
    assert [it.json()["text"] for it in webhook.received() if it.json()["channel"] == "open"] == ["welcome back"]
    assert [it for it in actions_on(site, "bob") if it.endswith("able")] == ["disable", "enable"]


def test_an_export_has_what_is_theirs_and_nothing_of_anybody_else(site):
    first = say(site.bob, "plans", "my plan")
    say(site.bob, "plans", "my better plan", replaces=first)
    attach(site, "help", ("cv.txt", "text/plain", b"my cv"), token=site.bob.token, text="my file")
    say(site.alice, "help", "not his")
    say(site.alice, "message", "to him", recipient="bob")
    say(site.alice, "message", "to frank", recipient="frank")
    for asker in (site.frank, site.bob):
        written = asker.sees("principal", "export", "bob")
        export = json.loads(written)
        assert [it["text"] for it in export["events"]] == ["my plan", "my better plan", "my file", "to him"]
        assert fetch(site, export["events"][2]["attachments"][0]["url"]).body == b"my cv"
        assert export["principal"]["owned_channels"] == ["joint", "plans"]
        assert "create" in [it["action"] for it in export["audit"]]
        assert site.bob.token not in written and IN_SETTINGS not in written
    assert actions_on(site, "bob").count("export") == 2


@pytest.mark.parametrize("site", ["sqlite", "nats"], indirect=True)
def test_erasing_asks_first_leaves_nothing_and_outlasts_a_restore(site, tmp_path):
    frank, alice, bob = site.frank, site.alice, site.bob
    question = say(bob, "help", f"{MARK} 1")
    say(bob, "help", f"{MARK} 2", replaces=question)
    [url] = urls_of(site, attach(site, "help", ("cv.txt", "text/plain", MARK.encode()), token=bob.token))
    say(bob, "message", f"{MARK} 3", recipient="alice")
    say(alice, "help", "hers stays")
    assert site.command("backup", tmp_path / "backup.db").returncode == 0

    declined = frank.run("principal", "erase", "bob", input="n\n")
    assert declined.returncode == 1 and "messages 3, files 1" in declined.stderr
    assert "no other owner: plans\n" in declined.stderr and fetch(site, url).status == 200
    erased = json.loads(frank.run("principal", "erase", "bob", "--json", input="y\n").stdout)
    assert (erased["messages"], erased["subscriptions"], erased["grants"], erased["erased"]) == (3, 1, 1, True)
    assert "erase" in actions_on(site, "bob")

    def assert_gone():
        assert [it["text"] for it in site.events("help") if it.get("text")] == ["hers stays"]
        assert MARK not in json.dumps(alice.events("message", "--personal")) and fetch(site, url).status == 404
        shown = site.ask(TOKEN, "GET", "principals/bob").json()
        assert shown["disabled"] and shown["tokens"] == shown["grants"] == shown["subscriptions"] == []
        assert site.call("open", token=IN_SETTINGS).status == 401

    def files_holding_it():
        stores = [*(site.folder / "data").rglob("*"), *(tmp_path / "nats").rglob("*.blk")]
        return [file for file in stores if file.is_file() and "replaced" not in str(file) and holds_mark(file)]

    assert_gone()
    eventually(lambda: not files_holding_it(), lambda: f"{files_holding_it()} to be rid of it")
    site.stop()
    assert site.command("restore", tmp_path / "backup.db", "--force").returncode == 0
    site.start()
    assert_gone()


def test_erasing_a_mistyped_name_says_so(site):
    assert "check the spelling" in site.frank.run("principal", "erase", "bbo", "--yes").stdout
    assert "check the spelling" not in site.frank.run("principal", "erase", "bob", "--yes").stdout


def test_an_erased_name_holds_nothing_when_it_is_used_again(site, people, hook):
    webhook = hook()
    webhook.statuses, webhook.url = [400], f"{webhook.url}/{MARK}"
    site.bob.subscribe("open", "--endpoint", webhook.url)
    eventually(lambda: {it["state"] for it in site.bob("subscription", "list")["subscriptions"]} == {"active"}, "it")
    site.publish("open", "refused")
    site.wait_metric("windrose_dead_letters", 1)
    site.frank("principal", "erase", "bob", "--yes")
    assert site.frank("dead", "list")["dead_letters"] == []
    site.frank("principal", "enable", "bob")
    [newcomer] = people(site, "bob")
    assert {site.call(channel, token=newcomer.token).status for channel in ("plans", "joint", "club")} == {403}
    assert site.call("joint", token=site.alice.token).status == 204
    assert [it["principal"] for it in site.frank("principal", "show", "frank")["issued_tokens"]] == ["alice", "bob"]
    with contextlib.closing(sqlite3.connect(site.folder / "data/windrose.db")) as store:
        keys = [key for key, value in store.execute("SELECT key, value FROM records") if MARK.encode() in value]
    # An endpoint that nothing uses goes at the next tidying.
    assert [key for key in keys if not key.removeprefix("state/").startswith("endpoint/")] == []


def holds_mark(file):
    try:
        return MARK.encode() in file.read_bytes()
    except FileNotFoundError:
        return False


def test_an_export_ends_quietly_when_its_reader_has_gone(gateway, people):
    [frank] = people(gateway().start(), "frank")
    command = frank.command("principal", "export", "frank")
    with subprocess.Popen(**command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as export:
        export.stdout.close()
        assert (export.stderr.read(), export.wait()) == ("", 0)
