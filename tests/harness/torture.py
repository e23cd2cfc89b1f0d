"""All five protocols under load, while the gateway and its peers are mistreated. `tests/torture` runs it."""

import argparse
import contextlib
import random
import re
import subprocess
import tempfile
import time
import zlib
from pathlib import Path

import feedparser

from . import eventually, unique, websub, xmpp, zaqar, zephyr
from .cluster import freeze, thaw
from .gateway import Gateway, link
from .ledger import audit, post_until_accepted
from .load import Stream
from .mail import DOMAIN, Postfix, letter
from .network import Weather
from .person import Person
from .torture_changes import Changes
from .torture_files import Files
from .webhook import Hook

# zephyrd and Postfix resend in an order of their own, and a feed has none. Theirs is fixed when the gateway takes them.
ORDERED_AT_SOURCE = "hxq"
ENTRY = "<entry><id>tag:{}</id><content>{}</content></entry>"
RULES = """
    [channel."/"]
    publish = ["authenticated", "link:*"]
    subscribe = ["authenticated"]
    [channel."{name}/vault"]
    secure = true
    owners = ["frank"]
"""


def whole(label):
    """A text that shows whether it came intact. One in eight needs several datagrams."""
    check = zlib.crc32(label.encode())
    return f"{label} ✓" + f" {check:08x}" * (200 if check % 8 == 0 else 1)


def labels(texts):
    found = [re.search(r"\b([a-z]\d{6}|end) ✓.*", text, re.S) for text in texts]
    assert all(it and it[0].split() == whole(it[1]).split() for it in found), "a text was changed or made up"
    return [it[1] for it in found]


class Site:
    """The gateway, with a way in and a way out by each protocol."""

    def __init__(self, folder, cleanup):
        self.name = name = unique("torture")
        self.keep = lambda thing: cleanup.enter_context(contextlib.closing(thing))
        self.postfix, self.web, self.hook = Postfix(cleanup), self.keep(websub.Web()), self.keep(Hook())
        self.zaqar, self.entries = cleanup.enter_context(zaqar.server()), []
        self.queues = [zaqar.connect(self.zaqar).queue(name + way, force_create=True) for way in ("in", "out")]
        self.listener, self.rooms = self.keep(zephyr.Listener(f"{name}out")), []
        self.changes, self.files = Changes(name, self.keep), Files(name, self.keep, self.postfix)
        self.log_in()
        self.web.pages["/feed"] = lambda _: (200, {"Content-Type": websub.ATOM}, self._feed())
        links = [link("feed", "hub", [name], f"{self.web.url}/feed", poll_every="1s"), *self.changes.links()]
        for way in ("in", "out"):
            remotes = {"campus": name + way, "bot": f"xmpp:{name}{way}@{xmpp.ROOMS}?join"}
            links += [link(f"{it}-{way}", it, [name], remote, direction=way) for it, remote in remotes.items()]
            queue = f"{self.zaqar}/v2/queues/{name}{way}"
            links.append(link(f"queue-{way}", "api", [name], queue, direction=way, project=zaqar.PROJECT))
        tables = [zephyr.adapter(), xmpp.adapter(), websub.adapter(), self.postfix.adapter(), *links]
        rules = RULES.format(name=name)
        self.gateway = Gateway(
            folder, *tables, rules=rules, http=websub.reachable(), identity={"mail_domain": "example.org"}
        )
        cleanup.callback(self.gateway.kill)
        self.gateway.start().wait_up()
        self._subscribe(Person(self.gateway, "alice"))
        self.web.wait("GET", "/feed", 2)

    def _subscribe(self, alice):
        self.mailbox, hub = self.postfix.mailbox("alice"), f"{self.gateway.api}/websub"
        self.web.pages["/hangs"] = self._hang
        for endpoint in (self.mailbox.endpoint, self.hook.url, f"{self.web.url}/hangs"):
            alice.subscribe(self.name, "--endpoint", endpoint)
        alice.subscribe(self.changes.name, "--endpoint", self.changes.hook.url)
        alice.subscribe(self.files.name, "--endpoint", self.files.hook.url)
        Person(self.gateway, "bob").subscribe(self.files.name, "--endpoint", self.files.mailbox.endpoint)
        fields = dict(mode="subscribe", topic=f"{hub}/topics/{self.name}", callback=f"{self.web.url}/callback")
        assert websub.post_form(f"{hub}/hub", alice.token, verify="sync", **fields).status == 204
        eventually(
            lambda: {it["state"] for it in alice("subscription", "list")["subscriptions"]} == {"active"}, "consent"
        )

    def _feed(self):
        return websub.atom(links="".join(reversed(self.entries)))

    @staticmethod
    def _hang(request):
        """It agrees to the subscription, and then never answers."""
        code = re.search(rb'"code":"(.*?)"', request.body)
        return (200, {}, code[1]) if code else time.sleep(600)

    def listen_again(self):
        """The same reader, who may hold the first part of a notice."""
        assert self.listener.control("SUBSCRIBE_NODEFS", f"{self.name}out\0*\0\0") == "SERVACK SENT"
        self.changes.listen_again()

    def log_in(self):
        carol = self.keep(xmpp.User("carol"))
        self.room_in = carol.join(f"{self.name}in")
        self.rooms.append(carol.join(f"{self.name}out"))
        self.changes.rooms.append(carol.join(self.changes.name))

    def senders(self):
        """Each returns once the gateway or a peer has taken the message. `v` goes where no destination may look."""

        def notice(label):
            def is_sent():
                return (
                    zephyr.verdict("alice", f"{self.name}in", "personal", b"\0" + whole(label).encode())
                    == "SERVACK SENT"
                )

            eventually(is_sent, "zephyrd to know the gateway")

        def mail(label):
            self.postfix.send_until_taken(letter("dave@example.org", f"{self.name}@{DOMAIN}", whole(label), "Load"))

        def post(channel):
            return lambda label: post_until_accepted([self.gateway.api], channel, whole(label), label)

        return {
            "h": post(self.name),
            "v": post(f"{self.name}/vault"),
            "q": lambda label: zaqar.post(self.queues[0], {"text": whole(label)}),
            "x": lambda label: self.room_in.say(whole(label)),
            "w": lambda label: self.entries.append(ENTRY.format(label, whole(label))),
            "z": notice,
            "m": mail,
            "c": lambda label: self.changes.send(self.gateway, label),
            "f": lambda label: self.files.send(self.gateway, label),
        }

    def stored(self):
        return [event for event in self.gateway.events(self.name) if event["channel"] == self.name]

    def destinations(self):
        """What each has got."""

        def feed():
            return [
                it.content[0].value
                for post in self.web.got("POST", "/callback")
                for it in feedparser.parse(post.body).entries
            ]

        def queue():
            path, texts = f"queues/{self.name}out/messages?limit=20", []
            while messages := (page := zaqar.ask(self.zaqar, "GET", path).json())["messages"]:
                texts += [message["body"]["text"] for message in messages]
                path = page["links"][0]["href"].removeprefix("/v2/")
                if len(messages) < 20:
                    break
            return texts

        return {
            "class": self.listener.received,
            "room": lambda: [text for it in self.rooms for text in it.received()],
            "mailbox": self.mailbox.received,
            "webhook": lambda: [post.json()["text"] for post in self.hook.received()],
            "callback": feed,
            "queue": queue,
        }

    def zephyr_port(self):
        sockets = subprocess.check_output(["ss", "-Huanp"], text=True)
        return int(re.search(rf":(\d+) .*pid={self.gateway.process.pid},", sockets)[1])


