"""The Zephyr client against the real zephyrd. Runs with and without Kerberos."""

import contextlib
import os
import re
import socket
import sqlite3
import subprocess

import pytest

from harness import eventually, zephyr
from harness.gateway import link

pytestmark = pytest.mark.peers(zephyr=["krb5", "plain"])


@pytest.fixture
def linked(name, gateway):
    return gateway(zephyr.adapter(), link("classes", "campus", [name], "{channel}")).start().wait_up()


def datagram(klass, body, serial, part="", first=None):
    """An unsigned notice, such as libzephyr cannot be made to send."""

    def uid(number):
        return f"0x0A4D0001 0x6B000000 0x{number:08X}"

    header = ["ZEPH0.2", "0x00000011", "0x00000002", uid(serial), "0x0000", "0x00000000", "0x00000000", ""]
    header += [klass, "raw", "", f"alice@{zephyr.realm()}", "", "", "0x00000000", part, uid(first or serial)]
    return "\0".join([*header, body]).encode()


def send_raw(*datagrams, port=2103):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        for one in datagrams:
            sender.sendto(one, (os.environ["ZEPHYR_SERVER_IP"], port))


def udp_port(running):
    sockets = subprocess.run(["ss", "-Hlunp"], check=True, capture_output=True, text=True).stdout
    return int(re.search(rf":(\d+) .*pid={running.process.pid},", sockets)[1])


def test_a_notice_becomes_an_event(name, linked):
    zephyr.send(name.upper(), "Printers/2nd floor", b"@b(Alice) A.\0@i[jammed] again, me@@host\n")
    assert linked.channel(name).wait_for(1) == ["jammed again, me@host"]
    [event] = linked.events(name)
    assert event["channel"] == f"{name}/Printers/2nd floor"
    assert (event["sender"]["address"], event["sender"]["name"]) == (f"zephyr:alice@{zephyr.realm()}", "Alice A.")
    assert event["sender"]["verified"] == zephyr.has_kerberos()


def test_odd_bodies_arrive_and_pings_do_not(name, linked):
    zephyr.send(name, "i", b"", "--opcode", "PING")
    zephyr.send(name, "i", b"\0caf\xe9", "--charset", "4")
    for body in (b"", b"no signature", b"disk\0/var\091%\0", b"\0end"):
        zephyr.send(name, "", body)
    assert linked.channel(name).until("end") == ["café", "", "no signature", "/var\n91%"]


def test_text_sent_in_the_c_locale_is_read_and_an_automatic_reply_is_marked(name, linked):
    for charset in ("utf-8", "latin1"):
        words = ["-c", name, "-i", "büro".encode(charset), "-m", "Grüße aus Köln".encode(charset)]
        subprocess.run(
            ["zephyr-as", "alice", "zwrite", "-q", "-n", *words], check=True, env=os.environ | {"LC_ALL": "C"}
        )
    zephyr.send(name, "i", b"Alice\0I am away", "--opcode", "auto")
    assert linked.channel(name).wait_for(3) == ["Grüße aus Köln"] * 2 + ["(automatic reply) I am away"]
    assert [event["channel"] for event in linked.events(name)[:2]] == [f"{name}/büro"] * 2


def test_repeats_are_dropped_and_fragments_join_in_any_order(name, linked):
    whole = datagram(name, "\0once", 1)
    first, second = datagram(name, "\0in ", 2, "0/9"), datagram(name, "order", 3, "4/9", first=2)
    send_raw(whole, whole, second, second, first, first, datagram(name, "\0end", 4))
    assert linked.channel(name).until("end") == ["once", "in order"]


def test_a_notice_that_stops_arriving_is_abandoned_until_its_rest_comes(name, linked):
    send_raw(datagram(name, "\0half", 1, "0/100"), datagram(name, "\0behind it", 2))
    assert linked.channel(name).wait_for(1) == ["behind it"]
    linked.wait_metric("windrose_events_total", 1, adapter="campus", outcome="abandoned")
    # Only a pause, it turns out.
    send_raw(datagram(name, "x" * 95, 3, "5/100", first=1))
    assert linked.channel(name).wait_for(2)[1] == "half" + "x" * 95
    eventually(lambda: not spooled(linked), "its fragment to be removed")


