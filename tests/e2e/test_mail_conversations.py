"""Replies, corrections and deletions by mail, through Postfix."""

import smtplib

import pytest

from harness import eventually
from harness.gateway import TOKEN
from harness.mail import DOMAIN, connect, letter, reply, text_of

HELP = f"help@{DOMAIN}"
ANYONE_WRITES = '[channel."/"]\npublish = ["anyone"]\nsubscribe = ["authenticated"]\n'


def say(person, channel, text, **fields):
    answer = person.gateway.call(channel, dict(text=text, **fields), token=person.token)
    assert answer.status == 201, answer
    return answer.json()["id"]


def delete(site, id):
    assert site.ask(TOKEN, "DELETE", f"messages/{id}").status == 200


def arrival(mailbox, words):
    """The mail whose text starts with these words."""

    def found():
        return [message for message in mailbox.messages() if text_of(message).startswith(words)]

    return eventually(found, lambda: f"{words!r}; got {mailbox.received()}")[0]


def event_of(site, text):
    return eventually(lambda: [event for event in site.events("help") if event["text"] == text], text)[0]


def refusal(site, message, token=None):
    with connect(site) as client, pytest.raises(smtplib.SMTPException) as raised:
        if token:
            client.login("x", token)
        client.send_message(message)
    if isinstance(raised.value, smtplib.SMTPRecipientsRefused):
        [(code, why)] = raised.value.recipients.values()
    else:
        code, why = raised.value.args
    return f"{code} {why.decode()}"


def test_in_reply_to_and_reply_to_map_to_each_other_however_old_the_parent(with_mail, postfix, people):
    site, mailbox = with_mail(rules=ANYONE_WRITES), postfix.mailbox("bob")
    alice, bob = people(site, "alice", "bob")
    bob.subscribe("help", "--endpoint", mailbox.endpoint)
    first = letter("carol@example.org", f"help+printers@{DOMAIN}", "No toner", "Printer")
    postfix.send(first)
    root, root_mail = event_of(site, "No toner"), arrival(mailbox, "No toner")
    site.call("help/printers", [dict(text="filler", recipient="frank")] * 300)
    site.kill()
    site.start()

    # The author's own copy has the id that it came with, and the reply moves down to its parent.
    postfix.send(letter("carol@example.org", HELP, "Cyan\n\n> No toner", In_Reply_To=first["Message-ID"]))
    second = event_of(site, "Cyan")
    assert (second["channel"], second["reply_to"]) == ("help/printers", root["id"])
    third = say(alice, "help", "orders it", reply_to=second["id"], action=True)
    action = arrival(mailbox, "* alice orders it")
    chain = [first["Message-ID"], root_mail["Message-ID"], arrival(mailbox, "Cyan")["Message-ID"]]
    assert (action["Subject"], action["In-Reply-To"], action["References"].split()) == ("Re: Printer", chain[2], chain)

    say(alice, "help", "orders two", replaces=third, action=True)
    corrected = arrival(mailbox, "(corrected) * alice orders two")
    assert (corrected["Subject"], corrected["In-Reply-To"]) == ("Re: Printer", action["Message-ID"])
    postfix.send(reply(corrected, "bob@example.org", "Thanks"))
    assert event_of(site, "Thanks")["reply_to"] == third

    # A stranger may write but not read, so their mail is in the thread and gives no reader a quotation.
    postfix.send(reply(action, "zoe@elsewhere.example", "Me too"), signed=False)
    strangers = event_of(site, "Me too")
    assert (strangers["thread"], strangers.get("reply_to")) == (root["thread"], None)
    assert arrival(mailbox, "Me too")["In-Reply-To"] == action["Message-ID"]


def test_a_subject_is_taken_only_from_a_parent_that_the_reader_may_see(with_mail, postfix, people):
    site, mailbox = with_mail('[channel."help/vault"]\nsecure = true\nowners = ["frank"]'), postfix.mailbox("bob")
    frank, bob = people(site, "frank", "bob")
    bob.subscribe("help", "--endpoint", mailbox.endpoint)
    secret = say(frank, "help/vault", "hunter2")
    say(frank, "help/open", "apart", reply_to=secret)
    say(frank, "help", "by thread", thread=secret)
    say(frank, "help", "by the thread of a personal", thread=say(frank, "help", "hunter2", recipient="bob"))
    mailbox.wait_for(3)

    frank("backlog", "pause", mailbox.endpoint)
    doomed = say(frank, "help", "hunter2")
    say(frank, "help", "an orphan", reply_to=doomed)
    delete(site, doomed)
    frank("backlog", "resume", mailbox.endpoint)
    texts = ["apart", "by thread", "by the thread of a personal", "an orphan"]
    assert mailbox.wait_for(4) == texts
    assert [message["Subject"] for message in mailbox.messages()] == texts
    assert doomed in mailbox.messages()[-1]["In-Reply-To"]


