"""Search, by the API, the command line, the bot and the console."""

import os
import shutil
import sqlite3
from urllib.parse import urlencode

import pytest
from selenium.webdriver.common.keys import Keys

from harness import eventually, service
from harness.files import attach
from harness.gateway import TOKEN
from harness.visitor import Visitor

RULES = """
    [channel."/"]
    publish = ["authenticated"]
    subscribe = ["authenticated"]
    create = ["authenticated"]
    [channel.staff]
    subscribe = ["frank"]
    [channel."staff/lobby"]
    subscribe = ["authenticated"]
    title = "Front Desk"
    [channel.hidden]
    listed = false
    [channel.brief]
    retain = "3s"
"""


def search(site, words, token=TOKEN, **query):
    def current():
        answer = site.ask(token, "GET", "search?" + urlencode(dict(q=words, **query)))
        assert answer.status == 200, answer
        return "behind" not in answer.json() and answer.json()

    return eventually(current, "the index to catch up")


def found(site, words, token=TOKEN, **query):
    return [event["text"] for event in search(site, words, token, **query)["events"]]


def terms_in(site, scratch):
    """The index holds hashes, so no scan for a word would find it. This reads them from a copy."""

    def read():
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        try:
            for file in (site.folder / "data").glob("search.db*"):
                shutil.copy(file, scratch)
            rows = sqlite3.connect(scratch / "search.db").execute("SELECT terms FROM documents").fetchall()
        except (OSError, sqlite3.DatabaseError):
            return None
        return {terms[at : at + 5] for [terms] in rows for at in range(0, len(terms), 5)}

    return eventually(read, "a whole copy of the index")


def is_rid_of(site, terms):
    """FTS5 has each term in base 32, less the letters that it shares with the one before it."""
    stored = b"".join(file.read_bytes() for file in (site.folder / "data").glob("search.db*"))
    letters = b"0123456789abcdefghijklmnopqrstuv"
    tokens = [bytes(letters[int.from_bytes(term, "big") >> 5 * at & 31] for at in range(2, 8)) for term in terms]
    return not any(trace in stored for trace in [*terms, *tokens])


def test_words_match_in_each_field_and_script_and_are_never_syntax(gateway, people):
    site = gateway(rules=RULES).start()
    frank, alice = people(site, "frank", "alice")
    first = site.publish("help/printers", "Crème brûlée in the PRINTER", subject="Straße")
    for text in ["二楼的打印机坏了", "プリンターが壊れた", "cats OR dogs"]:
        site.publish("help", text)
    attach(site, "other", ("Budget-2026.pdf", "application/pdf", b"%PDF"), text="enclosed")
    alice("publish", "other", "A printer of my own")

    assert [event["id"] for event in search(site, "printer STRASSE creme")["events"]] == [first["id"]]
    assert found(site, "打印机") == found(site, "坏") == ["二楼的打印机坏了"] and found(site, "打机") == []
    assert found(site, "ﾌﾟﾘﾝﾀｰ") == ["プリンターが壊れた"]
    assert search(site, "budget pdf")["events"][0]["attachments"][0]["url"]
    assert found(site, "Alice printer") == found(site, "printer", sender="Alice") == ["A printer of my own"]
    assert found(site, '"dogs OR (cats*') == ["cats OR dogs"]
    for typed in ["cats OR printer", "cats NOT birds", "cat*", "text:cats", "NEAR(cats dogs)", '"', "*", "\0", "", "^"]:
        assert search(site, typed) == {"events": []}, typed

    newer, older = search(site, "printer")["events"]
    assert found(site, "printer", channel="HELP") == found(site, "printer", until=older["time"]) == [older["text"]]
    assert found(site, "printer", since=newer["time"]) == [newer["text"]]
    assert len(found(site, "printer", since=older["time"][:10], until=newer["time"][:10])) == 2
    assert found(site, "printer", until="2001-01-01") == found(site, "printer", since="9999-12-31") == []
    for query in ["", "q=a&since=today", "q=a&before=x", "q=a&colour=red", "q=" + "a" * 501]:
        assert site.ask(TOKEN, "GET", f"search?{query}").status == 400, query

    site.call("many", [{"text": f"sheep {number}"} for number in range(45)])
    page = search(site, "sheep")
    assert page["next"] == page["events"][-1]["cursor"] and found(site, "sheep", before=page["next"])[0] == "sheep 24"
    texts = [event["text"] for event in frank("search", "sheep", "-n", "50")["events"]]
    assert texts == [f"sheep {number}" for number in reversed(range(45))]
    cut = frank.run("search", "sheep", "-n", "2")
    assert "[many] frank: sheep 43" in cut.stdout and len(cut.stdout.splitlines()) == 2
    assert "sheep 42" in frank.sees("search", "sheep", "-n", "1", "--before", cut.stderr.split()[-1])


