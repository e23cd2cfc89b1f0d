"""Joining and leaving by mail, and approvals."""

import re
import smtplib
from urllib.parse import quote

import pytest

from harness import eventually
from harness.gateway import OPEN_RULES, http
from harness.mail import DOMAIN, connect, letter, links_in, reply, text_of

RULES = OPEN_RULES + '[channel.vault]\nsecure = true\nowners = ["frank"]\n[channel.news]\nsubscribe = ["anyone"]\n'


@pytest.fixture
def site(with_mail):
    return with_mail(rules=RULES)


def write(postfix, mailbox, to, **headers):
    postfix.send(letter(mailbox.address, f"{to}@{DOMAIN}", **headers), signed=False)


def scan(url):
    """As a link scanner does. Gives the page."""
    assert http(url, method="HEAD").status == 200
    return http(url).body.decode()


def held(person):
    return [(it["channel"], it["endpoint"], it["state"]) for it in person("subscription", "list")["subscriptions"]]


def test_somebody_joins_changes_to_digests_and_leaves_all_by_mail(site, postfix, people):
    [alice], mailbox = people(site, "alice"), postfix.mailbox("alice")
    write(postfix, mailbox, "help-list-help")
    assert f"help-subscribe-daily@{DOMAIN}" in text_of(mailbox.expect("How to use help"))
    write(postfix, mailbox, "help-subscribe", Reply_To="mallory@example.org")
    request = mailbox.expect("Confirm your subscription to help")
    assert request["Auto-Submitted"] == "auto-replied"
    postfix.send(reply(request, mailbox.address, "I am away", Auto_Submitted="auto-replied"))
    site.wait_metric("windrose_events_total", 1, adapter="mail", outcome="loop")
    assert "Subscribe" in scan(links_in(request)[0]) and held(alice) == []

    postfix.send(reply(request, mailbox.address, "yes"), signed=False)
    mailbox.expect("alice@example.org is subscribed to help")
    site.publish("help/printers", "news")
    mailbox.expect("news")
    assert http(links_in(request)[0], b"").status == 404
    write(postfix, mailbox, "help-subscribe-daily")
    eventually(lambda: mailbox.expect("Confirm your") is not request, "another request")
    assert http(links_in(mailbox.expect("Confirm your"))[0], b"").status == 200
    assert held(alice) == [("help", f"{mailbox.endpoint}?digest=daily", "active")]
    write(postfix, mailbox, "help-unsubscribe")
    postfix.send(reply(mailbox.expect("Confirm that you leave help"), mailbox.address, ""))
    eventually(lambda: held(alice) == [], "the subscription to end")
    assert postfix.mailbox("mallory").received() == []


def test_a_stranger_gets_only_what_the_rules_allow_and_few_answers(site, postfix):
    stranger = postfix.mailbox("zoe@elsewhere.example")
    write(postfix, stranger, "help-subscribe")
    stranger.expect("You cannot subscribe to help")
    write(postfix, stranger, "news-subscribe")
    assert http(links_in(stranger.expect("Confirm"))[0], b"").status == 200
    for _ in range(6):
        write(postfix, stranger, "news-list-help")
    write(postfix, stranger, "news-list-help", Precedence="bulk")
    site.wait_metric("windrose_events_total", 3, adapter="mail", outcome="denied")
    site.wait_metric("windrose_events_total", 1, adapter="mail", outcome="loop")
    site.publish("news", "end")
    assert len(stranger.until("end")) == 5
    assert stranger.expect("end")["List-Post"] == "NO"


def test_the_61st_asker_from_one_place_is_told_to_come_back(site):
    with connect(site) as server:
        for number in range(60):
            server.send_message(letter(f"student{number}@elsewhere.example", f"news-subscribe@{DOMAIN}"))
        with pytest.raises(smtplib.SMTPDataError, match="451"):
            server.send_message(letter("last@elsewhere.example", f"news-subscribe@{DOMAIN}"))


def test_a_forger_cannot_use_up_a_verified_senders_answers(site, postfix):
    mailbox = postfix.mailbox("alice")
    for _ in range(6):
        write(postfix, mailbox, "help-list-help")
    site.wait_metric("windrose_events_total", 1, adapter="mail", outcome="denied")
    postfix.send(letter(mailbox.address, f"help-subscribe@{DOMAIN}"))
    postfix.send(reply(mailbox.expect("Confirm"), mailbox.address, "yes"), signed=False)
    mailbox.expect("is subscribed to help")


