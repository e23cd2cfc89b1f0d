"""Mail that leaves through Postfix, and what comes back."""

import json
import re

import dkim
import pytest

from harness import eventually
from harness.gateway import TOKEN, link
from harness.mail import DOMAIN, PASSWORD, connect, letter, reply, text_of

HELP = f"help@{DOMAIN}"
ANYONE = '[channel."/"]\npublish = ["anyone"]\nsubscribe = ["anyone"]\n'


@pytest.fixture
def subscribed(postfix, people):
    def subscribe(site, name, channel="help", digest=""):
        [person], mailbox = people(site, name), postfix.mailbox(name)
        mailbox.person, mailbox.subscription = person, person.subscribe(
            channel, "--endpoint", mailbox.endpoint + digest
        )
        return mailbox

    return subscribe


def deliveries(site, outcome):
    return site.metric("windrose_deliveries_total", adapter="mail", outcome=outcome)


def test_a_mail_keeps_its_parts_and_gains_a_lists_headers_and_signature(with_mail, postfix, subscribed):
    site = with_mail()
    bob, _ = subscribed(site, "bob"), subscribed(site, "carol")
    sent = letter("alice@example.org", f"help+printers@{DOMAIN}", "Grüße\n.\n..dots", "Tiskárna", Cc="dave@example.org")
    sent.add_alternative("<p>Grüße</p>", subtype="html")
    sent.add_attachment(bytes(range(256)), maintype="application", subtype="pdf", filename="škoda.pdf")
    postfix.send(sent)
    got = bob.expect("Tiskárna")
    assert text_of(got).splitlines() == ["Grüße", ".", "..dots"]
    assert got.get_body(["html"]).get_content().strip() == "<p>Grüße</p>"
    assert [(it.get_filename(), it.get_content()) for it in got.iter_attachments()] == [
        ("škoda.pdf", bytes(range(256)))
    ]
    assert [
        got[name] for name in ["From", "To", "Reply-To", "List-Id", "List-Post", "Precedence", "Auto-Submitted"]
    ] == [
        f"alice via help/printers <help+printers@{DOMAIN}>",
        "bob@example.org",
        f"help+printers@{DOMAIN}",
        f"help <help.{DOMAIN}>",
        f"<mailto:help+printers@{DOMAIN}>",
        "list",
        None,
    ]
    assert re.fullmatch(rf"<bounce--\w{{,56}}@{DOMAIN}>", got["Return-Path"])
    assert not re.search(b"carol|dave", got.raw)
    assert dkim.verify(got.raw, dnsfunc=lambda *_, **__: postfix.dkim_record.encode())
    signed = re.search(r"\sh=([^;]*)", got["DKIM-Signature"])[1].replace(" ", "").replace("\t", "").lower().split(":")
    assert {"list-unsubscribe", "list-unsubscribe-post"} <= set(signed) and signed.count("from") == 2


def test_a_thread_holds_between_mail_and_other_protocols(with_mail, postfix, subscribed):
    site = with_mail()
    bob = subscribed(site, "bob")
    first = letter("alice@example.org", f"help+printers@{DOMAIN}", "No toner", "Printer")
    postfix.send(first)
    root = bob.expect("Printer")
    thread = site.events("help")[0]["thread"]
    site.publish("help/printers", "Which colour?", thread=thread)
    question = bob.expect("Re: Printer")
    answer = reply(question, "bob@example.org", "Cyan", References=None)
    postfix.send(answer)
    bob.wait_for(3)
    postfix.send(letter("alice@example.org", first["To"], "Ordered", In_Reply_To=answer["Message-ID"]))
    assert bob.wait_for(4) == ["No toner", "Which colour?", text_of(answer), "Ordered"]
    assert site.channel("help").received()[2] == "Cyan"
    assert {(event["channel"], event["thread"]) for event in site.events("help")} == {("help/printers", thread)}
    ids = [first["Message-ID"], *(message["Message-ID"] for message in bob.messages())]
    assert [message["References"].split() for message in bob.messages()] == [ids[:count] for count in (1, 2, 3, 4)]
    assert (root["In-Reply-To"], question["In-Reply-To"], question["Auto-Submitted"]) == (
        None,
        ids[1],
        "auto-generated",
    )


