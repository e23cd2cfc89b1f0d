"""Each kind of change, from each protocol that has it, as every other protocol shows it."""

import contextlib
import re

import feedparser
import pytest

from harness import eventually, service, websub, xmpp, zephyr
from harness.gateway import TOKEN, http, link
from harness.mail import reply, text_of
from harness.phone import Phone

pytestmark = pytest.mark.peers(zephyr=["krb5"], xmpp=["prosody", "ejabberd"])

SOURCES = {
    "reply": ["api", "linked", "hosted", "mail"],
    "correction": ["api", "linked", "hosted"],
    "deletion": ["api", "linked", "hosted"],
    "reaction": ["api", "linked", "hosted"],
    "action": ["api", "linked", "hosted", "zephyr"],
}
AUTHORS = {"api": "frank", "linked": "carol", "hosted": "alice", "mail": "bob", "zephyr": "alice"}

# What each place shows of a change by WHO. The message that it names says "db1", and is frank's unless WHO must own it.
SHOWN = {
    "reply": {
        "api": ["reply to it: yes"],
        "linked": ["reply to it: WHO: yes"],
        "hosted": ["reply to it: yes"],
        "zephyr": ["> frank: db1\nyes"],
        "mail": ["reply to it: yes"],
        "feed": ["db1", "between", "reply to it: yes"],
    },
    "correction": {
        "api": ["replaces it: db2"],
        "linked": ["replaces it: WHO: db2"],
        "hosted": ["replaces it: db2"],
        "zephyr": ["(corrected) db2"],
        "mail": ["reply to it: (corrected) db2"],
        "feed": ["between", "db2"],
    },
    "deletion": {
        "api": ["deletion of it"],
        "linked": ["deletion of it"],
        "hosted": ["deletion of it"],
        "zephyr": ["(deleted a message of TIME)"],
        "mail": [],
        "feed": ["between"],
    },
    "reaction": {
        "api": ["reaction to it: 👍"],
        "linked": ["reaction to it: 👍"],
        "hosted": ["reaction to it: 👍"],
        "zephyr": [],
        "mail": [],
        "feed": ["db1", "between"],
    },
    "action": {
        "api": ["action: waves"],
        "linked": ["* WHO waves"],
        "hosted": ["/me waves"],
        "zephyr": ["* WHO waves"],
        "mail": ["* WHO waves"],
        "feed": ["db1", "between", "* WHO waves"],
    },
}


class Place:
    """`items` are all that it has shown. Each has its `text`, and `describe` says how it relates to another."""

    def begin(self):
        self.start = len(self.items())

    def shown(self):
        return self.items()[self.start :]

    def expect(self, text):
        return eventually(lambda: [it for it in self.shown() if it["text"].endswith(text)], f"{text} at {self}")[0]

    def changes(self, message):
        after = self.shown().index(self.expect("between")) + 1
        before = self.shown().index(self.expect("end"))
        return [self.describe(it, message) for it in self.shown()[after:before]]


class Api(Place):
    def __init__(self, site, channel):
        self.site, self.channel = site, channel

    def items(self):
        """It keeps what it has read, as a poller does, since a deleted message leaves the log."""
        self.read = getattr(self, "read", [])
        after = {"after": self.read[-1]["cursor"]} if self.read else {}
        self.read += [{"text": ""} | it for it in self.site.events(self.channel, changes="true", **after)]
        return self.read

    def describe(self, item, message):
        if item.get("target") == message["id"]:
            return "deletion of it" if item["kind"] == "deletion" else f"reaction to it: {''.join(item['reactions'])}"
        leads = {"replaces": "replaces it: ", "reply_to": "reply to it: "}
        lead = next((lead for field, lead in leads.items() if item.get(field) == message["id"]), "")
        return ("action: " if item.get("action") else lead) + item["text"]

    def say(self, text):
        self.site.publish(self.channel, text)

    def change(self, kind, message):
        path = f"messages/{message['id']}"
        if kind == "deletion":
            assert self.site.ask(TOKEN, "DELETE", path).status == 200
        elif kind == "reaction":
            assert self.site.ask(TOKEN, "PUT", f"{path}/reactions", {"reactions": ["👍"]}).status == 200
        elif kind == "action":
            self.site.publish(self.channel, "waves", action=True)
        elif kind == "reply":
            self.site.publish(self.channel, "yes", reply_to=message["id"])
        else:
            self.site.publish(self.channel, "db2", replaces=message["id"])


