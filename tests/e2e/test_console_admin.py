"""The console for owners and administrators, on a desktop and on a phone.

With SCREENSHOTS set to a folder, the tests also save a picture of each page that they check.
"""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import eventually, ldap, service
from harness.gateway import TOKEN, http, link
from harness.mail import links_in, text_of
from harness.visitor import Visitor
from harness.webhook import ALLOW_LOOPBACK
from harness.websub import reachable

DESKTOP, PHONE = 1280, 390
SLACK_HOOK = """
    [hook.builds]
    channel = "dev"
    principal = "frank"
    format = "slack"
    secret = "0123456789abcdef0123456789abcdef"
"""

on_both = pytest.mark.parametrize("width", [DESKTOP, PHONE])


@pytest.fixture
def screen(browse, width):
    """Gives the test's one browser, at its width and signed in anew."""
    browser = browse(None)

    def start(site, person=None):
        browser.gateway = site
        browser.driver.execute_cdp_cmd("Network.clearBrowserCookies", {})
        with_script(browser, True)
        browser.view(width, "light" if width == DESKTOP else "dark")
        return browser.sign_in(person.token) if person else browser

    yield start
    assert browser.open("/sign-in").complaints() == []


@pytest.fixture
def inspect(width):
    def check(browser, title):
        assert browser.faults() == [], title
        if "SCREENSHOTS" in os.environ:
            for scheme in ["dark", "light"] if width == DESKTOP else ["light", "dark"]:
                browser.view(width, scheme)
                browser.photograph(Path(os.environ["SCREENSHOTS"]) / f"{title}-{width}-{scheme}.png")
                browser.view(width, scheme)

    return check


def agree(browser, words, near=None):
    """Presses a button, accepts its dialog, and returns what that asked."""
    dialog = browser.press(words, near).driver.switch_to.alert
    question = dialog.text
    dialog.accept()
    return question


def rights(browser):
    return [" ".join(row.split()) for row in browser.all(".rights tbody tr")]


def with_script(browser, is_on):
    browser.driver.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": not is_on})


@pytest.mark.heavy
@on_both
def test_an_owner_is_shown_what_will_hold_and_asked_before_a_mistake(gateway, people, screen, inspect, width):
    site = gateway(rules=service.RULES).start()
    frank, alice, bob, carol = people(site, "frank", "alice", "bob", "carol")
    page = screen(site, alice)
    # The phone does all of this without the script.
    with_script(page, width == DESKTOP)
    page.open("/new").fill("Name", "club").fill("Who may read or apply", "!bob").press("Create").sees("admits nobody")
    assert rights(page)[:3] == ["alice (you) yes yes yes", "bob no yes no", "Others at this site no yes no"]
    assert alice.channels() == ["/"]
    page.press("Shut out only those named").sees("you own it")
    assert carol.reads("club") == [] and "`subscribe`" in bob.is_refused("tail", "club", "--no-follow")

    page.open("/manage/club").fill("Keep messages for", "30d").press("Save").sees("kept for only 7 days", ".question")
    page.press("Save anyway").sees("Saved").sees("kept for only 7 days")
    assert "kept for only 7days" in alice.sees("channel", "show", "club")

    page.fill("Owners", "alice, carol").fill("Who may post", "anyone, !carol").press("Show what would hold")
    assert "carol yes no yes" in rights(page.sees("Nothing is saved yet"))
    page.press("Save").sees("Saved")
    assert "`publish`" in carol.is_refused("publish", "club", "in spite of it")
    page.fill("Who may post", "anyone, !alice").press("Save").sees("You could not post to club")
    page.open("/manage/club").fill("Owners", "authenticated").press("Save").sees("Everybody at this site would own")

    page.open("/manage/club").fill("Owners", "alcie").press("Save").sees("could not undo").sees("nobody called alcie")
    with_script(page, True)
    inspect(page, "question")
    assert alice("channel", "show", "club")["owner"]
    page.press("Save anyway").sees("You are not an owner")

    page.sign_in(frank.token).open("/admin/orphans").sees("does not know: alcie")
    inspect(page, "orphans")
    page.fill("New owner", "bob").press("Make owner").sees("an owner now").sees("Every created channel")
    assert bob("channel", "show", "club")["rules"]["owners"] == ["bob", "alcie"]
    admin = Visitor(site.api).sign_in(TOKEN)
    assert admin.ask("/admin/orphans", {"channel": "club", "owner": "frank"}).status == 409