def test_nothing_that_one_may_not_read_shows(gateway, people):
    site = gateway(rules=RULES).start()
    frank, alice, bob = people(site, "frank", "alice", "bob")
    for channel in ["plans", "opened"]:
        frank("channel", "create", channel, "--secure")
    for channel in ["staff/lobby", "help", "staff", "plans/below", "opened", "hidden/room"]:
        site.publish(channel, f"needle {channel}")
    frank("publish", "help", "needle personal", "--to", "alice")
    frank("channel", "set", "opened", "--open")
    application = alice.subscribe("plans")
    # So many that the index is asked again, with the reader's channels as a condition.
    for _ in range(6):
        assert site.call("staff/busy", [{"text": "needle"}] * 1000).status == 201

    def seen(person, **query):
        answer = search(site, "needle", person.token, **query)
        assert list(answer) == ["events"]
        return [event["text"].removeprefix("needle ") for event in answer["events"]]

    assert search(site, "needle", None) == {"events": []}
    assert seen(bob) == ["help", "staff/lobby"] and seen(alice) == ["personal", "help", "staff/lobby"]
    assert seen(bob, channel="hidden") == ["hidden/room"] and seen(bob, channel="plans") == []
    assert seen(frank, channel="help") == ["personal", "help"]
    assert found(site, "plans") == ["needle plans/below"], "neither a notice nor the audit river is searched"
    frank("subscription", "approve", application["id"])
    bob.subscribe("hidden")
    assert "plans/below" in seen(alice) and "hidden/room" in seen(bob) and "plans/below" not in seen(bob)


@pytest.mark.parametrize("in_cluster", [False, True], ids=["alone", "cluster"])
def test_changes_and_endings_reach_the_index_and_its_files(gateway, nats, people, tmp_path, in_cluster):
    tables = map(nats(size=1).table, "ab") if in_cluster else [""]
    sites = [gateway(table, rules=RULES).start() for table in tables]
    site = sites[0]
    frank, alice = people(site, "frank", "alice")
    frank("channel", "create", "plans", "--secure")
    first = site.publish("help", "kept draft")
    site.publish("help", "kept final", replaces=first["id"])
    for each in sites:
        [event] = search(each, "kept")["events"]
        assert (event["id"], event["text"], found(each, "draft")) == (first["id"], "kept final", [])
    lasting = terms_in(site, tmp_path / "copy")

    secret = site.publish("help", "ending secret")
    site.publish("help", "ending password", replaces=secret["id"])
    site.publish("plans", "ending merger")
    alice("publish", "help", "ending farewell")
    site.publish("brief", "ending retention")
    site.publish("help", "ending expiry", ttl=3)
    assert all(len(found(each, "ending")) >= 3 for each in sites)
    ending = terms_in(site, tmp_path / "copy") - lasting
    assert len(ending) >= 6 and not any(is_rid_of(each, ending) for each in sites)

    frank("delete", secret["id"])
    frank("channel", "delete", "plans")
    assert frank.ask("POST", "principals/alice/erase", {}).status == 200
    for each in sites:
        assert found(each, "password") == found(each, "merger") == found(each, "farewell") == []
        eventually(lambda: is_rid_of(each, ending), "the index's files to be rid of the words")
        assert found(each, "ending") == [] and found(each, "kept") == ["kept final"]
        assert "search index" not in each.log_file.read_text()


def test_an_index_that_is_lost_damaged_or_of_another_log_is_rebuilt(gateway, nats, tmp_path):
    site, backup = gateway().start(), tmp_path / "backup.db"
    index = site.folder / "data/search.db"
    site.publish("help", "word one")
    assert found(site, "word") == ["word one"] and index.stat().st_mode & 0o077 == 0

    def overwrite(start):
        index.write_bytes(index.read_bytes()[:start].ljust(index.stat().st_size, b"?"))

    for damage in [index.unlink, lambda: overwrite(0), lambda: overwrite(3 * 4096)]:
        site.stop()
        damage()
        assert found(site.start(), "word") == ["word one"]

    assert site.command("backup", backup).returncode == 0
    known = terms_in(site, tmp_path / "copy")
    site.publish("help", "word undone")
    assert len(found(site, "word")) == 2
    undone = terms_in(site, tmp_path / "copy") - known
    site.stop()
    assert site.command("restore", backup, "--force").returncode == 0
    site.start().publish("help", "word two")
    assert found(site, "word") == ["word two", "word one"] and undone and is_rid_of(site, undone)

    site.stop()
    site.configure(nats(size=1).table("a"))
    assert site.command("store", "copy", "--to", "nats").returncode == 0
    shutil.rmtree(site.folder / "data")
    (site.folder / "data").write_text("This is no folder.")
    assert found(site.start(), "word") == ["word two", "word one"]
    assert "cannot keep the search index" in site.log_file.read_text()