def test_a_reply_reaches_a_channel_whose_name_no_address_can_hold(with_mail, postfix, subscribed):
    site, channel = with_mail(), "help/" + "žluťoučký kůň " * 9 + "!"
    bob = subscribed(site, "bob")
    site.publish(channel, "first")
    postfix.send(reply(bob.expect("first"), "bob@example.org", "second"))
    bob.wait_for(2)
    assert [event["channel"] for event in site.events("help")] == [channel] * 2


def test_no_text_reaches_another_header_or_ends_the_message(with_mail, postfix, subscribed, people):
    site = with_mail()
    bob, attack = (
        subscribed(site, "bob"),
        'x"\r\nBcc: mallory@example.org\nX-Evil: 1\r\r\n.\r\nQUIT\0\u2028=?utf-8?q?=0A?=',
    )
    payloads = [
        dict(type=f"image/png{attack}", text="x"),
        dict(type="message/rfc822", text=f"References: <{attack}>\n\n"),
    ]
    for payload in payloads:
        site.publish(
            f"help/{attack}", attack + "y" * 2000, subject=attack + "y" * 2000, thread=f"<{attack}>", payload=payload
        )
    encoded = "=?utf-8?q?x=0D=0AX-Evil:_1?="
    with_names = letter("alice@example.org", HELP, "end")
    with_names.add_attachment(b"x", maintype="a", subtype="b", filename="NAME")
    data = (
        bytes(with_names).replace(b"NAME", encoded.encode()).replace(b"From: ", f"Subject: {encoded}\nFrom: ".encode())
    )
    with connect(site) as device:
        device.login("x", bob.person.token)
        device.sendmail("a@b.example", HELP, data)
    bob.wait_for(3)
    for message in bob.messages():
        assert not any(part["Bcc"] or part["X-Evil"] or part.defects for part in message.walk())
        assert max(map(len, message.raw.splitlines())) <= 998 and message.raw.isascii()
        assert [address.domain for address in message["From"].addresses] == [DOMAIN]
    assert bob.messages()[0]["Subject"].startswith('x" Bcc: mallory@example.org X-Evil: 1␍ . QUIT␀ =?utf-8?q?=0A?=y')
    assert bob.received()[0].endswith("y" * 2000) and postfix.mailbox("mallory").received() == []
    for endpoint in [f"mailto:a@example.org{attack}", f"mailto:{HELP}"]:
        assert bob.person.ask("POST", "subscriptions", dict(channel="help", endpoint=endpoint)).status == 400


def test_nothing_is_lost_to_an_outage_a_deferral_a_policy_or_a_kill(with_mail, postfix, subscribed):
    site = with_mail().wait_up()
    bob, texts = subscribed(site, "bob"), [f"event {number}" for number in range(200)]
    postfix.stop()
    site.call("help", [dict(text=text) for text in texts])
    site.wait_down("mail")
    for rule, outcome in [("450 4.2.0 Greylisted", "retry"), ("554 5.7.1 Relay access denied", "broken")]:
        before = deliveries(site, outcome)
        postfix.refuse(f"/^bob@/ {rule}")
        site.wait_metric("windrose_deliveries_total", before + 1, adapter="mail", outcome=outcome)
    assert bob.received() == []
    postfix.refuse("")
    site.kill()
    site.start()
    bob.wait_for(20)
    site.kill()
    site.start().publish("help", "end")
    assert list(dict.fromkeys(bob.until("end"))) == texts
    assert len({message["Message-ID"] for message in bob.messages()}) == len(texts) + 1
    assert site.metric("windrose_dead_letters") == 0


def test_a_refusal_that_is_not_about_the_mailbox_holds_the_mail_and_blames_the_relay(with_mail, postfix, subscribed):
    site = with_mail(bounce_days=1).wait_up()
    readers = [subscribed(site, name) for name in ("bob", "carol", "dave")]
    rules = "/^bob@/ 550 5.4.5 Daily sending quota exceeded\n/^carol@/ 504 5.5.2 Helo command rejected"
    postfix.refuse(rules, after_data="/^dave@/ 554 5.7.1 Rejected")
    site.publish("help", "held")
    site.wait_metric("windrose_destinations_broken", 3, adapter="mail")
    postfix.refuse("")
    site.stop()
    site.start()
    assert [reader.wait_for(1) for reader in readers] == [["held"]] * 3
    assert site.metric("windrose_dead_letters") == 0