@pytest.mark.heavy
@on_both
def test_decisions_come_by_mail_and_hooks_and_grants_are_managed(with_mail, postfix, people, screen, inspect):
    site = with_mail(rules=service.RULES)
    alice, bob, carol, dave = people(site, "alice", "bob", "carol", "dave")
    alice("channel", "create", "staff", "--secure")
    for applicant in (bob, carol, dave):
        applicant.subscribe("staff")
    page = screen(site).open("/sign-in").fill("Your address", "alice").press("Send me a link").sees("on its way")
    page.open(links_in(postfix.mailbox("alice").expect("Sign in to Windrose"))[0]).press("Sign in as alice")
    page.sees("alice", ".who").open("/requests")
    inspect(page, "requests")
    page.fill("Reason", "Staff only", near="dave").press("Deny", near="dave").sees("Denied")
    assert text_of(postfix.mailbox("dave").expect("alice denied")).endswith("Staff only")
    for name in ("bob", "carol"):
        page.open("/requests").press("Approve", near=name).sees("Approved")
        postfix.mailbox(name).expect("alice approved your subscription to staff")

    alice("channel", "set", "staff", "--owners", "alice,carol")
    inspect(page.open("/manage/staff"), "manage")
    assert re.search("staff.*carol.*as an owner", agree(page, "Revoke", near="carol"))
    assert "Revoked" not in page.sees("they still read this channel").text() and carol.reads("staff") == []
    assert re.search("staff.*bob", agree(page, "Revoke", near="bob"))
    page.sees("Revoked")
    assert re.search("carol.*staff", agree(page, "Remove", near="carol"))
    page.sees("Removed")

    page.press("Hooks").fill("What is it for", "Builds").fill("The tool", "Slack's format").press("Make a hook")
    url, secret = (page.sees("only this once").text(f"#hook-{it} code") for it in ("secret-url", "secret"))
    inspect(page, "new-hook")
    page.driver.refresh()
    assert len(alice("hook", "list")["hooks"]) == 1
    # The hook outlasts the session in which it was made.
    page.open("/account").press("Sign out").sees("signed out")
    assert http(url, b'{"text": "green"}').status == 200 and alice.reads("staff") == ["green"]
    assert Visitor(site.api).sign_in(bob.token).ask("/manage-hooks/staff").status == 403
    assert secret not in page.sign_in(carol.token).open("/manage-hooks/staff").sees("Builds").driver.page_source
    inspect(page, "hooks")
    assert re.search("Builds.*staff.*alice", agree(page, "Revoke"))
    page.sees("No hook has been made")
    assert http(url, b'{"text": "late"}').status == 404


@pytest.mark.heavy
@on_both
def test_an_administrator_sees_what_fails_until_it_is_mended(gateway, hook, people, screen, inspect):
    receiver, chat = hook(), hook()
    links = link("chat", "api", ["dev"], chat.url, format="slack", template="{{ 10 // (text | length - 3) }}")
    site = gateway(links, SLACK_HOOK, http=ALLOW_LOOPBACK).start()
    frank, alice = people(site, "frank", "alice")
    alice.subscribe("help", "--endpoint", receiver.url)
    eventually(lambda: alice("subscription", "list")["subscriptions"][0]["state"] == "active", "consent")
    page = screen(site, frank).open("/admin").sees("Nothing needs attention").sees("As of")

    def comes_to_show(path, words):
        eventually(lambda: words in page.open(path).text(), page.text)
        assert "secret-path" not in page.driver.page_source
        return page

    receiver.statuses += [400, 400] + [503] * 1000
    chat.statuses.append(400)
    for text in ("first", "second", "third"):
        site.publish("help", text)
    site.publish("dev", "bad")
    site.wait_metric("windrose_dead_letters", 3)
    assert http(f"{site.api}/hooks/builds/wrong", b"{}").status == 401
    comes_to_show("/admin", "503")
    for words in ["for alice", "Dead letters: 3", "template of the link chat fails", "builds on dev refused"]:
        assert words in page.text("#attention")
    assert page.all(".notice.good") == []
    inspect(page, "overview")

    page.press("Destinations").sees("1 event waits").sees("2 dead letters")
    inspect(page, "destinations")
    # The page renews its buttons five seconds after it is opened.
    page.open("/admin/destinations").press("Pause", near="alice").sees("Paused").sees("paused", "#destinations")
    inspect(comes_to_show("/admin/dead", "1 dead letter"), "dead")
    inspect(page.press("2 dead letters").sees("the oldest first"), "letters")
    assert len(page.all("section li")) == 2 and "secret-path" not in page.driver.page_source
    receiver.statuses.clear()
    page.open("/admin/destinations").press("Resume").sees("Resumed")
    page.press("Replay", near="alice").sees("being sent again")
    assert sorted(post.json()["text"] for post in receiver.wait_for(3)) == ["first", "second", "third"]
    comes_to_show("/admin", "Dead letters: 1").open("/admin/dead")
    assert "chat" in agree(page, "Purge", near="chat")
    page.sees("No delivery has been given up")

    assert http(f"{site.api}/hooks/builds/{'0123456789abcdef' * 2}", b'{"text": "good"}').status == 200
    assert comes_to_show("/admin", "Nothing needs attention").sees("Last error").all(".trouble, .bad") == []
    inspect(page, "mended")