@pytest.mark.peers(xmpp=["prosody"])
def test_the_bot_searches_for_the_one_who_asks(hosting, clients):
    site = hosting(rules=RULES)
    [alice] = clients("alice")
    site.publish("staff", "toner for the staff")
    site.call("help", [{"text": f"It's toner\nnumber {number}"} for number in range(12)])
    bot = alice.chat()
    assert len(found(site, "toner")) == 13
    *lines, advice = bot.ask("search TONER it's").splitlines()
    assert len(lines) == 10 and lines[0].endswith("[help] frank: It's toner number 11")
    assert len(bot.ask(f"search toner {advice.split()[-1]}").splitlines()) == 2
    assert bot.ask("search staff") == bot.ask("search toner channel=#staff") == "No message is found."
    assert "2026-03-01" in bot.ask("search toner since=monday")
    alice.message(service.DOMAIN, "search toner", kind="groupchat")
    assert "toner" not in bot.ask("search absent")


def test_the_tree_finds_titles_and_new_channels_and_marks_a_secure_channels_child(gateway, people):
    site = gateway(rules=RULES).start()
    frank, bob = people(site, "frank", "bob")
    frank("channel", "create", "plans", "--secure")
    owner, other = (Visitor(site.api).sign_in(person.token) for person in (frank, bob))

    def listed(visitor, words):
        return sum(visitor.follow("/?" + urlencode({"q": words}), "More channels", r'<a [^>]* title="([^"]*)"'), [])

    assert listed(other, "front DESK") == ["staff/lobby"] and listed(owner, "room") == []
    for channel in ["plans/room", "hidden/room", "staff/room", "new/room"]:
        site.publish(channel, "Hello")
    assert listed(other, "Room") == ["new", "new/room"]
    assert listed(owner, "s/room") == ["plans", "plans/room"]
    assert owner.ask("/?q=plans").body.decode().count("<bdi>secure<") == 2


@pytest.mark.heavy
def test_the_console_searches_from_every_page_and_marks_the_words(gateway, people, browse):
    site = gateway(rules=RULES).start()
    site.call("help/printers", [{"text": f"Toner number {number} is low"} for number in range(22)])
    attach(site, "help", ("toner invoice.pdf", "application/pdf", b"%PDF"), text="Please pay this")
    long = "Nothing to see. " * 200 + "The <b>TÖNER</b> is in 二楼. " + "Nothing to see. " * 200
    newest = site.publish("help", long, subject="Where is the toner?")
    alice = browse(site, *people(site, "alice"))
    for width, scheme in [(1280, "light"), (390, "dark")]:
        alice.view(width, scheme)
        assert alice.open("/subscriptions").faults() == []
        if folder := os.environ.get("SCREENSHOTS"):
            alice.photograph(f"{folder}/banner-{width}-{scheme}.png")
        alice.driver.find_element("css selector", "header [name=q]").send_keys("toner", Keys.ENTER)
        assert alice.sees("The <b>TÖNER</b> is").all("mark")[:3] == ["toner", "TÖNER", "toner"]
        assert alice.press("Filters").faults() == [] and len(alice.text(".excerpt")) < 400
        if folder:
            alice.photograph(f"{folder}/search-{width}-{scheme}.png")
    assert len(alice.press("Older matches").sees("number 0").all(".excerpt")) == 4
    alice.press("Filters").fill("Sender", "bob").press("Search").sees("No message that you may read")
    alice.press("Search without the filters").press("Where is the toner?").sees("Nothing to see")
    assert alice.driver.current_url.endswith(f"/events/{newest['id']}")
    alice.open("/search?q=toner&since=monday").sees("write a day such as")
    typed = alice.run("return [...document.querySelectorAll('main input')].map((it) => it.value)")
    assert typed == ["toner", "", "", "monday", ""]
    assert alice.faults() == alice.complaints() == []


def test_search_gathers_no_channels_that_may_only_be_read_one_by_one(gateway, people):
    site = gateway(rules=RULES + '[channel.status]\nsubscribe_tree = ["frank"]').start()
    alice, bob = people(site, "alice", "bob")
    for channel in "status/bob", "status/carol":
        site.call(channel, dict(text=f"away from {channel}"), bob.token)
    assert len(found(site, "away", sender="Bob@example.org")) == 2
    assert found(site, "away", alice.token) == found(site, "away", alice.token, channel="status") == []
    assert found(site, "away", alice.token, channel="status/bob") == ["away from status/bob"]
    alice.subscribe("status/carol", "--exact")
    assert found(site, "away", alice.token) == ["away from status/carol"]
