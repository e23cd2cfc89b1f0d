"""Zephyr's ports, locations and notices, as 0.1 left them."""

import contextlib
import signal

import pytest

from harness import realm, zephyr
from harness.gateway import link, released_binary
from harness.realm import SERVER_ACK, Raw, uid_of
from harness.upgrade import retire, upgrade
from harness.zephyr import has_kerberos, run

pytestmark = pytest.mark.peers(zephyr=["krb5", "plain"])


@pytest.fixture
def server(gateway, store, cleanup):
    """0.1 in zephyrd's place, with the rules that it imported itself."""
    binary = released_binary()
    site = gateway(store, zephyr.server_adapter(), rules=realm.imported_rules(binary), binary=binary)
    return cleanup.enter_context(realm.served_by(site)).wait_up()


@pytest.fixture
def client(name, released):
    return released(zephyr.adapter(), link("classes", "campus", [name], "{channel}")).wait_up()


@pytest.fixture
def raw(cleanup):
    return cleanup.enter_context(contextlib.closing(Raw()))


def test_a_running_zwgc_keeps_its_port_its_key_and_its_location(server, cleanup):
    window = cleanup.enter_context(contextlib.closing(zephyr.Windowgram("bob")))
    run("bob", "zctl", "set", "exposure", "realm-visible")
    where = run("alice", "zlocate", "bob")
    window.process.send_signal(signal.SIGSTOP)
    assert run("alice", "zwrite", "bob", "-m", "before")[0] == where[0] == 0

    upgrade(server, "zephyrd")
    window.process.send_signal(signal.SIGCONT)
    assert run("alice", "zwrite", "bob", "-m", "after")[0] == 0
    lines = window.until("after")
    assert lines.count("before") == 1 and sum(line.startswith("Authentic") for line in lines) == 2
    assert run("alice", "zlocate", "bob") == where


def test_a_port_keeps_its_subscriptions_and_gets_its_backlog_once(name, server, listen):
    port, texts = listen(name), [str(number) for number in range(100)]
    subscriptions = sorted(port.listing())
    port.process.send_signal(signal.SIGSTOP)
    server.call(name, [{"text": text} for text in texts])
    zephyr.zwrite(name, "i", "by zwrite")

    upgrade(server, "zephyrd")
    port.process.send_signal(signal.SIGCONT)
    zephyr.zwrite(name, "i", "new")
    assert [text.rstrip() for text in port.texts()] == [*texts, "by zwrite", "new"]
    assert sorted(port.listing()) == subscriptions


def test_the_server_knows_a_datagram_that_it_took(name, server, listen, raw):
    port, datagram = listen(name), raw.datagram(name, "i", b"\0once")
    assert raw.ask(datagram) == (SERVER_ACK, "SENT")
    upgrade(server, "zephyrd")
    assert raw.ask(datagram) == (SERVER_ACK, "SENT")
    assert port.texts() == server.channel(name).received() == ["once"]


def test_the_client_keeps_its_port_and_sends_its_backlog_once(name, client, listen, people):
    [frank], heard = people(client, "frank"), listen(name)
    zephyr.zwrite(name, "i", "in")
    client.channel(name).wait_for(1)
    client.publish(name, "out")
    client.wait_delivered(1, "campus")
    frank("backlog", "pause", "classes")
    client.publish(name, "backlog")
    retire(client)
    # zephyrd sends it to the old port, and signs it with the old key, until it is acknowledged.
    zephyr.zwrite(name, "i", "meanwhile")

    client.start().channel(name).wait_for(4)
    frank("backlog", "resume", "classes")
    client.publish(name, "last")
    assert heard.until("last") == ["out", "backlog"]
    zephyr.zwrite(name, "i", "end")
    assert client.channel(name).until("end") == ["in", "out", "backlog", "meanwhile", "last"]
    assert client.events(name)[3]["sender"]["verified"] == has_kerberos()


def test_the_client_completes_a_notice_of_which_it_had_a_fragment(name, client, raw):
    first = raw.datagram(name, "i", b"\0in ", part="0/9")
    raw.send(first)
    # The client passes over a notice that stops arriving, but keeps what it has of it.
    client.wait_metric("windrose_events_total", 1, adapter="campus", outcome="abandoned")
    upgrade(client, "campus")
    raw.send(raw.datagram(name, "i", b"order", part="4/9", multiuid=uid_of(first)))
    assert client.channel(name).wait_for(1) == ["in order"]