@pytest.mark.heavy
@on_both
def test_an_administrator_looks_after_people_and_finds_old_entries(gateway, people, screen, inspect, tmp_path):
    site = gateway(rules=service.RULES).start()
    frank, alice, bob = people(site, "frank", "alice", "bob")
    bob("channel", "create", "diary", "--secure")
    bob("channel", "create", "joint", "--owners", "alice")
    bob("publish", "diary", "dear diary")
    bob.subscribe("joint")
    alice.is_refused("tail", "diary", "--no-follow")
    # These are more than a page of history looks back through.
    for _ in range(9):
        assert site.call("busy", [{"text": "noise"}] * 1000).status == 201
    page = screen(site, frank).open("/admin/audit").fill("Only refusals", True).press("Show").sees("refused", "tbody")
    assert page.all("tbody td:nth-child(2) a") == ["alice"]
    page.open("/admin/audit?channel=diary").sees("publish", "tbody")
    assert page.all("tbody td:nth-child(2) a") == ["alice", "bob", "bob"]
    inspect(page, "audit")
    page.fill("Person", "carol").press("Show").sees("No entry matches")

    inspect(page.press("People").sees("alice"), "people")
    page.press("bob").sees("joint")
    inspect(page, "person")
    assert set(page.press("Audit entries").sees("publish", "tbody").all("tbody td:nth-child(2) a")) == {"bob", "frank"}
    assert "bob" in agree(page.open("/admin/people/bob"), "Disable")
    page.sees("by an administrator")
    assert bob.ask("GET", "channels").status == 401
    page.press("Enable").sees("Enabled")
    assert bob.reads("diary") == ["dear diary"]

    page.driver.execute_cdp_cmd("Browser.setDownloadBehavior", dict(behavior="allow", downloadPath=str(tmp_path)))
    page.press("Export")
    eventually((tmp_path / "bob.json").exists, "the export")
    assert [it["text"] for it in json.loads((tmp_path / "bob.json").read_text())["events"]] == ["dear diary"]

    assert page.press("Erase").sees("would have no owner").all("#orphaned li") == ["diary"]
    inspect(page, "erase")
    page.fill("Type bob", "alice").press("Erase bob").sees("Nothing was erased")
    page.fill("Type bob", "bob").press("Erase bob").sees("Erased")
    page.open("/admin/orphans").sees("It has no owner").fill("New owner", "bob").press("Make owner").sees("cannot own")
    page.fill("New owner", "alcie").press("Make owner").sees("knows nobody called alcie")
    page.fill("New owner", "alice").press("Make owner").sees("an owner now")
    assert alice.reads("diary") == []


@pytest.mark.heavy
@on_both
def test_a_new_token_shows_its_true_end_and_its_page_can_be_reloaded(gateway, people, screen, inspect):
    site = gateway().start()
    brief = people(site, "frank")[0]("token", "issue", "alice", "--ttl", "1h")
    page = screen(site)
    page.sign_in(brief["token"]).open("/account").fill("What is the new", "cron").press("Make a token").sees("once")
    assert page.run("return document.querySelector('main time').dateTime")[:19] == brief["expires"][:19]
    inspect(page, "token")
    page.driver.refresh()
    page.sees("shown only").open("/account/tokens").sees("Tokens and sessions")
    inspect(page, "account")
    tokens = site.ask(TOKEN, "GET", "tokens").json()["tokens"]
    assert [it["expires"] for it in tokens if it.get("label") == "cron"] == [brief["expires"]]
    assert re.search("cron.*alice", agree(page, "Revoke", near="cron"))


