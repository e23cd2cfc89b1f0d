"""Mail that comes in, by way of Postfix or straight from a device."""

import base64
import smtplib
import socket
import ssl
import subprocess
import threading

import pytest

from harness import eventually
from harness.gateway import TOKEN
from harness.mail import DOMAIN, connect, letter

HELP = f"help@{DOMAIN}"
RULES = """
    [channel."/"]
    publish = ["authenticated"]
    subscribe = ["authenticated"]
    [channel.open]
    publish = ["anyone"]
    [channel.devices]
    publish = ["net:127.0.0.0/8"]
"""
NO_MTA = dict(authserv_id=None, verified_domains=None)


def lmtp(postfix):
    client = smtplib.LMTP(str(postfix.socket), local_hostname="mta")
    client.ehlo()
    return client


def offer(client, to, data, sender="printer@example.org"):
    """The code of the first refusal, or 250."""
    try:
        client.sendmail(sender, to, data)
    except smtplib.SMTPRecipientsRefused as refusal:
        return next(iter(refusal.recipients.values()))[0]
    except smtplib.SMTPResponseException as refusal:
        return refusal.smtp_code
    return 250


def test_only_our_mtas_word_for_a_listed_domain_verifies_a_sender(with_mail, postfix):
    site = with_mail(rules=RULES)
    forged = dict(Authentication_Results="mx.example.org; dkim=pass header.d=example.org")
    to = f"open@{DOMAIN}"
    postfix.send(letter("Alice <Alice@example.org>", to, "signed"))
    postfix.send(letter("alice@example.org", to, "forged", **forged), signed=False)
    postfix.send(letter("alice@elsewhere.example", to, "unlisted"))
    postfix.send(letter("mallory+x@example.org", to, "tagged"))
    with connect(site) as local_user:
        local_user.send_message(letter("alice@example.org", to, "no MTA", **forged))
    site.channel("open").wait_for(5)
    senders = {event["text"]: event["sender"] for event in site.events("open")}
    assert senders.pop("signed") == dict(
        address="mailto:alice@example.org", principal="alice", name="Alice", verified=True
    )
    assert senders.pop("tagged") == dict(address="mailto:mallory+x@example.org", verified=True)
    assert [sender["verified"] for sender in senders.values()] == [False] * 3

    postfix.send(letter("bob@example.org", HELP, "refused"), signed=False)
    assert b"no `publish` rule" in postfix.mailbox("bob").expect("Undelivered").raw
    assert site.events("help") == []


def test_lmtp_answers_for_each_recipient_and_stores_a_repeat_once(with_mail, postfix):
    site = with_mail(rules=RULES)
    data = bytes(letter("printer@example.org", HELP, "Paper jam")).replace(b"\n", b"\r\n")
    with lmtp(postfix) as client:
        for _ in range(2):
            client.mail("printer@example.org")
            names = [f"open+a@{DOMAIN}", HELP, "bob@example.org", f"OPEN+A@{DOMAIN.upper()}", f"devices@{DOMAIN}"]
            assert [client.rcpt(name)[0] for name in names] == [250, 250, 550, 250, 250]
            assert [client.data(data)[0], *(client.getreply()[0] for _ in range(3))] == [250, 550, 250, 550]
    assert [(event["channel"], event["text"]) for event in site.events("")] == [("open/a", "Paper jam")]


def test_smtp_has_one_verdict_so_it_takes_together_only_recipients_that_share_it(with_mail):
    site = with_mail(rules=RULES, mta_networks=["127.0.0.1/32"])
    with connect(site) as mta:
        assert mta.sendmail("a@b.example", [f"open@{DOMAIN}", HELP], "hi")[HELP][0] == 452
    with connect(site, "127.0.0.3") as device:
        refused = device.sendmail("a@b.example", [f"open@{DOMAIN}", HELP, f"devices@{DOMAIN}"], "hi")
        assert [(name, code) for name, (code, _) in refused.items()] == [(HELP, 550)]
        for elsewhere in ["bob@example.org", f'"bob@example.org"@{DOMAIN}', f"open@{DOMAIN}.example", "open"]:
            assert offer(device, elsewhere, "hi") == 550
    assert [event["channel"] for event in site.events("")] == ["open", "open", "devices"]


