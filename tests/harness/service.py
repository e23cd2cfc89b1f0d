"""The component's settings, and people who use it through slixmpp."""

import asyncio
import inspect
import os
import threading
from xml.etree import ElementTree

import pytest
import slixmpp
from slixmpp.exceptions import IqError, PresenceError

from . import PATIENCE, Collector, eventually, unique
from .xmpp import ATOM, PROTOCOL

DOMAIN, SECOND_DOMAIN = "bridge.example.org", "bridge2.example.org"
RULES = """
    [channel."/"]
    publish = ["authenticated", "link:*"]
    subscribe = ["authenticated"]
    create = ["authenticated"]
"""
_loop = asyncio.new_event_loop()
threading.Thread(target=_loop.run_forever, daemon=True).start()


def adapter(domain=DOMAIN, more=""):
    return f"""
        [adapter.service]
        type = "xmpp-component"
        domain = "{domain}"
        server = "127.0.0.1:{os.environ["XMPP_COMPONENT_PORT"]}"
        secret = "{os.environ["XMPP_SECRET"]}"
        {more}
    """


def run(call, *arguments, **options):
    """Calls slixmpp on its own thread."""

    async def inside():
        result = call(*arguments, **options)
        return await result if inspect.isawaitable(result) else result

    return asyncio.run_coroutine_threadsafe(inside(), _loop).result(PATIENCE)


def note(text):
    payload = ElementTree.Element("{urn:example:note}note")
    payload.text = text
    return payload


def error_in(stanza):
    """As `type condition` or `type condition detail`."""
    error = stanza.find("{*}error")
    names = [child.tag.split("}")[1] for child in error]
    return " ".join([error.get("type"), *(name for name in names if name != "text")])


def refused(call, *arguments, **options):
    with pytest.raises((IqError, PresenceError)) as caught:
        call(*arguments, **options)
    return error_in((caught.value.iq if caught.type is IqError else caught.value.presence).xml)


def values_in(parent):
    fields = parent.findall(".//{jabber:x:data}field")
    return {field.get("var"): "\n".join(value.text or "" for value in field.findall("{*}value")) for field in fields}


def text_of(item):
    return item.findtext(f"{{{ATOM}}}entry/{{*}}content") or item.findtext("{*}note")


class Client:
    def __init__(self, user, domain=DOMAIN):
        self.user, self.domain, self.stanzas = user, domain, []
        self.bare, self.jid = f"{user}@example.org", f"{user}@example.org/{unique('device')}"
        run(self._log_in)
        self.sync("example.org")
        self.stanzas.clear()

    async def _log_in(self):
        self.xmpp = slixmpp.ClientXMPP(self.jid, os.environ["XMPP_PASSWORD"])
        for number in (4, 30, 45, 50, 59, 60, 199):
            self.xmpp.register_plugin(f"xep_{number:04}")
        self.xmpp.ca_certs, self.xmpp.auto_subscribe = os.environ["XMPP_CA_FILE"], False
        self.xmpp.add_filter("in", lambda stanza: self.stanzas.append(stanza.xml) or stanza)
        self.xmpp.connect(("127.0.0.1", int(os.environ["XMPP_C2S_PORT"])))
        await self.xmpp.wait_until("session_start", PATIENCE)
        await self.xmpp.get_roster()

    def online(self, show=None):
        run(self.xmpp.send_presence, pshow=show)
        self.sync("example.org")
        return self

    def close(self):
        run(self.xmpp.abort)
        # slixmpp leaves it running.
        run(self.xmpp._run_out_filters.cancel)

    def log_out(self):
        run(self.xmpp.disconnect)

    def forget_bot(self):
        if self.xmpp.client_roster.has_jid(self.domain):
            run(self.xmpp.update_roster, self.domain, subscription="remove")

    def sync(self, to=None):
        """All that we sent there before has been handled."""
        run(self.xmpp["xep_0199"].send_ping, to or self.domain)

    def send(self, xml):
        run(self.xmpp.send_raw, xml)

    def ask(self, kind, xml, to=None):
        return run(
            lambda: self.xmpp.make_iq(ito=to or self.domain, itype=kind).append(ElementTree.fromstring(xml)).send()
        ).xml

    def ask_pubsub(self, kind, xml, namespace="pubsub"):
        return self.ask(kind, f"<pubsub xmlns='{PROTOCOL}/{namespace}'>{xml}</pubsub>")

    def pubsub(self, method, *arguments, **options):
        return run(getattr(self.xmpp["xep_0060"], method), self.domain, *arguments, **options).xml

    def disco(self, kind, jid=None, node=None):
        return run(getattr(self.xmpp["xep_0030"], f"get_{kind}"), jid or self.domain, node=node).xml

    def form(self, form_type, **fields):
        form = self.xmpp["xep_0004"].make_form("submit")
        form.add_field("FORM_TYPE", "hidden", value=f"{PROTOCOL}/pubsub#{form_type}")
        for name, value in fields.items():
            form.add_field(name if name[0] == "{" else f"pubsub#{name}", "text-multi", value=str(value))
        return form

    def found(self, path, sender=""):
        return [
            stanza
            for stanza in self.stanzas
            if stanza.find(path) is not None and stanza.get("from", "").startswith(sender)
        ]

    def expect(self, path, sender="", count=1):
        """The last of `count` stanzas that hold something."""
        return eventually(lambda: self.found(path, sender)[count - 1 :], f"{self.user} to get {path} from {sender}")[0]

    def message(self, to, text, kind="chat", extra=""):
        id = unique("m")
        self.send(f"<message to='{to}' type='{kind}' id='{id}'><body>{text}</body>{extra}</message>")
        return id

    def answer_to(self, id):
        return eventually(lambda: [stanza for stanza in self.stanzas if stanza.get("id") == id], f"an answer to {id}")[
            0
        ]

    def node(self, name):
        return Node(self, name)

    def room(self, channel):
        return Room(self, f"#{channel}@{self.domain}")

    def chat(self, name=None):
        return Chat(self, f"{name}@{self.domain}" if name else self.domain)