class Room(Place):
    def __init__(self, thread):
        self.thread = thread

    def items(self):
        return self.thread.messages()

    def describe(self, item, message):
        if item["retracts"] == message["stanza_id"]:
            return "deletion of it"
        if item["reacts_to"] == message["stanza_id"]:
            return f"reaction to it: {''.join(item['reactions'])}"
        if item["replaces"] == message["id"] and item["from"] == message["from"]:
            return f"replaces it: {item['text']}"
        return ("reply to it: " if item["reply_to"] == message["stanza_id"] else "") + item["text"]

    def say(self, text):
        self.thread.do("say", text=text)

    def change(self, kind, message):
        target = message["stanza_id"]
        commands = {
            "reply": ("reply", dict(text="yes", parent=target, author=message["from"], quoted=message["text"])),
            "correction": ("correct", dict(text="db2", target=message["id"])),
            "deletion": ("retract", dict(target=target)),
            "reaction": ("react", dict(target=target, reactions=["👍"])),
            "action": ("say", dict(text="/me waves")),
        }
        command, arguments = commands[kind]
        self.thread.do(command, **arguments)


class Class(Place):
    def __init__(self, listener, name):
        self.listener, self.name = listener, name

    def items(self):
        return [{"text": text} for text in self.listener.received()]

    def describe(self, item, _):
        return re.sub(r"(\d+-\d+-\d+ )?\d\d:\d\d", "TIME", item["text"])

    def change(self, *_):
        zephyr.zwrite(self.name, "personal", "/me waves")


class Mail(Place):
    def __init__(self, postfix, mailbox):
        self.postfix, self.mailbox = postfix, mailbox

    def items(self):
        return [{"text": text_of(it), "mail": it} for it in self.mailbox.messages() if it["List-Id"]]

    def describe(self, item, message):
        is_reply = item["mail"]["In-Reply-To"] == message["mail"]["Message-ID"]
        return ("reply to it: " if is_reply else "") + item["text"].splitlines()[0]

    def change(self, _, message):
        self.postfix.send(reply(message["mail"], "bob@example.org", "yes", Subject=None))


def feed_of(site, channel):
    """The texts between the last two ends, in the order of their updates."""
    answer = http(f"{site.api}/websub/topics/{channel}", headers={"Authorization": f"Bearer {TOKEN}"})
    entries = sorted(reversed(feedparser.parse(answer.body).entries), key=lambda it: it.updated)
    texts = {it.id: it.content[0].value for it in entries}
    ends = [-1] + [number for number, it in enumerate(entries) if texts[it.id] == "end"]

    def describe(entry):
        is_reply = texts.get(entry.get("thr_in-reply-to", {}).get("ref")) == "db1"
        return ("reply to it: " if is_reply else "") + texts[entry.id]

    return [describe(it) for it in entries[ends[-2] + 1 : ends[-1]]]


@pytest.fixture
def phone(cleanup):
    return lambda user: cleanup.enter_context(contextlib.closing(Phone(user)))


