"""The addresses, links and digests of mail, as 0.1 left them."""

import re
from pathlib import Path

import pytest

from harness import eventually
from harness.files import fetch
from harness.gateway import OPEN_RULES, http, link
from harness.mail import DOMAIN, connect, letter, links_in, reply, text_of
from harness.upgrade import assert_still_shown, retire, shown, upgrade
from harness.visitor import Visitor

HELP = f"help@{DOMAIN}"
RULES = OPEN_RULES + '[channel.vault]\nsecure = true\nowners = ["frank"]\n[channel.open]\npublish = ["anyone"]\n'
NO_SUCH_USER = (
    "From: MAILER-DAEMON@mx.example\nContent-Type: multipart/report; report-type=delivery-status; boundary=b\n\n"
    "--b\nContent-Type: message/delivery-status\n\n"
    "Reporting-MTA: dns; mx.example\n\nAction: failed\nStatus: 5.1.1\n--b--\n"
)


@pytest.fixture
def start(released, postfix):
    def start(*tables, **keys):
        site = released(postfix.adapter(**keys), *tables, rules=RULES, identity={"mail_domain": "example.org"})
        return site.wait_up()

    return start


def channels_of(person):
    return [held["channel"] for held in person("subscription", "list")["subscriptions"]]


def test_posting_addresses_hold_and_one_that_was_revoked_stays_so(start, people):
    site = start()
    [alice] = people(site, "alice")
    kept, revoked = (alice("posting-address", "issue", "help") for _ in range(2))
    alice("posting-address", "revoke", revoked["id"])
    addresses = shown(alice, "mail/addresses")

    upgrade(site)
    assert_still_shown(alice, addresses)
    with connect(site) as device:
        device.send_message(letter("nas@elsewhere.example", kept["address"], "Disk full"))
        device.mail("nas@elsewhere.example")
        assert device.rcpt(revoked["address"])[0] == 550
    assert [(it["text"], it["sender"]["principal"]) for it in site.events("help")] == [("Disk full", "alice")]


def test_a_mail_that_it_took_is_not_taken_again(start, postfix, people):
    """A stranger's mail is known by its text too, so one in HTML that 0.1 rendered otherwise would count as new."""
    site = start(link("pager", "mail", ["open"], "mailto:pager@elsewhere.example"))
    [alice] = people(site, "alice")
    [of_link] = people(site, "frank")[0]("posting-address", "list")["addresses"]
    ways = [
        ("bob@example.org", f"open@{DOMAIN}"),
        ("zoe@elsewhere.example", f"open@{DOMAIN}"),
        ("nas@elsewhere.example", alice("posting-address", "issue", "open")["address"]),
        ("oncall@elsewhere.example", of_link["address"]),
    ]
    mails = [letter(sender, to, subject="Grüße") for sender, to in ways]
    for mail in mails:
        mail.set_content(f"From {mail['From']}: Grüße aus Köln")
        mail.add_attachment(b"\0\1", maintype="application", subtype="pdf", filename="a.pdf")

    def send():
        for mail in mails:
            postfix.send(mail, signed=mail["From"] == "bob@example.org")
        eventually(lambda: sum(site.metrics("windrose_events_total", adapter="mail")) == len(mails), "each mail")
        return site.channel("open").received()

    taken = send()
    upgrade(site)
    assert send() == taken and len(taken) == len(mails)
    files = [file for event in site.events("open") for file in event["attachments"]]
    assert [(it["name"], it["type"], it["size"]) for it in files] == [("a.pdf", "application/pdf", 2)] * len(mails)
    assert {fetch(site, file["url"]).body for file in files} == {b"\0\1"}


def test_the_links_and_reply_addresses_that_it_mailed_still_work(start, postfix, people):
    site = start()
    alice, bob, carol = people(site, "alice", "bob", "carol")
    for name in ("alice", "bob"):
        postfix.send(letter(f"{name}@example.org", f"help-subscribe@{DOMAIN}"))
    hers, his = (postfix.mailbox(name).expect("Confirm your subscription") for name in ("alice", "bob"))
    carol.subscribe("vault")
    approve, _ = links_in(postfix.mailbox("frank").expect("carol asks"))
    visitor = Visitor(site.api)
    visitor.ask("/sign-in/link", {"scheme": "mailto", "address": "dave"})
    [sign_in] = links_in(postfix.mailbox("dave").expect("Sign in"))

    upgrade(site)
    assert [http(url, b"").status for url in (links_in(hers)[0], approve)] == [200, 200]
    postfix.send(reply(his, "bob@example.org", "yes"), signed=False)
    eventually(lambda: channels_of(alice) == channels_of(bob) == ["help"], "both to be subscribed")
    assert carol.reads("vault") == []
    assert (visitor.ask(sign_in, {}).status, visitor.name()) == (303, "dave")