class Node(Collector):
    """`received` has the text of each item that was announced."""

    def __init__(self, client, name):
        self.client, self.name = client, name

    def __getattr__(self, method):
        return lambda *arguments, **options: self.client.pubsub(method, self.name, *arguments, **options)

    def create(self, **fields):
        self.create_node(self.client.form("node_config", **fields) if fields else None)
        return self

    def configure(self, **fields):
        self.set_node_config(self.client.form("node_config", **fields))

    def follow(self, **fields):
        answer = self.subscribe(bare=False, options=self.client.form("subscribe_options", **fields) if fields else None)
        self.state = answer.find(".//{*}subscription").get("subscription")
        return self

    def set_options(self, **fields):
        self.set_subscription_options(self.client.jid, self.client.form("subscribe_options", **fields))

    def say(self, text, id=None, **options):
        form = self.client.form("publish-options", **options) if options else None
        return self.publish(id=id, payload=note(text), options=form).find(".//{*}item").get("id")

    def stored(self, **options):
        return [(item.get("id"), text_of(item)) for item in self.get_items(**options).findall(".//{*}item")]

    def ids(self, **options):
        return [id for id, _ in self.stored(**options)]

    def appoint(self, **roles):
        self.modify_affiliations([(f"{user}@example.org", role) for user, role in roles.items()])

    def roles(self):
        listed = self.get_node_affiliations().findall(".//{*}affiliation")
        return {entry.get("jid").split("@")[0]: entry.get("affiliation") for entry in listed}

    def subscribers(self):
        return [entry.get("jid") for entry in self.get_node_subscriptions().findall(".//{*}subscription")]

    def expect(self, kind, inside="", count=1):
        path = f"{{*}}event/{{*}}{kind}[@node='{self.name}']{inside}"
        return self.client.expect(path, count=count)

    def received(self):
        lists = [stanza.find("{*}event/{*}items") for stanza in self.client.found("{*}event/{*}items")]
        ours = [items for items in lists if f"{items.get('node')}/".startswith(f"{self.name}/")]
        return [text_of(item) for items in ours for item in items.findall("{*}item")]


class Room(Collector):
    """`received` has each line as `nick: text`."""

    def __init__(self, client, jid):
        self.client, self.jid = client, jid

    def join(self, nick=None, **history):
        self.nick = nick or self.client.user
        run(self.client.xmpp["xep_0045"].join_muc_wait, slixmpp.JID(self.jid), self.nick, **history)
        return self

    def say(self, text, extra=""):
        return self.client.answer_to(self.client.message(self.jid, text, "groupchat", extra))

    def ping(self):
        self.client.sync(f"{self.jid}/{self.nick}")

    def expect_presence(self, nick, *codes, kind="unavailable"):
        def matches(stanza):
            has = {status.get("code") for status in stanza.findall(".//{*}x/{*}status")}
            return stanza.tag.endswith("presence") and stanza.get("type") == kind and has == set(map(str, codes))

        found = self.client.found
        return eventually(lambda: list(filter(matches, found("{*}x", f"{self.jid}/{nick}"))), f"{nick} with {codes}")[0]

    def received(self):
        lines = self.client.found("{*}body", self.jid + "/")
        return [f"{line.get('from').split('/', 1)[1]}: {line.findtext('{*}body')}" for line in lines]


class Chat(Collector):
    def __init__(self, client, jid):
        self.client, self.jid = client, jid

    def received(self):
        return [
            stanza.findtext("{*}body")
            for stanza in self.client.found("{*}body", self.jid)
            if stanza.get("type") != "error"
        ]

    def ask(self, command):
        """All that the bot says before it has answered a ping."""
        earlier = len(self.received())
        self.client.message(self.jid, command)
        self.client.sync()
        return "\n".join(self.received()[earlier:])