class Torture:
    def __init__(self, site, chance):
        self.site, self.chance = site, chance
        self.streams = {prefix: Stream(send, prefix, 0.3) for prefix, send in site.senders().items()}
        self.weather = site.keep(Weather(site.zephyr_port(), chance))

    def kill(self):
        time.sleep(self.chance.uniform(0, 2.5))
        self.site.gateway.kill()
        time.sleep(self.chance.uniform(0, 0.2))
        self.site.gateway.start()

    def restart_postfix(self):
        self.site.postfix.stop()
        time.sleep(1)
        self.site.postfix.start()

    def restart_xmpp(self):
        with self.streams["x"].held(), self._unheard():
            xmpp.server("restart")
            self.site.log_in()

    def restart_zephyrd(self):
        """zephyrd forgets what it has not yet delivered, so that must arrive first."""
        with self.streams["z"].held():
            self._await_stored(self.streams["z"].sent)
            with self._unheard():
                zephyr.restart()
                self.site.listen_again()

    @contextlib.contextmanager
    def _unheard(self):
        """Neither server keeps messages for a reader who is not back yet, so the gateway must not be back first."""
        freeze(self.site.gateway)
        time.sleep(1)
        yield
        thaw(self.site.gateway)

    def _await_stored(self, sent):
        def missing():
            return set(sent) - set(labels(event["text"] for event in self.site.stored()))

        eventually(lambda: not missing(), lambda: f"the gateway to take {sorted(missing())}")

    def settle(self):
        """Returns the number of events, the repeats at each destination, what became of the changes, and the files."""
        sent = {prefix: stream.stop() for prefix, stream in self.streams.items()}
        secrets, site = sent.pop("v"), self.site
        changed, attached = sent.pop("c"), sent.pop("f")
        site.files.settle(site.gateway, attached)
        told = site.changes.settle(site.gateway, changed)
        self._await_stored(sum(sent.values(), []))
        post_until_accepted([site.gateway.api], site.name, whole("end"), "end")
        stored = labels(event["text"] for event in site.stored())
        assert labels(site.gateway.channel(f"{site.name}/vault").received()) == secrets
        for prefix, accepted in sent.items():
            theirs = [label for label in stored if label[0] == prefix]
            assert (
                audit(f"the log, of {prefix},", accepted, theirs if prefix in ORDERED_AT_SOURCE else sorted(theirs))
                == 0
            )
        repeats = {}
        for place, received in site.destinations().items():
            eventually(
                lambda: time.sleep(0.3) or "end" in labels(received()),
                lambda: f"the last event at the {place}, which has {len(received())} of {len(stored)}",
            )
            repeats[place] = audit(f"the {place}", stored, labels(received()))
        assert len({(post.json()["id"], post.json()["text"]) for post in site.hook.received()}) == len(stored)
        return len(stored), repeats, (len(changed), told), len(attached)


def run(folder, cleanup, kills, seed):
    print(f"Seed {seed}", flush=True)
    torture = Torture(Site(folder, cleanup), random.Random(seed))
    restarts = [torture.restart_postfix, torture.restart_xmpp, torture.restart_zephyrd] * (1 + kills // 50)
    blows = [torture.kill] * kills + restarts
    torture.chance.shuffle(blows)
    for blow in blows:
        blow()
    events, repeats, (changed, told), attached = torture.settle()
    return (
        f"Seed {seed}: {kills} kills, {len(restarts)} restarts of peers, datagrams {dict(torture.weather.fates)}\n"
        f"{events} events reached each destination whole and in order. Repeats: {repeats}\n"
        f"{changed} messages were corrected, and as many erased. Those that had arrived were taken back: {told}\n"
        f"{attached} files arrived whole, and as many were erased"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser("tests/torture")
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    with contextlib.ExitStack() as stack:
        report = run(Path(stack.enter_context(tempfile.TemporaryDirectory())), stack, **vars(parser.parse_args()))
    print(report)
