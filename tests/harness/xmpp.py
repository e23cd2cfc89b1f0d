"""People on the server that `tests/lab/xmpp` runs. They write raw XML, so that they can write any."""

import base64
import contextlib
import json
import os
import socket
import subprocess
import threading
from pathlib import Path
from xml.etree import ElementTree
from xml.sax.saxutils import escape, quoteattr

from . import Collector, eventually, unique

ROOMS, PUBSUB = "rooms.example.org", "pubsub.example.org"
ROOM_REMOTE, NODE_REMOTE = f"xmpp:{{channel}}@{ROOMS}?join", f"xmpp:{PUBSUB}?;node={{channel}}"
ATOM = "http://www.w3.org/2005/Atom"
PROTOCOL = "http://jabber.org/protocol"


def is_prosody():
    return os.environ["XMPP_SERVER"] == "prosody"


def adapter(user="gateway", **changes):
    keys = {
        "type": "xmpp-client",
        "jid": f"{user}@example.org",
        "password": os.environ["XMPP_PASSWORD"],
        "server": f"127.0.0.1:{os.environ['XMPP_C2S_PORT']}",
        "ca_file": os.environ["XMPP_CA_FILE"],
    }
    return "[adapter.bot]\n" + "".join(
        f"{key} = {json.dumps(value)}\n" for key, value in (keys | changes).items() if value
    )


def server(action):
    subprocess.run([os.environ["XMPP_CTL"], action], check=True)


@contextlib.contextmanager
def reconfigured(old, new):
    """Restarts the server with a line of its configuration replaced."""
    path = Path(os.environ["XMPP_DIR"], "prosody.cfg.lua" if is_prosody() else "ejabberd.yml")
    earlier = path.read_text()
    assert old in earlier
    try:
        path.write_text(earlier.replace(old, new))
        server("restart")
        yield
    finally:
        path.write_text(earlier)
        server("restart")


def form(kind, fields):
    values = "".join(f"<field var='{name}'><value>{value}</value></field>" for name, value in fields.items())
    return f"<x xmlns='jabber:x:data' type='submit'><field var='FORM_TYPE'><value>{kind}</value></field>{values}</x>"


class User:
    def __init__(self, name):
        self.name, self.stanzas = name, []
        self.socket = socket.create_connection(("127.0.0.1", int(os.environ["XMPP_C2S_PORT"])))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        next(stream := self._open())
        secret = base64.b64encode(f"\0{name}\0{os.environ['XMPP_PASSWORD']}".encode()).decode()
        self.send(f"<auth xmlns='urn:ietf:params:xml:ns:xmpp-sasl' mechanism='PLAIN'>{secret}</auth>")
        assert next(stream).tag.endswith("success")
        next(stream := self._open())
        threading.Thread(target=self._read, args=[stream], daemon=True).start()
        self.ask("set", "example.org", "<bind xmlns='urn:ietf:params:xml:ns:xmpp-bind'/>")
        self.send("<presence/>")

    def _open(self):
        streams = "http://etherx.jabber.org/streams"
        self.send(f"<stream:stream xmlns='jabber:client' xmlns:stream='{streams}' to='example.org' version='1.0'>")
        parser, depth = ElementTree.XMLPullParser(["start", "end"]), 0
        while data := self.socket.recv(1 << 20):
            parser.feed(data)
            # Newer versions of expat hold back a long token until more comes.
            getattr(parser, "flush", lambda: None)()
            for event, element in parser.read_events():
                depth += 1 if event == "start" else -1
                if event == "end" and depth == 1:
                    yield element

    def _read(self, stream):
        try:
            for stanza in stream:
                self.stanzas.append(stanza)
        except OSError:
            pass

    def send(self, xml):
        self.socket.sendall(xml.encode())

    def expect(self, matches, what):
        return eventually(lambda: [stanza for stanza in self.stanzas if matches(stanza)], what)[0]

    def try_asking(self, kind, to, question):
        id = unique("q")
        self.send(f"<iq type='{kind}' to='{to}' id='{id}'>{question}</iq>")
        return self.expect(lambda stanza: stanza.get("id") == id, f"an answer to {question:.200}")

    def ask(self, kind, to, question):
        answer = self.try_asking(kind, to, question)
        assert answer.get("type") == "result", ElementTree.tostring(answer)
        return answer

    def room_features(self, room):
        """Nothing, if there is no such room."""
        answer = self.try_asking("get", f"{room}@{ROOMS}", f"<query xmlns='{PROTOCOL}/disco#info'/>")
        return {feature.get("var") for feature in answer.findall(".//{*}feature")}

    def can_join(self, room):
        """They leave again at once."""
        occupant, earlier = f"{room}@{ROOMS}/{self.name}", len(self.stanzas)
        self.send(f"<presence to='{occupant}'><x xmlns='{PROTOCOL}/muc'/></presence>")

        def answers():
            own = [stanza for stanza in self.stanzas[earlier:] if stanza.get("from") == occupant]
            return [stanza for stanza in own if stanza.tag.endswith("presence") and stanza.get("type") != "unavailable"]

        is_in = eventually(answers, f"an answer to {self.name}'s join")[0].get("type") != "error"
        self.send(f"<presence to='{occupant}' type='unavailable'/>")
        self.room_features(room)
        return is_in

    def close(self):
        self.socket.close()

    def join(self, room, history=0, password=""):
        return Room(self, f"{room}@{ROOMS}", history, password)

    def node(self, name):
        return Node(self, name)

    def chats(self):
        return Chats(self)