@pytest.mark.parametrize(
    "relay", ["smtp://localhost:{0.submission_port}?tls=required", "smtps://localhost:{0.tls_port}"]
)
def test_a_refused_login_or_certificate_holds_the_queue(with_mail, postfix, subscribed, relay):
    keys = dict(relay=relay.format(postfix), relay_user="windrose", relay_password="wrong")
    site = with_mail(**keys)
    bob = subscribed(site, "bob")
    site.publish("help", "held")
    for trouble, remedy in [
        ("certificate", dict(relay_ca_file=str(postfix.certificate))),
        ("cannot log in", dict(relay_password=PASSWORD)),
    ]:
        site.wait_logged(trouble)
        assert (site.metric("windrose_adapter_up", adapter="mail"), site.metric("windrose_dead_letters")) == (0, 0)
        site.stop()
        site.configure(postfix.adapter(**(keys := keys | remedy)))
        site.start()
    assert bob.wait_for(1) == ["held"]
    assert PASSWORD not in site.log_file.read_text()


def test_bounces_pause_a_subscriber_but_never_a_link(with_mail, postfix, subscribed, people):
    site = with_mail(link("pager", "mail", ["help"], "mailto:gone@example.org"), bounce_days=1)
    gone, refused, bob = (subscribed(site, name) for name in ("gone", "refused", "bob"))
    postfix.refuse("/^refused@/ 550 5.1.1 No such user")
    first = site.publish("help", "first")

    def state(mailbox):
        return mailbox.person("subscription", "show", mailbox.subscription["id"])

    eventually(lambda: state(gone)["state"] == state(refused)["state"] == "paused", "both to be paused")
    assert "5.1.1" in state(gone)["reason"]
    site.wait_logged("a link has trouble")
    stops = site.ask(TOKEN, "GET", f"trace/{first['id']}").json()["destinations"]
    assert {stop.get("principal", "link"): stop["state"] == "dead" for stop in stops} == dict(
        link=True, gone=True, refused=True, bob=False
    )
    path = bob.expect("first")["Return-Path"].strip("<>")
    postfix.send(letter("bob@example.org", path, "I am away", Auto_Submitted="auto-replied"), return_path="")
    postfix.send(letter("mallory@example.org", re.sub(r".@", "x@", path), "forged"))
    postfix.mailbox("mallory").expect("Undelivered")
    before = deliveries(site, "delivered")
    site.publish("help", "second")
    eventually(lambda: deliveries(site, "delivered") == before + 2, "the link and bob to get it")
    [frank] = people(site, "frank")
    assert (state(bob)["state"], frank("subscription", "resume", gone.subscription["id"])["state"]) == (
        "active",
        "active",
    )
    assert site.channel("help").received() == ["first", "second"]


def report(status):
    head = "From: MAILER-DAEMON@mx.example\nContent-Type: multipart/report; report-type=delivery-status; boundary=b"
    fields = f"Reporting-MTA: dns; mx.example\n\nAction: failed\nStatus: {status}"
    return f"{head}\n\n--b\n\nSorry\n--b\nContent-Type: message/delivery-status\n\n{fields}\n--b--\n"


def test_a_server_that_gave_up_makes_a_strike_in_whatever_form_it_says_so(with_mail, postfix, subscribed):
    site = with_mail(bounce_days=1)
    answers = {
        "bob": (report("4.4.1"), "paused"),
        "carol": ("From: MAILER-DAEMON@mx.example\nSubject: failure notice\n\nSorry, no mailbox here.\n", "paused"),
        "dave": (report("5.7.1"), "active"),
        "erin": ("From: erin@example.org\nAuto-Submitted: auto-replied\n\nAway, room 550.\n", "active"),
    }
    readers = {name: subscribed(site, name) for name in answers}
    site.publish("help", "news")
    for name, (answer, state) in answers.items():
        reader = readers[name]
        with connect(site) as server:
            server.sendmail("", reader.expect("news")["Return-Path"].strip("<>"), answer)
        assert reader.person("subscription", "show", reader.subscription["id"])["state"] == state, name


def test_new_mails_that_differ_only_in_their_subjects_are_no_loop(with_mail, postfix, subscribed):
    site = with_mail(rules=ANYONE)
    bob = subscribed(site, "bob")
    site.publish("help", "hello")
    bob.expect("hello")
    with connect(site) as phone:
        for subject in ["Late", "Lunch?", "Keys", "Back soon"]:
            phone.send_message(letter(bob.address, HELP, "Sent from my phone", subject))
    assert len(site.events("help")) == 5


