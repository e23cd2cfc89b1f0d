"""A person whose client is slixmpp 1.17. It takes commands, and prints what it makes of each message, as JSON lines."""

import asyncio
import json
import os
import sys
from typing import Any

import slixmpp

PLUGINS = (30, 45, 184, 308, 313, 359, 421, 424, 425, 428, 444, 461)


class Peer(slixmpp.ClientXMPP):
    def __init__(self, user: str) -> None:
        super().__init__(f"{user}@example.org", os.environ["XMPP_PASSWORD"])
        self.ca_certs = os.environ["XMPP_CA_FILE"]
        self.enable_direct_tls = False
        for number in PLUGINS:
            self.register_plugin(f"xep_{number:04}")
        self.add_filter("in", self.show)

    def show(self, stanza: Any) -> Any:
        if isinstance(stanza, slixmpp.Message) and stanza.get_plugin("mam_result", check=True) is None:
            print(json.dumps({"message": understood(stanza)}), flush=True)
        return stanza

    async def join(self, room: str) -> None:
        await self.plugin["xep_0045"].join_muc_wait(slixmpp.JID(room), self.boundjid.user, maxstanzas=0, timeout=30)

    async def say(self, to: str, kind: str, text: str, receipt: bool = False) -> str:
        message = self.make_message(to, text, mtype=kind)
        if receipt:
            message["request_receipt"] = True
        return sent(message)

    async def reply(self, to: str, kind: str, text: str, parent: str, author: str, quoted: str) -> str:
        return sent(self.plugin["xep_0461"].make_reply(author, parent, quoted, mto=to, mbody=text, mtype=kind))

    async def correct(self, to: str, kind: str, text: str, target: str) -> str:
        return sent(self.plugin["xep_0308"].build_correction(target, slixmpp.JID(to), mtype=kind, mbody=text))

    async def retract(self, to: str, kind: str, target: str) -> str:
        return self.plugin["xep_0424"].send_retraction(slixmpp.JID(to), target, kind)["id"]

    async def react(self, to: str, kind: str, target: str, reactions: list[str]) -> str:
        message = self.make_message(to, mtype=kind)
        self.plugin["xep_0444"].set_reactions(message, target, reactions)
        message.enable("store")
        return sent(message)

    async def moderate(self, to: str, kind: str, target: str) -> None:
        await self.plugin["xep_0425"].moderate(slixmpp.JID(to), target)

    async def archive(self, to: str, kind: str) -> list[dict[str, Any]]:
        results = self.plugin["xep_0313"].iterate(jid=slixmpp.JID(to), rsm={"max": 3})
        return [understood(result["mam_result"]["forwarded"]["stanza"]) async for result in results]


def sent(message: slixmpp.Message) -> str:
    message.send()
    return message["id"]


def understood(message: slixmpp.Message) -> dict[str, Any]:
    """Each part is read by the plugin for its XEP."""

    def part(name: str) -> Any:
        return message.get_plugin(name, check=True)

    def id_of(name: str) -> str | None:
        return None if part(name) is None else part(name)["id"]

    retraction = part("retract")
    return {
        "from": str(message["from"]),
        "type": message["type"],
        "id": message["id"],
        "stanza_id": id_of("stanza_id"),
        "text": message["body"] if part("reply") is None else part("reply").strip_fallback_content(),
        "reply_to": id_of("reply"),
        "replaces": id_of("replace"),
        "retracts": id_of("retract"),
        "is_moderated": retraction is not None and retraction.get_plugin("moderated", check=True) is not None,
        "is_tombstone": part("retracted") is not None,
        "reacts_to": id_of("reactions"),
        "reactions": None if part("reactions") is None else sorted(part("reactions").get_values(all_chars=True)),
        "receipt": message["receipt"] or None,
    }


async def main(user: str) -> None:
    peer = Peer(user)
    peer.connect("127.0.0.1", int(os.environ["XMPP_C2S_PORT"]))
    await peer.wait_until("session_start", 60)
    peer.send_presence()
    await peer.get_roster()
    while line := await asyncio.to_thread(sys.stdin.readline):
        name, arguments = json.loads(line)
        print(json.dumps({"answer": await getattr(peer, name)(**arguments)}), flush=True)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
