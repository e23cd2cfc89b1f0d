"""Attachments, on their way in from Postfix and out through it."""

import base64
import email.policy
import re
import smtplib
from functools import partial
from hashlib import sha256
from pathlib import Path

import dkim
import pytest

from harness import eventually
from harness.files import attach, fetch, noise, stored_bytes
from harness.gateway import OPEN_RULES, TOKEN, link
from harness.machine import small_disk
from harness.mail import DOMAIN, WITHOUT_MTA, connect, letter, links_in, reply, text_of

HELP = f"help@{DOMAIN}"
ANYONE = '[channel."/"]\npublish = ["anyone"]\nsubscribe = ["anyone"]\n'
PDF = {"maintype": "application", "subtype": "pdf"}


@pytest.fixture
def subscribed(postfix, people):
    def subscribe(site, name, digest=""):
        [person], mailbox = people(site, name), postfix.mailbox(name)
        person.subscribe("help", "--endpoint", mailbox.endpoint + digest)
        return mailbox

    return subscribe


def files_in(message):
    return {part.get_filename(): part for part in message.walk() if part.get_filename()}


def contents_in(message):
    return {name: part.get_payload(decode=True) for name, part in files_in(message).items()}


def contents_of(site, event):
    return {file["name"]: fetch(site, file["url"]).body for file in event["attachments"]}


def with_files(mail, **files):
    for name, content in files.items():
        mail.add_attachment(content, filename=name, **PDF)
    return mail


def test_a_scan_of_7_mb_reaches_mailboxes_and_the_api_with_its_html_and_pictures(with_mail, postfix, subscribed):
    site = with_mail()
    bob, digest = subscribed(site, "bob"), subscribed(site, "carol", "?digest=1s")
    scan, logo, name = noise(7_000_000), noise(300, 1), 'Скан "№ 1" 請求書 ' * 3 + ".pdf"
    sent = letter("alice@example.org", f"{HELP}, ops@{DOMAIN}", "Signed", "Scan")
    sent.add_alternative('<p>Signed <img src="cid:logo@mua"></p>', subtype="html")
    sent.get_body(["html"]).add_related(logo, "image", "png", cid="<logo@mua>", filename="l.png", disposition="inline")
    sent.add_attachment(scan, filename=name, **PDF)
    sent.add_attachment(b"\xe9;1", "text", "csv", filename="t.csv", params={"charset": "iso-8859-1"})
    postfix.submit("alice", [HELP, f"ops@{DOMAIN}"], sent.as_bytes(policy=email.policy.SMTP))
    digests = {name: sha256(it).digest() for name, it in {"l.png": logo, name: scan, "t.csv": b"\xe9;1"}.items()}

    def is_whole(contents):
        return {name: sha256(content).digest() for name, content in contents.items()} == digests

    got = bob.expect("Scan")
    assert is_whole(contents_in(got)) and text_of(got) == "Signed"
    assert [(it.get_content_type(), it.get_content_disposition()) for it in files_in(got).values()] == [
        ("image/png", "inline"),
        ("application/pdf", "attachment"),
        ("text/csv", "attachment"),
    ]
    page, picture = got.get_body(["related"]).iter_parts()
    assert "cid:logo@mua" in page.get_content() and picture["Content-ID"] == "<logo@mua>"
    assert files_in(got)["t.csv"].get_content() == "é;1"

    summary = digest.expect("Digest")
    assert f"{name} (7.0 MB) http://" in text_of(summary) and "[Attachment" not in text_of(summary)
    assert [sha256(fetch(site, url).body).digest() for url in links_in(summary)] == list(digests.values())

    eventually(lambda: site.events("ops"), "the second recipient's event")
    site.kill()
    for event in site.start().events(""):
        assert is_whole(contents_of(site, event)) and event["payload"]["type"] == "text/rfc822-headers"
        assert f"[Attachment: {name}, 7000000 bytes]" in event["text"]
    assert stored_bytes(site) < 7_100_000


def test_what_the_relay_cannot_carry_is_a_link(with_mail, postfix, subscribed):
    postfix.stop()
    with open(postfix.folder / "main.cf", "a") as settings:
        settings.write("message_size_limit = 200000\n")
    postfix.start()
    site = with_mail().wait_up()
    bob, large = subscribed(site, "bob"), noise(160_000)
    forwarded = b"Subject: old\r\n\r\n.\r\n..dots\r\n"
    names = ['a"b\\c.txt', "=?utf-8?q?x?=.txt", "x" * 200 + ".txt"]
    small = [(name, "text/plain", b"x") for name in names] + [("old.eml", "message/rfc822", forwarded)]
    id = attach(site, "help", ("large.bin", "a/b", large), *small, subject="Announced", text="Look")
    got = bob.expect("Announced")
    assert re.fullmatch(r"Look\nlarge.bin \(160.0 kB\) http://\S+", text_of(got))
    assert fetch(site, links_in(got)[0]).body == large and "size limit" not in (postfix.folder / "log").read_text()
    *texts, mail = got.iter_attachments()
    assert [it.get_filename() for it in texts[::2]] == names[::2] and b"''%3D%3Futf-8" in got.raw
    assert mail.get_content().get_content() == ".\n..dots\n"
    assert dkim.verify(got.raw, dnsfunc=lambda *_, **__: postfix.dkim_record.encode())

    site.publish("help", "Look again", replaces=id)
    bob.wait_for(2)
    assert not files_in(bob.messages()[1]) and len(links_in(bob.messages()[1])) == 5

    site.call("help", b"\x89PNG\0", headers={"Content-Type": "image/png"})
    site.publish("help", "Remote", attachments=[{"url": "https://up.example/cat.png"}])
    assert bob.wait_for(4)[2:] == ["", "Remote\ncat.png https://up.example/cat.png"]
    assert [it.get_content() for it in bob.messages()[2].iter_attachments()] == [b"\x89PNG\0"]

    postfix.stop()
    with open(postfix.folder / "main.cf", "a") as settings:
        settings.write("smtpd_discard_ehlo_keywords = size\n")
    postfix.start()
    site.stop()
    del site.http["public_url"]
    site.configure(postfix.adapter())
    attach(site.start(), "help", ("large.bin", "a/b", large), text="Unannounced")
    assert text_of(bob.expect("Unannounced")) == "Unannounced\nlarge.bin (160.0 kB)"
    assert "size limit" in (postfix.folder / "log").read_text()