def test_a_token_logs_in_only_over_tls_and_only_while_it_holds(with_mail, postfix, people):
    site = with_mail(rules=RULES, tls_certificate=str(postfix.certificate), tls_key=str(postfix.key), **NO_MTA)
    frank, alice = people(site, "frank", "alice")
    with connect(site) as client:
        client.ehlo()
        client.send("STARTTLS\r\nMAIL FROM:<injected>\r\n")
        assert client.getreply()[0] == 220
        context = ssl.create_default_context(cafile=postfix.certificate)
        client.sock, client.file = context.wrap_socket(client.sock, server_hostname="localhost"), None
        assert client.rcpt(HELP)[0] == 503
        client.ehlo()
        assert client.docmd("AUTH PLAIN", base64.b64encode(b"\0alice\0wrong").decode())[0] == 535
        client.login("anything", alice.token)
        client.send_message(letter("Printer <bob@example.org>", HELP, "mine"))
        frank("token", "revoke", alice.token_id)
        assert offer(client, HELP, "late") == 550
    swaks = f"swaks --server localhost:{client_port(site)} --tls --auth LOGIN --auth-user x --auth-password {TOKEN}"
    subprocess.run([*swaks.split(), "--pipeline", "--from", "a@b.example", "--to", HELP, "--body", "swaks"], check=True)
    senders = [
        (event["text"], event["sender"]["principal"], event["sender"].get("name")) for event in site.events("help")
    ]
    assert senders == [("mine", "alice", "Printer"), ("swaks", "frank", None)]
    assert [entry["refused"] for entry in site.audit() if entry["action"] == "authenticate"] == [True]


def client_port(site):
    with connect(site) as client:
        return client.sock.getpeername()[1]


def test_a_secret_address_posts_in_its_holders_name_and_shows_nowhere(with_mail, postfix, people):
    site = with_mail(rules=RULES)
    frank, alice, bob = people(site, "frank", "alice", "bob")
    issued, other = (alice("posting-address", "issue", "help/backup", "--label", "NAS") for _ in range(2))
    postfix.send(letter("nas@elsewhere.example", issued["address"], f"Sent to {issued['address']}"), signed=False)
    site.channel("help").wait_for(1)
    [event] = site.events("help")
    assert (event["channel"], event["sender"]["principal"]) == ("help/backup", "alice")
    everything = [event, site.audit(), site.log(), frank("posting-address", "list")]
    assert issued["address"].split("@")[0].removeprefix("post--") not in repr(everything)

    assert "no such" in bob.is_refused("posting-address", "revoke", issued["id"])
    alice("posting-address", "revoke", issued["id"])
    with connect(site) as device:
        assert [offer(device, it["address"], "hi") for it in (issued, other)] == [550, 250]
        frank("token", "revoke", alice.token_id)
        assert offer(device, other["address"], "hi") == 550