def test_each_change_from_each_protocol_reads_rightly_in_every_other(
    name, with_mail, postfix, listen, log_in, phone, people
):
    log_in("bob").join(name).configure(whois="anyone")
    linked = phone("carol").join(f"{name}@{xmpp.ROOMS}")
    listener, mailbox = listen(name), postfix.mailbox("bob")
    links = [link("classes", "campus", [name], "{channel}"), link("rooms", "bot", [name], xmpp.ROOM_REMOTE)]
    site = with_mail(zephyr.adapter(), xmpp.adapter(), service.adapter(), websub.adapter(), *links).wait_up()
    people(site, "bob")[0].subscribe(name, "--endpoint", mailbox.endpoint)
    places = {
        "api": Api(site, name),
        "linked": Room(linked),
        "hosted": Room(phone("alice").join(f"#{name}@{service.DOMAIN}")),
        "zephyr": Class(listener, name),
        "mail": Mail(postfix, mailbox),
    }

    def say(source, text):
        """Returns the message as each place shows it."""
        places[source].say(text)
        return {where: place.expect(text) for where, place in places.items()}

    for kind, source in [(kind, source) for kind, sources in SOURCES.items() for source in sources]:
        for place in places.values():
            place.begin()
        message = say(source if kind in ("correction", "deletion") else "api", "db1")
        say("api", "between")
        places[source].change(kind, message[source])
        eventually(lambda: len(places["api"].shown()) == 3, f"the {kind} from {source}")
        say("api", "end")

        shown = {where: place.changes(message[where]) for where, place in places.items()}
        shown["feed"] = feed_of(site, name)
        expected = {where: [it.replace("WHO", AUTHORS[source]) for it in lines] for where, lines in SHOWN[kind].items()}
        # Nothing goes back by the link that it came in on. A linked room shows its occupant's own words.
        if source in ("linked", "zephyr"):
            expected[source] = [it.replace("carol: ", "").replace("* carol", "/me") for it in expected[source]]
            expected["zephyr"] *= source != "zephyr"
        assert shown == expected, f"the {kind} from {source}"


def test_personals_cross_with_their_changes_and_receipts(gateway, phone):
    site = gateway(service.adapter(), rules=service.RULES).start().wait_up()
    carol, alice = phone("carol").chat(f"alice@{service.DOMAIN}"), phone("alice").chat(f"carol@{service.DOMAIN}")
    for user in ("carol", "alice"):
        token = site.ask(TOKEN, "POST", "tokens", {"principal": user}).json()["token"]
        request = {"channel": "message", "audience": "personal", "endpoint": f"xmpp:{user}@example.org"}
        assert site.ask(token, "POST", "subscriptions", request).status == 201

    def next_with(thread, field):
        return eventually(lambda: [it for it in thread.messages() if it[field]], f"a message with {field}")[0]

    own = carol.do("say", text="db1", receipt=True)
    theirs = next_with(alice, "text")["id"]
    eventually(lambda: own in [it["receipt"] for it in carol.phone.messages], "the receipt")
    alice.do("reply", text="why?", parent=theirs, author=alice.jid, quoted="db1")
    alice.do("react", target=theirs, reactions=["👍"])
    assert [next_with(carol, "reply_to")[field] for field in ("reply_to", "text")] == [own, "why?"]
    assert next_with(carol, "reacts_to")["reacts_to"] == own
    carol.do("correct", text="db2", target=own)
    assert [next_with(alice, "replaces")[field] for field in ("replaces", "text")] == [theirs, "db2"]
    carol.do("retract", target=own)
    assert next_with(alice, "retracts")["retracts"] == theirs


def test_a_phone_pages_through_a_hosted_rooms_archive_and_an_owner_moderates(hosting, phone, name):
    site = hosting(f'[channel.{name}]\nowners = ["alice"]')
    ids = [site.publish(name, f"line {number}")["id"] for number in range(8)]
    room = phone("alice").join(f"#{name}@{service.DOMAIN}")
    room.do("moderate", target=ids[2])
    eventually(lambda: [it for it in room.messages() if it["retracts"] == ids[2] and it["is_moderated"]], "the notice")
    archive = room.do("archive")
    assert [it["text"] for it in archive[:8] if not it["is_tombstone"]] == [f"line {n}" for n in range(8) if n != 2]
    assert archive[2]["is_tombstone"] and [it["retracts"] for it in archive[8:]] == [ids[2]]
