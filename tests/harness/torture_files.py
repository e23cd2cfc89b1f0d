"""The torture's files. They have a channel of their own, with a mailbox and a webhook."""

import re
import zlib
from http.client import HTTPException

from . import eventually
from .files import fetch, noise, stored_bytes, upload
from .ledger import delete_until_gone
from .mail import DOMAIN, letter, text_of
from .webhook import Hook

MAX_SIZE = 200_000


def content_of(name):
    return noise(1 + zlib.crc32(name.encode()) % MAX_SIZE, name)


def upload_until_accepted(gateway, channel, text, names):
    """Returns the id of the event."""

    def accepted():
        files = [(name, "application/zip", content_of(name)) for name in names]
        try:
            answer = upload(gateway, channel, *files, text=text, headers={"Idempotency-Key": text})
        except (OSError, HTTPException):
            return None
        assert answer.status in (200, 201, 503), answer
        return None if answer.status == 503 else answer.json()["id"]

    return eventually(accepted, f"{text} to be accepted")


class Files:
    def __init__(self, name, keep, postfix):
        self.name, self.postfix = f"{name}files", postfix
        self.mailbox, self.hook = postfix.mailbox("bob"), keep(Hook())

    def send(self, gateway, label):
        """Sends a file by HTTP or by mail. Then it deletes a message that has the same file and one of its own."""
        if int(label[1:]) % 2:
            message = letter("dave@example.org", f"{self.name}@{DOMAIN}", f"kept {label}", "A file")
            message.add_attachment(content_of(label), "application", "zip", filename=label)
            self.postfix.send_until_taken(message)
        else:
            upload_until_accepted(gateway, self.name, f"kept {label}", [label])
        deleted = upload_until_accepted(gateway, self.name, f"deleted {label}", [label, f"{label}-deleted"])
        delete_until_gone(gateway, deleted)

    def settle(self, gateway, labels):
        def by_url(events):
            return [
                (event["text"], [fetch(gateway, file["url"]).body for file in event["attachments"]])
                for event in events
                if event["text"].startswith("kept")
            ]

        def by_mail():
            return [
                (text_of(message), [part.get_content() for part in message.iter_attachments()])
                for message in self.mailbox.messages()
                if text_of(message).startswith("kept")
            ]

        places = {
            "log": lambda: by_url(gateway.events(self.name)),
            "webhook": lambda: by_url(post.json() for post in self.hook.received()),
            "mailbox": by_mail,
        }
        for place, received in places.items():
            self._audit(place, received, labels)
        assert len(gateway.events(self.name)) == len(labels), "the log has a repeat or a deleted message"
        size = sum(len(content_of(label)) for label in labels)
        eventually(lambda: stored_bytes(gateway) == size, lambda: f"{size} bytes of files, not {stored_bytes(gateway)}")

    @staticmethod
    def _audit(place, received, labels):
        def arrived():
            found = [(re.match(r"kept (\w+)", text)[1], contents) for text, contents in received()]
            for label, contents in found:
                assert contents == [content_of(label)], f"the file {label} was lost or changed at the {place}"
            return {label for label, _ in found}

        eventually(lambda: arrived() == set(labels), lambda: f"{set(labels) ^ arrived()} at the {place}", pause=0.3)