def test_crons_mail_is_published_and_machines_answers_are_not(with_mail, postfix):
    site = with_mail(rules=RULES, **NO_MTA)
    to, ours = f"open@{DOMAIN}", f"<windrose.x@{DOMAIN}>"
    with connect(site) as client:
        for sender, headers in [
            ("a@example.org", dict(Auto_Submitted="Auto-Replied (vacation)")),
            ("", dict(X_Auto_Response_Suppress="All")),
            ("a@example.org", dict(X_Autoreply="yes")),
            ("", dict(In_Reply_To="<a@b>")),
            ("a@example.org", dict(List_Id=f"open <open.{DOMAIN}>")),
            ("a@example.org", dict(Message_ID=ours)),
        ]:
            client.sendmail(sender, to, bytes(letter("a@example.org", to, "dropped", **headers)))
        client.sendmail("", to, b"From: MAILER-DAEMON <>\r\nSubject: failure notice\r\n\r\nSorry")
        client.send_message(letter("root@example.org", to, "cron", Auto_Submitted="auto-generated"))
        client.send_message(letter("rt@example.org", to, "resolved", Auto_Submitted="auto-generated", In_Reply_To=ours))
        report = "Content-Type: multipart/report; report-type=tlsrpt; boundary=b\r\n\r\n--b\r\n\r\nTLS\r\n--b--\r\n"
        client.sendmail("tlsrpt@elsewhere.example", to, report)
        for _ in range(2):
            client.sendmail("", to, b"Subject: =?iso-8859-2?q?Tisk=E1rna?=\r\n\r\n")
        assert offer(client, to, "Received: by a\r\n" * 51 + "\r\nlooping") == 554
    shown = [(event.get("subject"), event["text"]) for event in site.events("open")]
    assert shown == [(None, "cron"), (None, "resolved"), (None, "TLS"), ("Tiskárna", ""), ("Tiskárna", "")]
    assert [site.metric("windrose_events_total", adapter="mail", outcome=it) for it in ("loop", "echo")] == [6, 2]


def test_what_a_reply_quotes_from_elsewhere_stays(with_mail):
    site, to, text = with_mail(rules=RULES), f"open@{DOMAIN}", "Adding the list.\n\nZoe wrote:\n> It is on fire"
    with connect(site) as client:
        client.send_message(letter("a@example.org", to, text, In_Reply_To="<zoe@elsewhere.example>"))
    assert site.channel("open").received() == [text]


def test_a_reply_loses_only_a_trailing_quotation_of_its_parent(with_mail, postfix):
    site, to = with_mail(rules=RULES), f"open@{DOMAIN}"
    first = letter("a@example.org", to, "The printer is stuck.\nWhat now?")
    whole = ["Please run:\n> lpq -P2\nand tell me.", "> The printer is stuck.\nWhich?\n> What now?\nWait."]
    quoting = [
        "Kick it\n\nДана 2. 2. а је написао:\n> The printer is stuck.\n> What now?",
        "Kick it\n\nVan: a\nOnderwerp: printer\n\nThe printer is stuck.\nWhat now?",
    ]
    with connect(site) as client:
        client.send_message(first)
        for text in whole + quoting:
            client.send_message(letter("b@example.org", to, text, In_Reply_To=first["Message-ID"]))
    assert site.channel("open").received()[1:] == [*whole, "Kick it", "Kick it"]


def test_text_is_read_in_the_charset_that_it_is_in(with_mail):
    site = with_mail(rules=RULES)
    cases = [
        (b"Subject: Gr\xfc\xdfe\nContent-Type: text/plain; charset=iso-8859-1\n\n\xe4", "Grüße", "ä"),
        (b"Content-Type: text/plain; charset=cp932\n\n" + "日本語①".encode("cp932"), None, "日本語①"),
        (b"Subject: =?utf-8?q?caf=C3?=\n =?utf-8?q?=A9?=\n\nx", "café", "x"),
        (b"Content-Type: text/html\n\n<meta charset=koi8-r><p>" + "Да".encode("koi8-r"), None, "Да"),
        ("Content-Type: text/plain; charset=us-ascii\n\nžluťoučký".encode(), None, "žluťoučký"),
    ]
    with connect(site) as client:
        for data, _, _ in cases:
            client.sendmail("a@example.org", f"open@{DOMAIN}", data.replace(b"\n", b"\r\n"))
    assert [(event.get("subject"), event["text"]) for event in site.events("open")] == [it[1:] for it in cases]