def test_a_mail_that_it_sent_can_be_answered_and_left_by_and_does_not_come_back(start, postfix, people):
    site = start(link("pager", "mail", ["help"], "mailto:pager@elsewhere.example"))
    alice, bob = people(site, "alice", "bob")
    alice.subscribe("help", "--endpoint", "mailto:alice@example.org")
    bob.subscribe("help", "--endpoint", "mailto:bob@example.org")
    postfix.send(letter("carol@example.org", f"help+printers@{DOMAIN}", "No toner", "Printer"))
    hers, his, paged = (postfix.mailbox(it).expect("Printer") for it in ("alice", "bob", "pager@elsewhere.example"))

    upgrade(site)
    for count, kept in enumerate(["X-Windrose-Trail", "Message-ID"], 1):
        postfix.send(letter("bob@example.org", HELP, "again", **{kept: his[kept]}))
        site.wait_metric("windrose_events_total", count, adapter="mail", outcome="echo")
    postfix.send(reply(hers, "alice@example.org", "Cyan"))
    site.channel("help").wait_for(2)
    postfix.send(reply(paged, "oncall@elsewhere.example", "On it"), signed=False)
    assert site.channel("help").wait_for(3) == ["No toner", "Cyan", "On it"]
    assert len({(event["channel"], event["thread"]) for event in site.events("help")}) == 1

    (url, _), (_, address) = (re.findall("<(?:mailto:)?(.*?)>", got["List-Unsubscribe"]) for got in (hers, his))
    assert http(url, b"List-Unsubscribe=One-Click").status == 200
    postfix.send(letter("bob@example.org", address), signed=False)
    eventually(lambda: channels_of(alice) == channels_of(bob) == [], "both to have left")


def test_a_backlog_and_a_digest_arrive_once(start, postfix, people):
    site, texts = start(), [f"line {number}" for number in range(40)]
    (alice, bob), hers, his = people(site, "alice", "bob"), postfix.mailbox("alice"), postfix.mailbox("bob")
    alice.subscribe("help", "--endpoint", hers.endpoint)
    bob.subscribe("help", "--endpoint", his.endpoint + "?digest=2s")
    site.publish("help", "delivered")
    hers.wait_for(1), his.wait_for(1)
    site.wait_delivered(2, "mail")
    postfix.stop()
    site.call("help", [{"text": text} for text in texts])
    site.wait_down("mail")
    retire(site)
    postfix.start()

    site.start().publish("help", "end")
    assert hers.until("end") == ["delivered", *texts]
    his.until("end")
    assert re.findall(r"frank:\n  (.*)", "\n".join(his.received())) == ["delivered", *texts, "end"]


def test_a_bounce_counts_with_those_that_it_counted(start, postfix, people):
    site = start(bounce_days=2)
    [alice], mailbox = people(site, "alice"), postfix.mailbox("alice")
    id = alice.subscribe("help", "--endpoint", mailbox.endpoint)["id"]
    site.publish("help", "news")
    return_path = mailbox.expect("news")["Return-Path"].strip("<>")

    def state_after_a_bounce():
        with connect(site) as server:
            server.sendmail("", return_path, NO_SUCH_USER)
        return alice("subscription", "show", id)["state"]

    assert state_after_a_bounce() == "active"
    [library] = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
    retire(site).start(LD_PRELOAD=str(library), FAKETIME="+1d", FAKETIME_DONT_FAKE_MONOTONIC="1")
    assert state_after_a_bounce() == "paused"


def test_proved_addresses_and_a_code_that_is_under_way_hold(start, postfix, people):
    site = start()
    [alice], proved, asked = people(site, "alice"), *map(
        postfix.mailbox, ["a@elsewhere.example", "b@elsewhere.example"]
    )

    def code_for(mailbox):
        alice("address", "add", mailbox.endpoint)
        return re.search(r"\b[0-9a-f]{16}\b", text_of(mailbox.expect("alice says")))[0]

    alice("address", "confirm", proved.endpoint, code_for(proved))
    code, addresses = code_for(asked), shown(alice, "addresses")

    upgrade(site)
    assert_still_shown(alice, addresses)
    alice("address", "confirm", asked.endpoint, code)
    assert [alice.subscribe("help", "--endpoint", it.endpoint)["state"] for it in (proved, asked)] == ["active"] * 2


def test_a_default_subscription_that_was_given_up_does_not_come_back(start, postfix, people):
    site = start('[default_subscription.ops]\nchannel = "ops"\n[default_subscription.news]\nchannel = "news"')
    [alice], mailbox = people(site, "alice"), postfix.mailbox("alice")
    alice.subscribe("help", "--endpoint", mailbox.endpoint)
    [default] = alice("subscription", "list", "ops")["subscriptions"]
    alice("subscription", "remove", default["id"])

    upgrade(site)
    alice.subscribe("other", "--endpoint", mailbox.endpoint)
    site.publish("ops", "she opted out")
    site.publish("news", "end")
    assert mailbox.until("end") == []