def spooled(running):
    with contextlib.closing(sqlite3.connect(running.folder / "data/windrose.db")) as store:
        return store.execute("SELECT count(*) FROM records WHERE key LIKE '%/fragment/%'").fetchone()[0]


@pytest.mark.parametrize("mishap", ["a crash", "a failed write"])
def test_a_fragment_that_was_acknowledged_early_outlasts(name, linked, mishap):
    send_raw(datagram(name, "\0in ", 1, "0/9"))
    eventually(lambda: spooled(linked), "the fragment to be stored")
    with sqlite3.connect(linked.folder / "data/windrose.db", isolation_level=None) as other_writer:
        if mishap == "a crash":
            linked.kill()
            send_raw(datagram(name, "order", 2, "4/9", first=1))
            linked.start()
        else:
            other_writer.execute("BEGIN IMMEDIATE")
            send_raw(datagram(name, "order", 2, "4/9", first=1))
            linked.wait_metric("windrose_events_total", 1, adapter="campus", outcome="unavailable")
            other_writer.execute("ROLLBACK")
    assert linked.channel(name).wait_for(1) == ["in order"]
    eventually(lambda: not spooled(linked), "the fragment to be removed")


def test_only_the_realm_can_send_to_our_port(name, linked):
    send_raw(b"\xff" * 2000, b"", datagram(name, "\0round the ACLs", 1), port=udp_port(linked))
    zephyr.zwrite(name, "i", "end")
    assert linked.channel(name).until("end") == []
    assert linked.metric("windrose_events_total", adapter="campus", outcome="invalid") == 3


def test_a_notice_is_not_acknowledged_until_it_is_stored(name, linked):
    with sqlite3.connect(linked.folder / "data/windrose.db", isolation_level=None) as other_writer:
        other_writer.execute("BEGIN IMMEDIATE")
        zephyr.zwrite(name, "i", "held back")
        linked.wait_logged("cannot write to the store")
        linked.kill()
        other_writer.execute("ROLLBACK")
    assert linked.start().channel(name).wait_for(1) == ["held back"]


def test_an_orderly_restart_loses_nothing(name, linked):
    linked.stop()
    zephyr.zwrite(name, "i", "meanwhile")
    assert linked.start().channel(name).wait_for(1) == ["meanwhile"]
    assert linked.events(name)[0]["sender"]["verified"] == zephyr.has_kerberos()


def test_a_backlog_goes_out_in_order_and_what_cannot_go_is_set_aside(name, linked, listen):
    klass, texts = listen(name), [*map(str, range(100)), "x" * 100_000]
    assert linked.call(name, [{"text": "x" * 400_001}, *({"text": text} for text in texts)]).status == 201
    assert klass.wait_for(len(texts)) == texts
    assert linked.metric("windrose_dead_letters") == 1


def test_the_gateway_waits_for_a_server_and_tries_each(name, gateway, listen, cleanup):
    cleanup.callback(zephyr.restart)
    zephyr.server("crash")
    servers = ["127.0.0.1:9", os.environ["ZEPHYR_SERVER_HOST"]]
    running = gateway(zephyr.adapter(servers=servers), link("classes", "campus", [name], "{channel}")).start()
    running.publish(name, "waited")
    assert running.metric("windrose_zephyr_missing_subscriptions") == 1
    eventually(lambda: running.metric("windrose_backlog_oldest_seconds", adapter="campus"), "a backlog")
    zephyr.restart()
    assert listen(name).wait_for(1) == ["waited"]
    assert running.wait_up().metric("windrose_zephyr_missing_subscriptions") == 0


def test_what_the_realm_refuses_is_reported_and_held(gateway, listen):
    classes = link("classes", "campus", ["staff", "announce"], "{channel}")
    running, staff = gateway(zephyr.adapter(user="mallory"), classes).start(), listen("staff")
    running.publish("announce", "not allowed")
    running.publish("staff", "allowed")
    assert staff.wait_for(1) == ["allowed"]
    running.wait_metric("windrose_destinations_broken", 1, adapter="campus")
    assert running.metric("windrose_zephyr_missing_subscriptions") == 1
    assert running.metric("windrose_adapter_up", adapter="campus") == running.metric("windrose_dead_letters") == 0