def test_html_digests_and_markdown_keep_their_meaning(with_mail):
    site, html = with_mail(rules=RULES), "Content-Type: text/html\n\n"
    digest = "Content-Type: multipart/digest; boundary=b\n\n--b\n\nFrom: a@b\nSubject: =?utf-8?q?=C3=A9?=\n\nhi\n--b--"
    cases = {
        f"{html}10<sup>3</sup> <s>10</s>11": "10³ ~~10~~11",
        f"{html}<table><tr><td>job<td>ok<td>lost<tr><td>db<td><td>3</table>": "job | ok | lost\ndb  |    | 3",
        f"{html}<ol><li>stop<li>start</ol>": "1. stop\n2. start",
        digest: "From: a@b\nSubject: é\n\nhi",
        "Content-Type: text/markdown\n\n# Title": "# Title",
    }
    with connect(site) as client:
        for data in cases:
            client.sendmail("a@example.org", f"open@{DOMAIN}", data)
    assert site.channel("open").received() == list(cases.values())


def test_a_client_with_bare_line_feeds_is_told_so(with_mail):
    site = with_mail(rules=RULES)
    with socket.create_connection(("127.0.0.1", client_port(site)), 20) as client:
        client.sendall(f"HELO a\nMAIL FROM:<a@b>\nRCPT TO:<open@{DOMAIN}>\nDATA\nSubject: x\n\nhi\n.\n".encode())
        last = client.makefile().readlines()[-1]
    assert last.startswith("554 ") and "bare LF" in last


def test_no_second_message_can_be_smuggled_in(with_mail):
    site = with_mail(rules=RULES, **NO_MTA)
    second = f"MAIL FROM:<a@b>\r\nRCPT TO:<devices@{DOMAIN}>\r\nDATA\r\n\r\nsmuggled"
    with connect(site) as client:
        client.ehlo()
        for lookalike in ["\n.\n", "\r\n.\n", "\n.\r\n", "\r.\r"]:
            client.send(f"MAIL FROM:<a@b>\r\nRCPT TO:<open@{DOMAIN}>\r\nDATA\r\n\r\nfirst{lookalike}{second}\r\n.\r\n")
            assert [client.getreply()[0] for _ in range(4)] == [250, 250, 354, 250]
    assert [event["channel"] for event in site.events("") if event["text"].endswith("smuggled")] == ["open"] * 4


def test_what_is_too_large_or_too_nested_is_refused_and_the_connection_goes_on(with_mail):
    site = with_mail(rules=RULES, max_message_bytes=3_000_000, idle_timeout="2s", **NO_MTA)
    to = f"open@{DOMAIN}"
    nested = "".join(f"Content-Type: multipart/mixed; boundary=b{n}\r\n\r\n--b{n}\r\n" for n in range(40_000))
    with connect(site) as client:
        assert offer(client, to, "x" * 3_000_001) == 552
        client.mail("a@b.example"), client.rcpt(to)
        assert client.data(("x" * 998 + "\r\n") * 3001) == (552, b"5.3.4 a message may hold 3000000 bytes; send less")
        assert offer(client, to, nested) == 554
        assert offer(client, to, "\r\n" + "cron says a lot\r\n" * 100_000) == 250
        assert client.docmd("NOOP", "x" * 5000)[0] == 500
    [event] = site.events("open")
    assert event["text"].endswith("[The rest of this mail is too long to show.]")
    with socket.create_connection(("127.0.0.1", client_port(site))) as idle:
        assert idle.makefile().readlines()[-1].startswith("421 ")


@pytest.mark.parametrize("stop", ["kill", "stop"])
def test_mail_through_postfix_is_stored_once_whenever_the_gateway_ends(with_mail, postfix, stop):
    site, texts = with_mail(rules=RULES), [f"mail {number}" for number in range(150)]
    sending = threading.Thread(
        target=lambda: [postfix.send(letter("a@example.org", f"open@{DOMAIN}", it), False) for it in texts]
    )
    sending.start()
    for count in (10, 50, 90):
        eventually(lambda: len(site.events("open")) >= count, f"{count} events")
        getattr(site, stop)()
        site.start()
    sending.join()
    eventually(
        lambda: not [it for it in (postfix.folder / "queue").glob("[adi]*/**/*") if it.is_file()], "an empty queue"
    )
    assert sorted(site.channel("open").received()) == sorted(texts)
