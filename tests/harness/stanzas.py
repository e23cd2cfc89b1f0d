"""The insides of the XMPP messages that a conversation is made of."""

from xml.sax.saxutils import escape

ENCRYPTED = "<body>I sent you an OMEMO message</body><encryption xmlns='urn:xmpp:eme:0' namespace='urn:xmpp:omemo:2'/>"
MARKER = "(an encrypted message, which cannot be shown here)"
CALL = "<body>Your client takes no calls</body><fallback xmlns='urn:xmpp:fallback:0' for='urn:xmpp:call-invites:0'/>"


def words(text):
    return f"<body>{escape(text)}</body>"


def reply(parent, text, quotation="> [elsewhere] a quotation 🦀\n"):
    mark = f"<fallback xmlns='urn:xmpp:fallback:0' for='urn:xmpp:reply:0'><body start='0' end='{len(quotation)}'/>"
    return f"{words(quotation + text)}<reply xmlns='urn:xmpp:reply:0' id='{parent}'/>{mark}</fallback>"


def correction(first, text):
    return f"{words(text)}<replace xmlns='urn:xmpp:message-correct:0' id='{first}'/>"


def retraction(target):
    """Its fallback would be a command, if the bot took it for words."""
    return f"<retract xmlns='urn:xmpp:message-retract:1' id='{target}'/>{words('unsubscribe all')}"


def reactions(target, *each):
    inside = "".join(f"<reaction>{it}</reaction>" for it in each)
    return f"<reactions xmlns='urn:xmpp:reactions:0' id='{target}'>{inside}</reactions><store xmlns='urn:xmpp:hints'/>"
