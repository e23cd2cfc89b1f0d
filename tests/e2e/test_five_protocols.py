"""An event comes in by each protocol, and leaves by each. Zephyr, XMPP and mail are the real servers."""

import feedparser
import pytest

from harness import eventually, websub, xmpp, zephyr
from harness.gateway import OPEN_RULES, link
from harness.mail import DOMAIN, letter, reply, text_of

pytestmark = pytest.mark.peers(zephyr=["krb5", "plain"], xmpp=["prosody", "ejabberd"], paired=True)


def test_mail_reaches_a_class_and_a_room_and_a_reply_joins_the_notices_thread(
    name, with_mail, postfix, log_in, listen, people
):
    klass, room, mailbox = listen(name), log_in("carol").join(name), postfix.mailbox("bob")
    links = [link("classes", "campus", [name], "{channel}"), link("rooms", "bot", [name], xmpp.ROOM_REMOTE)]
    site = with_mail(zephyr.adapter(), xmpp.adapter(), *links).wait_up()
    people(site, "bob")[0].subscribe(name, "--endpoint", mailbox.endpoint)
    zephyr.zwrite(name, "printers", "Out of toner")
    notice = mailbox.expect("Out of toner")
    assert notice["From"].addresses[0].display_name == f"{zephyr.shown('alice')} via {name}/printers"

    postfix.send(reply(notice, "bob@example.org", "Ordered"))
    assert klass.wait_for(1) == ["Re: Out of toner\nOrdered"]
    assert (klass.relayed()[0]["instance"], klass.relayed()[0]["fields"][0]) == ("printers", "bob")
    quotation = f"> {zephyr.shown('alice')}: Out of toner\n"
    assert room.wait_for(2)[1] == quotation + "[printers] bob: Re: Out of toner\nOrdered"
    first, second = site.events(name)
    [thread] = [stanza.findtext("{*}thread") for stanza in room.user.stanzas if stanza.find("{*}thread") is not None]
    assert second["thread"] == thread == first["id"]

    room.say("[printers] Thanks", f"<thread>{thread}</thread>")
    mailbox.wait_for(3)
    _, answer, thanks = mailbox.messages()
    assert thanks["References"].split() == [notice["Message-ID"]]
    assert thanks["Subject"] == answer["Subject"] == "Re: Out of toner"


class Reader:
    """One person's endpoint in each protocol. `rows` has what each shows: the author, the subject and the text."""

    def __init__(self, site, person, name, channel, ways):
        postfix, listen, log_in, hook, self.web = ways
        self.name, self.channel, self.mailbox, self.hook = name, channel, postfix.mailbox(name), hook()
        self.personals, self.chats = listen(user=name), log_in(name).chats()
        endpoints = [
            f"zephyr:{zephyr.principal(name)}",
            f"xmpp:{name}@example.org",
            self.mailbox.endpoint,
            self.hook.url,
        ]
        self.subscriptions = [person.subscribe(channel, "--endpoint", endpoint)["id"] for endpoint in endpoints]
        self.follow = lambda: websub.post_form(
            f"{site.api}/websub/hub",
            person.token,
            mode="subscribe",
            topic=f"{site.api}/websub/topics/{channel}",
            callback=f"{self.web.url}/{name}",
            verify="sync",
        )

    def rows(self):
        def split(author, body):
            subject, _, text = body.removesuffix("\n").rpartition("\n")
            return author, subject or None, text

        prefix = f"[{self.channel}] "
        notices = [it["fields"] for it in self.personals.relayed() if it["fields"][-1].startswith(prefix)]
        chats = [it.removeprefix(prefix) for it in self.chats.received() if it and it.startswith(prefix)]
        entries = [it for post in self.web.got("POST", f"/{self.name}") for it in feedparser.parse(post.body).entries]
        events = [it for it in (post.json() for post in self.hook.received()) if it["channel"] == self.channel]
        mails = [it for it in self.mailbox.messages() if it["List-Id"]]

        def titled(author, title, text):
            return author, None if title == text else title, text

        def label(sender):
            return sender["principal"] if sender["verified"] else f"{sender.get('handle', 'feed')} (unverified)"

        return {
            "zephyr": [split(author, body.removeprefix(prefix)) for author, body in notices],
            "xmpp": [split(*line.split(": ", 1)) for line in chats],
            "websub": [titled(it.author, it.title, it.content[0].value) for it in entries],
            "queue": [(label(it["sender"]), it.get("subject"), it["text"]) for it in events],
            "mail": [
                titled(it["From"].addresses[0].display_name.split(" via ")[0], it["Subject"], text_of(it))
                for it in mails
            ],
        }


@pytest.mark.parametrize("secure", [False, True])
def test_each_protocol_reaches_each_once(name, with_mail, postfix, log_in, listen, hook, web, people, secure):
    room = log_in("carol").join(name)
    room.configure(whois="anyone")
    feed = web.serve("/feed", websub.atom())
    links = [
        link("classes", "campus", [name], "{channel}", direction="in"),
        link("rooms", "bot", [name], xmpp.ROOM_REMOTE, direction="in"),
        link("feed", "hub", [name], feed, poll_every="1s"),
    ]
    rules = OPEN_RULES + (f'[channel.{name}]\nsecure = true\nowners = ["frank"]' if secure else "")
    site = with_mail(zephyr.adapter(), xmpp.adapter(), websub.adapter(), *links, rules=rules).wait_up()
    frank, *readers = people(site, "frank", "alice", "bob")
    ways = postfix, listen, log_in, hook, web
    alice, bob = (Reader(site, person, who, name, ways) for person, who in zip(readers, ["alice", "bob"]))
    if secure:
        frank("subscription", "approve", alice.subscriptions[0])
    assert [reader.follow().status for reader in (alice, bob)] == [204, 204]
    eventually(
        lambda: all(it["state"] == "active" for it in readers[0]("subscription", "list")["subscriptions"]), "consent"
    )
    web.wait("GET", "/feed", 2)

    entry = "<entry><id>tag:1</id><title>Über feeds</title><content>by websub ✓</content></entry></feed>"
    table = [
        (lambda: zephyr.zwrite(name, "personal", "by zephyr ✓"), (zephyr.shown("alice"), None, "by zephyr ✓")),
        (lambda: room.say("by xmpp ✓"), ("carol", None, "by xmpp ✓")),
        (
            lambda: web.serve("/feed", websub.atom().replace("</feed>", entry)),
            ("feed (unverified)", "Über feeds", "by websub ✓"),
        ),
        (lambda: site.publish(name, "by queue ✓", subject="Über queues"), ("frank", "Über queues", "by queue ✓")),
        (
            lambda: postfix.send(letter("dave@example.org", f"{name}@{DOMAIN}", "by mail ✓", "Über mail")),
            ("dave", "Über mail", "by mail ✓"),
        ),
        (lambda: site.publish(name, "end"), ("frank", None, "end")),
    ]
    for count, (send, _) in enumerate(table, 1):
        send()
        site.channel(name).wait_for(count)

    for reader in [alice] if secure else [alice, bob]:
        eventually(lambda: all(rows and rows[-1][2] == "end" for rows in reader.rows().values()), reader.rows)
        assert reader.rows() == dict.fromkeys(reader.rows(), [row for _, row in table])
    if secure:
        stops = frank("trace", site.events(name)[-1]["id"])["destinations"]
        assert {stop["state"] for stop in stops if stop.get("principal") == "bob"} == {"denied"}
        assert bob.rows() == dict.fromkeys(bob.rows(), [])
