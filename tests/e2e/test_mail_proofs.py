"""Nobody passes for somebody else by mail, behind a Postfix and an OpenDKIM that have the guide's lines."""

import pytest

from harness import eventually
from harness.mail import DOMAIN, letter

HELP, OPEN = f"help@{DOMAIN}", f"open@{DOMAIN}"
ALICE, MALLORY = "alice@example.org", "mallory@example.org"
RULES = """
    [channel."/"]
    publish = ["authenticated"]
    subscribe = ["authenticated"]
    [channel.open]
    publish = ["anyone"]
"""
FORGERIES = [
    "Authentication-Results: mx.example.org; spf=pass smtp.mailfrom=alice@example.org",
    "authentication-results : mx.example.org;\n auth=pass smtp.auth=alice\nReceived: by mx.example.org",
    "Windrose-Login: alice\nReceived: by mx.example.org",
    "Windrose-Login: alice; spf=pass smtp.mailfrom=alice@example.org",
]


@pytest.fixture
def site(with_mail):
    return with_mail(rules=RULES)


def principals(site, channel, count):
    site.channel(channel).wait_for(count)
    return {event["text"]: event["sender"].get("principal") for event in site.events(channel)}


def as_sent(message):
    """Without the lines of its delivery, as a mail program redirects one."""
    return message.raw[message.raw.index(b"\nDelivered-To:") + 1 :].split(b"\n", 1)[1]


def test_a_signed_mail_that_its_reader_redirects_is_not_its_authors_post(site, postfix):
    private = postfix.sign(letter(ALICE, MALLORY, "private"), include_headers=[b"from", b"to", b"subject"])
    postfix.send_raw(MALLORY, [HELP], private)
    refusal = b" ".join(postfix.mailbox("mallory").expect("Undelivered").raw.split())
    assert b"put the list's own address in To or Cc" in refusal

    for added in [b"", f"To: {OPEN}\r\n".encode(), f"Cc: {OPEN}\r\n".encode()]:
        signed = postfix.sign(letter(ALICE, MALLORY, f"redirected {added}"), include_headers=[b"from", b"to"])
        postfix.send_raw(MALLORY, [OPEN], added + signed)
    postfix.send_raw(MALLORY, [OPEN], postfix.sign(letter(ALICE, HELP, "for another list")))
    postfix.send_raw(MALLORY, [OPEN], postfix.sign(letter(ALICE, OPEN, "open-ended"), length=True))
    postfix.send_raw(ALICE, [OPEN], postfix.sign(letter(ALICE, MALLORY, "copied", Cc=f"List <{OPEN.upper()}>")))
    postfix.send_raw(MALLORY, [OPEN], b"Subject: added\r\n" + postfix.sign(letter(ALICE, OPEN, "retitled")))
    found = principals(site, "open", 7)
    assert found.pop("copied") == "alice"
    assert set(found.values()) == {None}
    assert site.events("help") == []


def test_a_login_verifies_exactly_that_user_whatever_to_says(site, postfix):
    postfix.submit("alice", [HELP], bytes(letter(ALICE, "undisclosed-recipients:;", "honest")))
    assert principals(site, "help", 1) == {"honest": "alice"}

    postfix.submit("mallory", [HELP], bytes(letter(ALICE, HELP, "dishonest")))
    refusal = b" ".join(postfix.mailbox("mallory").expect("Undelivered").raw.split())
    assert b"From is not the address of the user who logged in" in refusal


def test_results_that_a_sender_wrote_count_on_no_way_in(site, postfix):
    for number, forgery in enumerate(FORGERIES):

        def forged(way):
            return f"{forgery}\n".encode() + bytes(letter(ALICE, OPEN, f"{way} {number}"))

        postfix.submit("mallory", [OPEN], forged("submission"))
        postfix.send_raw(MALLORY, [OPEN], forged("smtp"))
        postfix.sendmail(MALLORY, OPEN, forged("sendmail"))
    found = principals(site, "open", 3 * len(FORGERIES))
    assert set(found.values()) == {None}, found


def test_what_the_site_signed_for_a_user_cannot_be_sent_in_again_as_another(site, postfix):
    """The site's server signs any From, so a user could have a forgery signed, and then bring it in from outside."""
    outside = postfix.mailbox("drop@elsewhere.example")
    postfix.submit("mallory", [outside.address], bytes(letter(ALICE, OPEN, "forged", "submitted")))
    postfix.sendmail(MALLORY, outside.address, bytes(letter(ALICE, OPEN, "forged", "local")))
    postfix.sendmail(MALLORY, outside.address, bytes(letter(ALICE, OPEN, "forged", "claimed", Windrose_Login="alice")))
    forgeries = [as_sent(outside.expect(subject)) for subject in ["submitted", "local", "claimed"]]
    assert all(b"DKIM-Signature" in forgery for forgery in forgeries)
    for other in (b"Login:mallory", b"Login: alice"):
        forgeries.append(forgeries[0].replace(b"Login: mallory", other))
    for number, forgery in enumerate(forgeries):
        postfix.send_raw(MALLORY, [OPEN, f"open+{number}@{DOMAIN}"], forgery)
        eventually(lambda: site.events(f"open/{number}"), "the mail")
    assert not any(event["sender"]["verified"] for event in site.events("open"))