def test_an_address_that_somebody_else_names_gets_nothing_until_it_agrees(site, postfix, people):
    [alice], mailbox = people(site, "alice"), postfix.mailbox("zoe@elsewhere.example")
    assert alice.subscribe("help", "--endpoint", mailbox.endpoint)["state"] == "pending"
    site.publish("help", "too early")
    [url] = links_in(mailbox.expect("alice asks"))
    assert "Agree" in scan(url) and http(url, b"").status == 200
    site.publish("help", "end")
    assert len(mailbox.until("end")) == 1


@pytest.mark.parametrize("way", ["form", "multipart", "mail"])
def test_one_click_unsubscribes_and_a_scanner_does_not(site, postfix, people, way):
    (alice, bob), mailbox = people(site, "alice", "bob"), postfix.mailbox("alice")
    alice.subscribe("help", "--endpoint", mailbox.endpoint)
    bobs = bob.subscribe("help", "--endpoint", "mailto:bob@example.org")["id"]
    site.publish("help", "news")
    got = mailbox.expect("news")
    url, address = re.findall("<(?:mailto:)?(.*?)>", got["List-Unsubscribe"])
    assert got["List-Unsubscribe-Post"] == "List-Unsubscribe=One-Click"
    assert "Unsubscribe" in scan(url) and len(held(alice)) == 1
    assert http(re.sub(r"/\w{32}", f"/{bobs}", url), b"").status == 404
    part = b'--b\r\nContent-Disposition: form-data; name="List-Unsubscribe"\r\n\r\nOne-Click\r\n--b--\r\n'
    if way == "mail":
        postfix.send(letter(mailbox.address, address, Auto_Submitted="auto-replied"), signed=False)
    elif way == "form":
        assert http(url, b"List-Unsubscribe=One-Click").status == 200
    else:
        assert http(url, part, {"Content-Type": "multipart/form-data; boundary=b"}).status == 200
    eventually(lambda: held(alice) == [], "the subscription to end")
    assert len(held(bob)) == 1


def test_owners_are_mailed_each_request_and_applicants_the_decision(site, postfix, people):
    (alice, bob), (frank_reads, alice_reads, bob_reads) = people(site, "alice", "bob"), map(
        postfix.mailbox, ["frank", "alice", "bob"]
    )
    alice.subscribe("vault")
    approve, deny = links_in(frank_reads.expect("alice asks to subscribe to vault"))
    assert "Let alice read vault?" in scan(approve) and "Deny" in scan(deny)
    assert alice.is_refused("tail", "vault", "--no-follow")
    assert http(approve, b"").status == 200
    alice_reads.expect("frank approved your subscription to vault")
    assert http(deny, b"").status == 409 and alice.reads("vault") == []

    write(postfix, bob_reads, "vault-subscribe")
    postfix.send(reply(bob_reads.expect("Confirm"), bob_reads.address, ""))
    bob_reads.expect("its owners are asked")
    _, deny = re.findall(r"write to (\S+)", text_of(frank_reads.expect("bob asks")))
    postfix.send(letter("frank@example.org", deny, "Not <you>\n-- \nFrank"))
    assert text_of(bob_reads.expect("frank denied your subscription to vault")).endswith("vault\nNot <you>")
    assert held(bob) == [("vault", bob_reads.endpoint, "denied")]


def test_an_approval_link_that_a_rewriter_has_changed_does_not_reach_the_list(site, postfix, people):
    [alice] = people(site, "alice")
    alice.subscribe("vault")
    approve, _ = links_in(postfix.mailbox("frank").expect("alice asks to subscribe to vault"))
    once = quote(approve, safe="")
    for number, rewritten in enumerate([once, quote(once, safe=""), approve.replace("/", "_")]):
        forward = letter(
            "frank@example.org", f"news@{DOMAIN}", f"Look: https://safe.example/?url={rewritten}&n={number}"
        )
        forward.add_alternative(f"<a href='https://safe.example/?url={rewritten}'>Look</a>", subtype="html")
        postfix.send(forward)
    site.channel("news").wait_for(3)
    events = site.events("news")
    assert approve.split("/")[-1][:16] not in str(events)
    assert {event["payload"]["type"] for event in events} == {"text/rfc822-headers"}