def test_a_reply_keeps_its_files_whatever_it_quotes_and_however_it_comes(with_mail, postfix, subscribed, people):
    site = with_mail(link("pager", "mail", ["help"], "mailto:pager@elsewhere.example?digest=1s"))
    bob, [alice] = subscribed(site, "bob"), people(site, "alice")
    with smtplib.LMTP(str(postfix.socket), local_hostname="mta") as stranger, pytest.raises(
        smtplib.SMTPDataError, match="550"
    ):
        stranger.send_message(with_files(letter("zoe@elsewhere.example", HELP), spam=b"0"))
    assert stored_bytes(site) == 0
    postfix.send(with_files(letter("alice@example.org", HELP, "No toner", "Printer"), first=b"1"))
    question, paged = bob.expect("Printer"), postfix.mailbox("pager@elsewhere.example").expect("Digest")
    postfix.send(with_files(reply(question, "bob@example.org", "Cyan"), second=b"2"))
    site.channel("help").wait_for(2)
    [url] = links_in(paged)
    on_it = partial(reply, paged, "pager@elsewhere.example", "On it")
    with connect(site) as pager, pytest.raises(smtplib.SMTPDataError, match='55.*"leak" seems to hold a secret'):
        pager.send_message(with_files(on_it(), third=b"3", leak=url.encode()))
    postfix.send(with_files(on_it(), third=b"3"), False)
    site.channel("help").wait_for(3)
    _, answer, by_link = site.events("help")
    assert (answer["text"], contents_of(site, answer)) == ("Cyan\n\n[Attachment: second, 1 bytes]", {"second": b"2"})
    assert contents_of(site, by_link) == {"third": b"3"}
    bob.wait_for(3)
    passed_on = bob.messages()[2]
    assert contents_in(passed_on) == {"third": b"3"}

    for person, name in [(alice, "alice"), (people(site, "bob")[0], "bob")]:
        person.subscribe("ask", "--personal", "--endpoint", f"mailto:{name}@example.org")
    assert site.call("ask", {"text": "Psst", "recipient": "bob"}, alice.token).status == 201
    postfix.send(with_files(reply(bob.expect("Psst"), "bob@example.org", "For you"), fourth=b"4"))
    assert contents_in(postfix.mailbox("alice").expect("Re: Psst")) == {"fourth": b"4"}


def test_what_does_not_fit_is_refused_and_leaves_nothing(gateway, cleanup):
    site = gateway(WITHOUT_MTA, '[store]\nmax_file_size = "1MB"', rules=OPEN_RULES)
    small_disk(site.folder / "data", 20, cleanup)
    with connect(site.start()) as device:
        device.login("scanner", TOKEN)
        assert device.mail("a@b.example", ["SIZE=30000000"])[0] == 452
        assert device.rcpt("help@l.example")[0] == 503
        for files in [{"fits": b"x", "large": noise(1_100_000)}, {f"f{number}": b"x" for number in range(101)}]:
            with pytest.raises(smtplib.SMTPDataError, match="552"):
                device.send_message(with_files(letter("a@b.example", "help@l.example"), **files))
        assert stored_bytes(site) == 0
        device.sendmail("a@b.example", "help@l.example", b"Subject: x\r\n\r\nGr\xfc\xdfe\r\n")
    [event] = site.events("help")
    assert event["text"] == "Grüße" and "attachments" not in event


def test_mail_that_is_still_arriving_takes_no_memory(gateway, cleanup):
    site = gateway(WITHOUT_MTA, rules=ANYONE).start()
    content = noise(1_500_000)
    start = b"Content-Type: a/b\r\nContent-Transfer-Encoding: base64\r\n\r\n"
    start += base64.encodebytes(content).replace(b"\n", b"\r\n")

    def counter(file, name):
        return int(re.search(rf"{name}:\s*(\d+)", Path(f"/proc/{site.process.pid}/{file}").read_text())[1])

    before, written = counter("status", "RssAnon"), counter("io", "wchar")
    devices = [connect(site) for _ in range(20)]
    for device in devices:
        cleanup.callback(device.close)
        device.ehlo(), device.mail("a@b.example"), device.rcpt("help@l.example")
        assert device.docmd("DATA")[0] == 354
        device.send(start)
    eventually(lambda: counter("io", "wchar") - written > 35_000_000, "the mails to be spooled")
    assert counter("status", "RssAnon") - before < 30_000
    assert devices[0].docmd(".")[0] == 250
    assert contents_of(site, site.events("help")[0]) == {"attachment": content}