def test_a_reply_to_a_links_mail_comes_in_by_the_link(with_mail, postfix, people):
    site = with_mail(link("pager", "mail", ["ops"], "mailto:{channel}@elsewhere.example")).wait_up()
    pager = postfix.mailbox("ops@elsewhere.example")
    site.publish("ops/db", "Disk full")
    got = pager.expect("Disk full")
    postfix.send(reply(got, "oncall@elsewhere.example", "On it"), signed=False)
    site.channel("ops").wait_for(2)
    site.publish("ops", "end")
    assert pager.until("end") == ["Disk full"]
    answer = site.events("ops")[1]
    assert (answer["channel"], answer["text"], answer["sender"]["verified"]) == ("ops/db", "On it", False)
    frank, alice = people(site, "frank", "alice")
    assert [[it["address"] for it in person("posting-address", "list")["addresses"]] for person in (frank, alice)] == [
        [got["Reply-To"]],
        [],
    ]
    assert got["Reply-To"] not in json.dumps(answer)


def test_our_own_mail_coming_back_is_dropped_and_counted(with_mail, postfix, subscribed):
    site = with_mail(rules=ANYONE)
    bob = subscribed(site, "bob")
    site.publish("help", "once")
    for count, kept in enumerate(["X-Windrose-Trail", "List-Id", "Message-ID"], 1):
        postfix.send(letter("bob@example.org", HELP, "again", **{kept: bob.expect("once")[kept]}))
        site.wait_metric("windrose_events_total", count, adapter="mail", outcome="echo")
    assert site.channel("help").received() == ["once"]


@pytest.mark.parametrize(
    "answer, most",
    [
        (lambda got, me, _: reply(got, me, "I am away", Auto_Submitted="auto-replied"), 0),
        (lambda got, me, _: letter(me, HELP, "I am away"), 2),
        (lambda got, me, number: reply(got, me, f"Your ticket is {number}"), 20),
    ],
)
def test_two_autoresponders_make_no_storm(with_mail, postfix, subscribed, answer, most):
    site = with_mail(rules=ANYONE)
    responders, answered = [subscribed(site, name) for name in ("bob", "carol")], set()
    site.publish("help", "hello")

    def has_died_down():
        for mailbox in responders:
            for got in [it for it in mailbox.messages() if it["List-Id"] and id(it) not in answered]:
                answered.add(id(got))
                postfix.send(answer(got, mailbox.address, len(answered)), signed=False)
        handled = sum(site.metrics("windrose_events_total", adapter="mail"))
        return handled == len(answered) == 2 * len(site.events("help"))

    eventually(has_died_down, "every mail to be answered, and every answer handled")
    assert len(site.events("help")) <= 1 + 2 * most


def test_a_digest_gathers_a_period_and_outlasts_a_kill(with_mail, postfix, subscribed):
    site = with_mail(link("team", "mail", ["help"], "mailto:team@example.org?digest=3s"))
    bob, texts = subscribed(site, "bob", digest="?digest=3s"), [f"line {number}" for number in range(300)]
    postfix.stop()
    site.call("help/printers", [dict(text=text) for text in texts])
    site.kill()
    postfix.start()
    site.start()

    def lines():
        return re.findall(r"\[help/printers\] frank:\n  (.*)", "\n".join(bob.received()))

    eventually(lambda: len(lines()) >= len(texts), "the digest")
    assert lines() == texts and len(bob.messages()) <= 2
    assert bob.expect("Digest of help: ")["List-Unsubscribe"]
    assert len(postfix.mailbox("team").until(texts[-1])) <= 1


def test_a_digest_counts_what_expired_while_it_waited(with_mail, postfix, subscribed):
    site = with_mail()
    bob = subscribed(site, "bob", digest="?digest=2s")
    postfix.stop()
    site.call("help", [dict(text="brief", ttl=1), dict(text="lasting")])
    eventually(lambda: len(site.events("help")) == 1, "the first to expire")
    postfix.start()
    [text] = bob.wait_for(1)
    assert "lasting" in text and "brief" not in text and text.endswith("1 message expired before this digest was sent.")


@pytest.mark.parametrize("child", ["printers-on-the-second-floor/by-the-stairs", "tiskárny/druhé-patro"])
def test_a_long_name_in_from_is_not_broken_within_a_word(with_mail, subscribed, child):
    site = with_mail()
    bob = subscribed(site, "bob")
    bob.person("publish", f"help/{child}", "Out of toner")
    assert bob.expect("Out of toner")["From"].addresses[0].display_name == f"bob via help/{child}"