def test_what_waits_goes_as_it_now_stands_alone_or_in_a_digest(with_mail, postfix, people):
    site, prompt, late, digests = with_mail(), *map(postfix.mailbox, ["bob", "carol", "dave"])
    frank, alice, bob, carol, dave = people(site, "frank", "alice", "bob", "carol", "dave")
    bob.subscribe("help", "--endpoint", prompt.endpoint)
    waiting = {carol: late.endpoint, dave: digests.endpoint + "?digest=1s"}
    for person, endpoint in waiting.items():
        person.subscribe("help", "--endpoint", endpoint)
        frank("backlog", "pause", endpoint)
    sent = letter("alice@example.org", HELP, "reboot db1", "Tonight")
    sent.add_alternative("<p>reboot db1</p>", subtype="html")
    postfix.send(sent)
    arrival(prompt, "reboot db1")
    order = event_of(site, "reboot db1")["id"]
    say(alice, "help", "reboot db2", replaces=order)
    secret = say(alice, "help", "hunter2")
    arrival(prompt, "hunter2")
    delete(site, secret)
    assert bob.ask("PUT", f"messages/{order}/reactions", {"reactions": ["👍"]}).status < 300
    say(alice, "help", "end")
    assert prompt.until("end") == ["reboot db1", "(corrected) reboot db2", "hunter2"]

    for endpoint in waiting.values():
        frank("backlog", "resume", endpoint)
    assert late.until("end") == ["reboot db2"]
    eventually(lambda: "".join(digests.received()).endswith("end"), "the digest")
    lines = [line.strip() for text in digests.received() for line in text.splitlines() if line.startswith("  ")]
    assert lines == ["Tonight", "reboot db2", "end"]
    assert not any(b"db1" in message.raw for message in late.messages() + digests.messages())


def test_an_answer_to_a_personal_mail_reaches_its_sender_alone(with_mail, postfix, people):
    site, hers, his, digests = with_mail(rules=ANYONE_WRITES), *map(postfix.mailbox, ["alice", "bob", "dave"])
    alice, bob, dave = people(site, "alice", "bob", "dave")
    for person, endpoint in {alice: hers.endpoint, bob: his.endpoint, dave: digests.endpoint + "?digest=1s"}.items():
        person.subscribe("help", "--personal", "--endpoint", endpoint)
    question = say(alice, "help", "Lunch?", recipient="bob")
    got = arrival(his, "Lunch?")
    assert got["List-Post"] == "NO"
    answer = reply(got, "bob@example.org", "Yes", In_Reply_To=None, References=None)
    postfix.send(answer)
    postfix.send(reply(arrival(hers, "Yes"), "alice@example.org", "Noon"))
    assert got["Message-ID"] in arrival(his, "Noon")["References"]

    # The address proves nobody's name.
    postfix.send(reply(got, "bob@example.org", "Forged"), signed=False)
    arrival(hers, "Forged")
    shown = [(it["text"], it["sender"]["verified"], it.get("reply_to")) for it in alice.events("help", "--personal")]
    assert shown == [("Yes", True, question), ("Forged", False, None)]

    say(alice, "help", "For dave", recipient="dave")
    digest = digests.expect("Digest")
    assert "nobody reads this address" in refusal(site, reply(digest, "dave@example.org", "Hm"))
    delete(site, question)
    assert refusal(site, reply(got, "bob@example.org", "Late")).startswith("550 5.1.1 the personal message")
    for cited in (got, answer, digest):
        for token in (None, bob.token):
            public = letter("bob@example.org", HELP, "Oops", In_Reply_To=cited["Message-ID"])
            assert refusal(site, public, token).startswith("550 5.7.1 not allowed: this answers a personal mail")
    assert site.events("help") == []


def test_an_answer_is_refused_if_the_sender_cannot_be_reached(with_mail, postfix, people):
    site, mailbox = with_mail(), postfix.mailbox("bob")
    frank, bob, carol = people(site, "frank", "bob", "carol")
    bob.subscribe("help", "--personal", "--endpoint", mailbox.endpoint)
    say(carol, "help", "Goodbye", recipient="bob")
    answer = reply(arrival(mailbox, "Goodbye"), "bob@example.org", "Wait")
    assert refusal(site, answer).startswith("550 5.7.1")
    frank("token", "revoke", carol.token_id)
    assert "takes no personal messages" in refusal(site, answer, bob.token)


def test_a_late_answer_does_not_bring_a_deleted_message_back(with_mail, postfix, people):
    site, mailbox = with_mail(rules=ANYONE_WRITES), postfix.mailbox("bob")
    [bob] = people(site, "bob")
    bob.subscribe("help", "--endpoint", mailbox.endpoint)
    sent = letter("alice@example.org", HELP, "it is hunter2", "hunter2")
    postfix.send(sent)
    with connect(site) as client:
        client.send_message(sent, to_addrs=[f"staff@{DOMAIN}"])
    copy = arrival(mailbox, "it is hunter2")
    delete(site, event_of(site, "it is hunter2")["id"])
    for cited in (copy, sent):
        late = letter("bob@example.org", HELP, "Ok\n> it is hunter2", "Re: hunter2", In_Reply_To=cited["Message-ID"])
        assert refusal(site, late).startswith("550 5.7.1 not allowed: this answers a deleted message")
    assert site.events("help") == []
