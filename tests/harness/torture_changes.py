"""The torture's corrections and deletions. They have a channel of their own, with a class, a room and a webhook."""

import re

from . import eventually, xmpp, zephyr
from .gateway import link
from .ledger import delete_until_gone, post_until_accepted
from .webhook import Hook


class Changes:
    def __init__(self, name, keep):
        self.name, self.rooms = f"{name}changes", []
        self.listener, self.hook = keep(zephyr.Listener(self.name)), keep(Hook())

    def links(self):
        remotes = {"campus": self.name, "bot": f"xmpp:{self.name}@{xmpp.ROOMS}?join"}
        return [link(f"{it}-changes", it, [self.name], remote, direction="out") for it, remote in remotes.items()]

    def listen_again(self):
        assert self.listener.control("SUBSCRIBE_NODEFS", f"{self.name}\0*\0\0") == "SERVACK SENT"

    def send(self, gateway, label):
        """Posts two messages, corrects the one and deletes the other."""

        def post(text, **fields):
            return post_until_accepted([gateway.api], self.name, text, **fields)["id"]

        draft, secret = post(f"draft {label}"), post(f"secret {label}")
        post(f"final {label}", replaces=draft)
        delete_until_gone(gateway, secret)

    def settle(self, gateway, labels):
        """Returns how many of the deleted messages had reached the class and the room."""
        folder = gateway.folder / "data"

        def holds_a_secret():
            return any(b"secret c" in it.read_bytes() for it in folder.iterdir() if it.is_file())

        eventually(lambda: not holds_a_secret(), "the secrets to go")
        post_until_accepted([gateway.api], self.name, "the end")
        stored = [f"{word} {label}" for label in labels for word in ("draft", "final")]
        assert gateway.channel(self.name).received() == [*stored, "the end"]
        places = {
            "class": self.listener.received,
            "room": lambda: [text for room in self.rooms for text in room.received()],
            "webhook": lambda: [post.json()["text"] for post in self.hook.received()],
        }
        for place, received in places.items():
            eventually(lambda: any("the end" in text for text in received()), f"the end at the {place}")
            versions = re.findall(r"(draft|final) (c\d+)", "\n".join(received()))
            newest = {label: word for word, label in versions}
            assert newest == dict.fromkeys(labels, "final"), f"the {place} was left with an old text"
        return {"class": self._audit_class(), "room": self._audit_room()}

    def _audit_class(self):
        """A notice names no message, so each secret must be followed by one of its own."""
        lines = [text for text in self.listener.received() if text.startswith(("secret", "(deleted"))]
        secrets = list(dict.fromkeys(text for text in lines if text.startswith("secret")))
        notices = [number for number, text in enumerate(lines) if text.startswith("(deleted")]
        for count, secret in enumerate(reversed(secrets), 1):
            assert sum(it > lines.index(secret) for it in notices) >= count, f"the class was not told of {secret}"
        return len(secrets)

    def _audit_room(self):
        stanzas = [it for room in self.rooms for it in room.user.stanzas if it.get("from", "").startswith(self.name)]
        secrets = {it.find("{*}stanza-id").get("id") for it in stanzas if "secret c" in it.findtext("{*}body", "")}
        retracted = {retract.get("id") for it in stanzas for retract in it.findall("{*}retract")}
        assert secrets <= retracted, f"the room was not told of {secrets - retracted}"
        # After a kill, a secret that may have been sent is retracted even if it never arrived.
        kept = [it for it in stanzas if re.search(r"(draft|final) c", it.findtext("{*}body", ""))]
        kept_ids = {id for it in kept for id in (it.get("id"), it.find("{*}stanza-id").get("id"))}
        assert not kept_ids & retracted, f"{kept_ids & retracted} were retracted and never deleted"
        return len(secrets)
