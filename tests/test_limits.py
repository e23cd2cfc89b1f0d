"""Input far past a limit is refused, and costs little memory. Zephyr's and XMPP's limits have their own tests."""

import re
import smtplib
from pathlib import Path

import pytest

from harness import websub
from harness.gateway import TOKEN, http
from harness.mail import WITHOUT_MTA, connect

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