class Chats(Collector):
    """What the gateway has said to one user since now."""

    def __init__(self, user):
        self.user = user
        # What the server held for them comes before this answer.
        user.ask("get", "example.org", "<ping xmlns='urn:xmpp:ping'/>")
        self.earlier = len(user.stanzas)

    def received(self):
        stanzas = self.user.stanzas[self.earlier :]
        return [stanza.findtext("{*}body") for stanza in stanzas if stanza.get("type") == "chat"]


class Room(Collector):
    """One occupant's view. `received` has what the others said."""

    def __init__(self, user, jid, history, password):
        self.user, self.jid = user, jid
        join = f"<x xmlns='{PROTOCOL}/muc'><history maxstanzas='{history}'/><password>{password}</password></x>"
        earlier = len(user.stanzas)
        user.send(f"<presence to='{jid}/{user.name}'>{join}</presence>")
        eventually(lambda: any(self._holds(it, "subject") for it in user.stanzas[earlier:]), f"{user.name} in {jid}")

    def _holds(self, stanza, child):
        return stanza.get("from", "").split("/")[0] == self.jid and stanza.find("{*}" + child) is not None

    def received(self):
        messages = [stanza for stanza in self.user.stanzas if self._holds(stanza, "body")]
        others = [
            message for message in messages if message.get("from") not in (self.jid, f"{self.jid}/{self.user.name}")
        ]
        return [message.findtext("{*}body") for message in others]

    def say(self, text, extra=""):
        id = unique("m")
        self.user.send(
            f"<message type='groupchat' to='{self.jid}' id='{id}'><body>{escape(text)}</body>{extra}</message>"
        )
        assert self.user.expect(lambda stanza: stanza.get("id") == id, "our own message").get("type") == "groupchat"

    def configure(self, **fields):
        fields = {f"muc#roomconfig_{name}": value for name, value in fields.items()}
        self._configure(fields)

    def _configure(self, fields):
        query = f"<query xmlns='{PROTOCOL}/muc#owner'>{form(f'{PROTOCOL}/muc#roomconfig', fields)}</query>"
        self.user.ask("set", self.jid, query)

    def stop_archiving(self):
        self._configure({"muc#roomconfig_enablearchiving" if is_prosody() else "mam": 0})

    def affiliate(self, user, affiliation):
        item = f"<item jid='{user}@example.org' affiliation='{affiliation}'/>"
        self.user.ask("set", self.jid, f"<query xmlns='{PROTOCOL}/muc#admin'>{item}</query>")

    def close_to_all_but(self, *members, **fields):
        for member in members:
            self.affiliate(member, "member")
        self.configure(membersonly=1, **fields)
        return self

    def destroy(self):
        self.user.ask("set", self.jid, f"<query xmlns='{PROTOCOL}/muc#owner'><destroy/></query>")

    def set_role(self, nick, role):
        self.user.ask(
            "set", self.jid, f"<query xmlns='{PROTOCOL}/muc#admin'><item nick='{nick}' role='{role}'/></query>"
        )


class Node(Collector):
    """One user's view. `received` has the text of the entries that gateways published."""

    def __init__(self, user, name):
        self.user, self.name = user, name

    def _ask(self, kind, request, namespace="pubsub"):
        return self.user.ask(kind, PUBSUB, f"<pubsub xmlns='{PROTOCOL}/{namespace}'>{request}</pubsub>")

    def create(self, **fields):
        fields = {
            f"pubsub#{name}": value for name, value in (dict(publish_model="open", max_items=1000) | fields).items()
        }
        self._ask(
            "set",
            f"<create node='{self.name}'/><configure>{form(f'{PROTOCOL}/pubsub#node_config', fields)}</configure>",
        )
        return self

    def configure(self, **fields):
        fields = form(f"{PROTOCOL}/pubsub#node_config", {f"pubsub#{name}": value for name, value in fields.items()})
        self._ask("set", f"<configure node='{self.name}'>{fields}</configure>", "pubsub#owner")

    def affiliate(self, user, affiliation):
        entry = f"<affiliation jid='{user}@example.org' affiliation='{affiliation}'/>"
        self._ask("set", f"<affiliations node='{self.name}'>{entry}</affiliations>", "pubsub#owner")

    def exists(self):
        question = f"<query xmlns='{PROTOCOL}/disco#info' node='{self.name}'/>"
        return self.user.try_asking("get", PUBSUB, question).get("type") == "result"

    def can_be_read(self):
        question = f"<pubsub xmlns='{PROTOCOL}/pubsub'><items node='{self.name}'/></pubsub>"
        return self.user.try_asking("get", PUBSUB, question).get("type") == "result"

    def delete(self):
        self._ask("set", f"<delete node='{self.name}'/>", "pubsub#owner")

    def subscribe(self):
        self._ask("set", f"<subscribe node='{self.name}' jid='{self.user.name}@example.org'/>")
        return self

    def publish_xml(self, xml, id=None, attributes=""):
        self._ask(
            "set", f"<publish node='{self.name}'><item id='{id or unique('i')}' {attributes}>{xml}</item></publish>"
        )

    def publish(self, text, path=None, **item):
        category = f"<category term={quoteattr(path)}/>" if path else ""
        self.publish_xml(f"<entry xmlns='{ATOM}'>{category}<content>{escape(text)}</content></entry>", **item)

    def retract(self, id):
        self._ask("set", f"<retract node='{self.name}' notify='true'><item id='{id}'/></retract>")

    def stored(self):
        return self._ask("get", f"<items node='{self.name}'/>").findall(".//{*}item")

    def notified(self):
        lists = [stanza.find("{*}event/{*}items") for stanza in self.user.stanzas]
        return [item for items in lists if items is not None and items.get("node") == self.name for item in items]

    def received(self):
        return relayed_texts(self.notified())


def relayed_texts(items):
    return [item.findtext("{*}entry/{*}content") for item in items if item.find("{*}entry/{*}trail") is not None]
