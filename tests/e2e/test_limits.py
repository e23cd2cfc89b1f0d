"""Input far past a limit is refused, and costs little memory. Zephyr's and XMPP's limits have their own tests."""

import contextlib
import json
import re
import smtplib
import socket
from pathlib import Path

import pytest

from harness import eventually, websub
from harness.gateway import TOKEN, http
from harness.mail import WITHOUT_MTA, connect

pytestmark = pytest.mark.heavy

OPEN_TO_ALL = '[channel."/"]\npublish = ["anyone"]\nsubscribe = ["anyone"]'
JSON = {"Content-Type": "application/json"}


def test_ten_times_a_limit_is_refused_within_a_cap_on_memory(gateway):
    site = gateway(WITHOUT_MTA, websub.adapter(), rules=OPEN_TO_ALL, http=websub.reachable()).start()
    hub, topic = f"{site.api}/websub/hub", f"{site.api}/websub/topics/help"
    requests = {
        "event": site.call("help", {"text": "x" * 8_000_000}),
        "batch": site.call("help", [{"text": "x"}] * 10_000),
        "tags": site.call("help", {"text": "x", "tags": list(map(str, range(640)))}),
        "name": site.call("x" * 10_240, {"text": "x"}),
        "depth": site.call("/".join("x" * 320), {"text": "x"}),
        "nesting": site.call("help", b'{"tags": ' + b"[" * 1_000_000, headers=JSON),
        "filter": site.ask(TOKEN, "POST", "subscriptions", {"channel": "help", "filter": {"tags": ["x" * 10_240]}}),
        "topics": websub.post_form(hub, mode="publish", url=[f"http://127.0.0.1:9/{it}" for it in range(1000)]),
        "secret": websub.post_form(
            hub, mode="subscribe", topic=topic, callback="http://127.0.0.1:9", secret="x" * 1990
        ),
        "form": http(hub, b"x" * 2_560_000),
    }
    too_large = dict.fromkeys(["event", "form"], 413)
    assert {name: it.status for name, it in requests.items()} == dict.fromkeys(requests, 400) | too_large

    def part(boundary):
        return f"Content-Type: multipart/mixed; boundary={boundary}\r\n\r\n--{boundary}\r\n"

    mails = [
        (552, "\r\n" + ("x" * 998 + "\r\n") * 102_400),
        (554, ("X-Filler: " + "x" * 90 + "\r\n") * 10_000),
        (554, "Received: by x\r\n" * 500),
        (554, "".join(part(f"b{it}x") for it in range(160))),
        (554, part("b") + "\r\nx\r\n--b\r\n" * 2560),
    ]
    for code, rest in mails:
        client = connect(site)
        client.helo(), client.mail("dave@example.org"), client.rcpt("help@l.example")
        assert client.data(f"From: dave@example.org\r\n{rest}\r\nx".encode())[0] == code, rest[:100]
    with pytest.raises(smtplib.SMTPServerDisconnected):
        client.docmd("NOOP", "x" * 40_960), client.noop()

    assert site.events("help") == []
    assert int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{site.process.pid}/status").read_text())[1]) < 150_000


def test_many_unfinished_large_bodies_keep_out_only_other_large_ones(gateway):
    site, large = gateway(rules=OPEN_TO_ALL).start(), {"text": "x" * 1_000_000}
    head = b"POST /api/v1/events/help HTTP/1.1\r\nHost: localhost\r\nContent-Length: 8000000\r\n\r\n"
    with contextlib.ExitStack() as stack:

        def leave_unfinished(size):
            sender = stack.enter_context(socket.create_connection(("127.0.0.1", int(site.api.rsplit(":")[-1]))))
            with contextlib.suppress(ConnectionError):
                sender.sendall(head + bytes(size))

        def is_refused():
            try:
                return site.call("help", large).status == 503
            except OSError:
                return True

        # A body that is refused gives its room back, so no fixed list of sizes is sure to fill it.
        def is_full_after_another():
            leave_unfinished(500_000)
            return is_refused()

        for _ in range(38):
            leave_unfinished(7_000_000)
        eventually(is_full_after_another, "the room for large bodies to be taken")
        assert site.call("help", {"text": "small"}).status == 201
    eventually(lambda: not is_refused(), "the room to be given back")


def test_a_cloudevent_with_more_attributes_than_headers_can_carry_is_read_as_a_document(gateway):
    site, structured = gateway(rules=OPEN_TO_ALL).start(), "application/cloudevents+json"
    event = {"specversion": "1.0", "id": "1", "source": "/", "type": "t"} | {f"a{it}": 1 for it in range(40_000)}
    assert site.call("help", json.dumps(event).encode(), headers={"Content-Type": structured}).status == 201
    assert site.call("help", headers={"Accept": f"{structured};mode=binary"}).json().items() >= event.items()


def test_callers_without_a_name_who_choose_one_key_lose_nothing(gateway):
    site = gateway(rules=OPEN_TO_ALL).start()
    for text in ("mine", "theirs", "mine"):
        assert http(f"{site.api}/api/v1/events/help", text.encode(), headers={"Idempotency-Key": "1"}).status < 300
    assert site.channel("help").received() == ["mine", "theirs"]
