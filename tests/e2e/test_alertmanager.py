"""Alerts from the real Alertmanager."""

import re

import pytest

from harness import eventually, unique, xmpp, zephyr
from harness.alertmanager import Alertmanager
from harness.gateway import TOKEN, link

LABELS = {"alertname": "DiskFull", "severity": "page"}


@pytest.fixture
def alertmanager(tmp_path, cleanup):
    def start(site, channel):
        url = f"{site.api}/api/v1/alertmanager/{channel}"
        return Alertmanager(tmp_path / unique("alertmanager"), cleanup, url, TOKEN)

    return start


def alert(host, **more):
    return dict(
        labels=LABELS | {"host": host}, annotations={"summary": "/var is full"}, startsAt="2020-01-01T00:00:00Z", **more
    )


@pytest.mark.peers(zephyr=["plain"], xmpp=["prosody"])
def test_an_alert_from_a_pair_reaches_a_class_and_a_room_once(gateway, alertmanager, name, listen, log_in):
    klass, room = listen(name), log_in("carol").join(name)
    room.configure(whois="anyone")
    links = link("classes", "campus", [name], "{channel}"), link("rooms", "bot", [name], xmpp.ROOM_REMOTE)
    site = gateway(zephyr.adapter(), xmpp.adapter("gateway"), *links).start().wait_up()
    pair = [alertmanager(site, name) for _ in range(2)]
    for count, state in enumerate([{}, {"endsAt": "2020-01-01T00:05:00Z"}], 1):
        for fire in pair:
            fire(alert("db1", **state))
        eventually(lambda: [fire.sent() for fire in pair] == [count, count], "both to notify")
    site.publish(name, "end")

    firing, resolved, _ = site.events(name)
    assert firing["text"] == "[FIRING:1] DiskFull (severity=page, host=db1)\n- /var is full"
    assert firing["tags"] == ["firing", "alertname=DiskFull", "host=db1", "severity=page"]
    assert (resolved["subject"][:10], resolved["thread"]) == ("[RESOLVED]", firing["thread"])
    for place in (klass, room):
        first, second = place.until("end")
        assert first.endswith(firing["text"]) and second.endswith(resolved["text"])


def test_where_comes_first_and_descriptions_and_links_are_shown(gateway, alertmanager):
    site, long = gateway().start(), "The disk is filling up. " * 30
    annotations = {"description": long, "runbook_url": "https://wiki.example.org/disk", "value": "97%"}
    alerts = [
        alert(host, generatorURL=f"http://p.example/{host}") | {"annotations": annotations} for host in ("db1", "db2")
    ]
    alertmanager(site, "ops")(*alerts)
    [text] = eventually(lambda: [it for it in site.channel("ops").received() if ":2]" in it], "both alerts")
    starts = ["[FIRING:2]", "- (host=db1) The", "  graph: http://p.example/db1", "- (host=db2) The", "  graph: http"]
    starts += [long.strip(), "runbook: https://wiki.example.org/disk", "value: 97%"]
    assert [line[: len(start)] for line, start in zip(text.splitlines(), starts)] == starts


@pytest.mark.parametrize("count", [130, 4000])
def test_a_large_group_has_every_alert_that_fits_and_counts_the_rest(gateway, alertmanager, count):
    site = gateway().start()
    alertmanager(site, "ops")(*(alert(f"database-server-{number}") for number in range(count)))
    [whole, *_] = eventually(lambda: [it for it in site.channel("ops").received() if f":{count}]" in it], "all")
    shown, more = whole.count("\n- (host="), re.findall(r"\nand (\d+) more", whole)
    assert shown + sum(map(int, more)) == count and shown >= min(count, 2000)


def test_a_group_over_the_limit_of_a_body_still_makes_an_event(gateway, alertmanager):
    site = gateway(http={"max_body_bytes": 100_000}).start()
    assert site.ask(None, "POST", "alertmanager/ops", {"padding": "x" * 200_000}).status == 401
    alertmanager(site, "ops")(*(alert(f"db{number}") for number in range(2000)))
    [_] = eventually(lambda: [it for it in site.channel("ops").received() if "too large to read" in it], "word of it")


def test_overload_is_answered_so_that_alertmanager_tries_again(gateway):
    site = gateway(http={"rate_limit": 1}).start()
    statuses = {
        site.ask(TOKEN, "POST", "alertmanager/ops", {"status": "firing", "alerts": []}).status for _ in range(20)
    }
    assert statuses == {201, 503}
