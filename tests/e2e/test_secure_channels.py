"""A secure channel does not open by accident."""

import json

import pytest

from harness import eventually, service
from harness.gateway import http
from harness.mail import DOMAIN, letter

PLANS = "team/plans"


@pytest.fixture
def site(with_mail):
    return with_mail(rules=service.RULES)


@pytest.fixture
def cast(site, people):
    """alice and bob own the channel, carol is a member, and dave has applied."""
    alice, bob, carol, dave = people(site, "alice", "bob", "carol", "dave")
    alice("channel", "create", PLANS, "--secure", "--owners", "bob")
    alice("subscription", "approve", carol.subscribe(PLANS)["id"])
    dave.application = dave.subscribe(PLANS)["id"]
    return alice, bob, carol, dave


def conditionally(person, method, path, version, body=None):
    headers = {"Authorization": f"Bearer {person.token}", "If-Match": version}
    return http(f"{person.gateway.api}/api/v1/{path}", body and json.dumps(body).encode(), headers, method)


def test_a_deleted_name_refuses_posts_until_an_owner_creates_it_again(site, cast, postfix, people):
    alice, bob, carol, dave = cast
    alice("channel", "delete", PLANS)
    site.kill()
    site.start()
    for channel in (PLANS, f"{PLANS}/below"):
        refusal = site.call(channel, b"still secure?", carol.token)
        assert refusal.status == 403 and "deleted" in refusal.json()["detail"]
    postfix.send(letter("carol@example.org", f"team+plans@{DOMAIN}", "by mail"))
    postfix.mailbox("carol").expect("Undelivered")
    assert dave.reads("team") == []

    for taker in (PLANS, f"{PLANS}/below", "team"):
        carol.is_refused("channel", "create", taker)
    for entitled in (bob, *people(site, "frank")):
        entitled("channel", "create", PLANS, "--secure")
        assert site.call(PLANS, b"secure again", carol.token).status == 201
        entitled("channel", "delete", PLANS)


def test_an_owner_above_can_create_a_deleted_name_again(site, people):
    alice, bob = people(site, "alice", "bob")
    alice("channel", "create", "team")
    bob("channel", "create", PLANS, "--secure")
    bob("channel", "delete", PLANS)
    assert alice("channel", "create", PLANS)["owner"]


@pytest.mark.parametrize("change, verb", [(["delete", PLANS], "deleted"), (["set", PLANS, "--open"], "opened")])
def test_members_and_applicants_are_told_and_open_pages_change(site, cast, browse, change, verb):
    alice, bob, carol, dave = cast
    page = browse(site, carol).open(f"/channels/{PLANS}").sees("secure", "h1").sees("Live")
    alice("channel", *change)
    for person in (bob, carol, dave):
        eventually(lambda: f"alice {verb} {PLANS}" in person.notices(), person.notices)
    eventually(lambda: "plans" in page.text("h1") and "secure" not in page.text("h1"), "the page to change")


def test_a_form_from_before_the_channel_was_secure_is_a_conflict(site, people, browse):
    alice, bob = people(site, "alice", "bob")
    alice("channel", "create", PLANS, "--owners", "bob")
    stale = browse(site, bob).open(f"/manage/{PLANS}").fill("Title", "Plans")
    alice("channel", "set", PLANS, "--secure")
    stale.press("Save").sees("changed since you read them")
    assert alice("channel", "show", PLANS)["secure"]
    stale.open(f"/manage/{PLANS}").fill("Title", "Plans").press("Save").sees("Saved")
    assert [alice("channel", "show", PLANS)[key] for key in ("secure", "title")] == [True, "Plans"]


def test_an_old_requests_page_does_not_overturn_a_denial(site, cast, browse):
    alice, bob, _, dave = cast
    stale = browse(site, bob).without_script()
    stale.open("/requests").sees("dave asks")
    alice("subscription", "deny", dave.application)
    stale.press("Approve", near="dave").sees("decided already")
    assert dave("subscription", "show", dave.application)["state"] == "denied"


def test_the_api_refuses_a_change_to_what_has_changed(site, cast):
    alice, bob, _, dave = cast
    channel, application = f"channels/{PLANS}", f"subscriptions/{dave.application}"
    channel_tag, application_tag = (bob.ask("GET", path).headers["ETag"] for path in (channel, application))
    alice("channel", "set", PLANS, "--retain", "1d")
    alice("subscription", "deny", dave.application)
    assert conditionally(bob, "PUT", channel, channel_tag, {"title": "Open"}).status == 412
    assert conditionally(bob, "DELETE", channel, channel_tag).status == 412
    assert conditionally(bob, "POST", f"{application}/approve", application_tag).status == 412

    saved = conditionally(bob, "PUT", channel, bob.ask("GET", channel).headers["ETag"], {"secure": True})
    assert saved.status == 200 and saved.headers["ETag"] == bob.ask("GET", channel).headers["ETag"]


def test_creating_changing_and_deleting_are_audited(site, cast):
    alice, bob, *_ = cast
    bob("channel", "set", PLANS, "--open")
    alice("channel", "delete", PLANS)

    def changes():
        entries = [it for it in site.audit() if it["action"] in ("create", "configure", "delete")]
        return [(it["action"], it["principal"], it["channel"]) for it in entries]

    eventually(lambda: len(changes()) == 3, changes)
    assert changes() == [("create", "alice", PLANS), ("configure", "bob", PLANS), ("delete", "alice", PLANS)]


def test_nothing_that_a_user_does_reaches_the_audit_rivers_storage(gateway, people):
    site = gateway(rules=service.RULES).start()
    [frank] = people(site, "frank")
    for name in ("%01audit", "%01AUDIT", "%01audit/below"):
        assert frank.ask("POST", f"channels/{name}", {"retain": "1s"}).status == 403
        assert frank.ask("POST", f"events/{name}", {"text": "forged"}).status == 403
        assert frank.ask("GET", f"events/{name}").status == 403


def test_there_is_no_box_to_post_above_personal_messages(site, people, browse):
    [alice] = people(site, "alice")
    site.publish("help", "just for you", recipient="alice")
    page = browse(site, alice).open("/channels/help")
    assert page.all("main textarea") == [""]
    assert page.open("/channels/help?personal=yes").sees("just for you").all("main textarea") == []