def test_a_form_that_is_sent_twice_does_its_work_once(gateway, people):
    site = gateway(rules=service.RULES).start()
    [person] = people(site, "alice")
    alice = Visitor(site.api).sign_in(person.token)

    def twice(path, form):
        with ThreadPoolExecutor() as pool:
            return list(pool.map(lambda _: alice.ask(path, form), range(2)))

    def secrets_from(path, form):
        return {re.search(rb"wr_\w+", answer.body)[0].decode() for answer in twice(path, form)}

    form = {"days": 1, "once": "a", "label": "cron"}
    [secret] = secrets_from("/account/tokens", form)
    [made] = [it for it in person("token", "list")["tokens"] if it.get("label") == "cron"]
    assert site.call("help", b"hi", token=secret).status == 201
    person("token", "revoke", made["id"])
    assert secret not in secrets_from("/account/tokens", form) and site.call("help", token=secret).status == 401

    assert [answer.status for answer in twice("/new", {"channel": "dev"})] == [303, 303]
    change = {"version": person("channel", "show", "dev")["version"], "owners": "alice", "title": "Builds"}
    assert [answer.status for answer in twice("/manage/dev", change)] == [303, 303]
    [secret] = secrets_from("/manage-hooks/dev", {"format": "slack", "once": "a"})
    [hook] = person("hook", "list")["hooks"]
    people(site, "frank")[0]("token", "revoke", person.token_id)
    assert http(f"{site.api}/hooks/{hook['name']}/{secret}", b'{"text": "late"}').status == 403


def test_the_overview_tells_of_the_directory(gateway, slapd):
    directory = slapd(ldap.person("alice"))
    site = gateway(directory.table()).start()
    frank = Visitor(site.api).sign_in(TOKEN)
    eventually(lambda: b"Nothing needs attention" in frank.ask("/admin").body, "the first copy")
    directory.stop()
    assert frank.ask("/admin/directory/refresh", {}).status == 303
    assert b"The directory is not up to date" in frank.ask("/admin").body


def test_the_command_says_when_a_revocation_shuts_nobody_out(gateway, people):
    alice, bob = people(gateway(rules=service.RULES).start(), "alice", "bob")
    alice("channel", "create", "staff", "--secure")
    alice("subscription", "approve", bob.subscribe("staff")["id"])
    assert "admits nobody" in alice.sees("channel", "set", "staff", "--owners", "alice,bob", "--publish", "!carol")
    assert "still reads staff as an owner" in alice.sees("channel", "revoke", "staff", "bob")


def test_nobody_signs_in_under_the_gateways_name(gateway, postfix, people):
    proxy = {"trusted_proxies": ["127.0.0.2/32"], "user_header": "X-Remote-User"}
    site = gateway(postfix.adapter(), http=reachable() | proxy, identity={"mail_domain": "example.org"}).start()
    visitor = Visitor(site.api)
    for person in people(site, "windrose", "ｗindrose"):
        assert visitor.ask("/sign-in", {"token": person.token}).status == 403
    for name in ("windrose", "windrose@example.org"):
        assert Visitor(site.api, "127.0.0.2", **{"X-Remote-User": name}).ask("/").status == 403
    for name in ("windrose", "alice"):
        assert visitor.ask("/sign-in/link", {"scheme": "mailto", "address": name}).status == 303
    postfix.mailbox("alice").expect("Sign in")
    assert postfix.mailbox("windrose").received() == [] and visitor.name() is None


def test_the_pages_under_admin_are_only_for_administrators(gateway, people):
    site = gateway().start()
    stranger, alice = Visitor(site.api), Visitor(site.api).sign_in(people(site, "alice")[0].token)
    for path in ["destinations", "dead?to=1", "people", "people/alice", "people/bob/erase", "orphans"]:
        assert (stranger.ask(f"/admin/{path}").status, alice.ask(f"/admin/{path}").status) == (401, 403), path
    form = {"to": "1", "confirmation": "bob", "channel": "a", "owner": "alice", "removals": 1}
    paths = [f"people/bob/{it}" for it in ("disable", "enable", "export", "erase")]
    for path in paths + ["destinations/pause", "dead/replay", "dead/purge", "orphans", "directory/approve"]:
        assert alice.ask(f"/admin/{path}", form).status == 403, path
    assert alice.ask("/account/export", {}).json()["principal"]["name"] == "alice"


def test_a_destinations_page_only_counts_the_letters_that_its_reader_may_not_read(gateway, hook, people):
    site = gateway(rules=service.RULES + '[channel.hr]\nsecure = true\nowners = ["alice"]', http=ALLOW_LOOPBACK).start()
    [alice], receiver = people(site, "alice"), hook()
    receiver.statuses.extend([400, 400])
    for channel in "hr", "help":
        alice.subscribe(channel, "--endpoint", receiver.url)
    eventually(lambda: {it["state"] for it in alice("subscription", "list")["subscriptions"]} == {"active"}, "consent")
    private, public = (site.publish(channel, "news")["id"] for channel in ("hr", "help"))
    site.wait_metric("windrose_dead_letters", 2)
    frank = Visitor(site.api).sign_in(TOKEN)
    [path] = re.findall(r'href="([^"]*)">2 dead letters', frank.ask("/admin/dead").body.decode())
    page = frank.ask(path).body.decode()
    assert public in page and private not in page and "for alice” for good" in page
