"""The component under crashes, restarts and stanzas past its limits, and as a repeater."""

import os
import socket

import pytest

from harness import eventually, service, xmpp
from harness.gateway import link
from harness.service import DOMAIN, SECOND_DOMAIN, error_in, text_of
from harness.xmpp import PROTOCOL

pytestmark = pytest.mark.peers(xmpp=["prosody", "ejabberd"])


def test_a_wrong_secret_is_explained(gateway):
    running = gateway(service.adapter().replace(os.environ["XMPP_SECRET"], "wrong")).start()
    running.wait_logged("not-authorized; check `secret`")


def test_nodes_items_and_subscriptions_outlast_a_crash(name, hosting, clients):
    running, (alice, bob) = hosting(), clients("alice", "bob")
    node, watching = alice.node(name).create(title="Kept"), bob.node(name).follow()
    ids = [node.say(str(number)) for number in range(20)]
    running.kill()
    running.start().wait_up()
    node.say("end")
    assert set(watching.until("end")) == set(map(str, range(20)))
    assert (node.ids()[:-1], node.roles(), node.subscribers()) == (ids, {"alice": "owner"}, [bob.jid])


def test_a_restart_of_the_server_loses_no_event(name, hosting, clients):
    running, (bob,) = hosting(), clients("bob")
    running.publish(name, "before")
    bob.node(name).subscribe()
    xmpp.server("stop")
    running.wait_down("service")
    texts = [str(number) for number in range(50)]
    running.call(name, [{"text": text} for text in texts])
    xmpp.server("start")
    # ejabberd keeps a message that comes during a login for the next one.
    running.wait_metric("windrose_deliveries_total", 50, adapter="service", outcome="delivered")
    bob = service.Client("bob").online()
    assert bob.node(name).wait_for(50) == texts
    bob.close()


def test_a_burst_keeps_its_order(name, hosting, clients, log_in):
    _, (bob,), alice = hosting(), clients("bob"), log_in("alice")
    node, texts = bob.node(name).create(publish_model="open").follow(), [str(number) for number in range(1000)]
    publish = f"<publish node='{name}'><item><note xmlns='urn:example:note'>{{0}}</note></item></publish>"
    request = f"<iq type='set' to='{DOMAIN}' id='{{0}}'><pubsub xmlns='{PROTOCOL}/pubsub'>{publish}</pubsub></iq>"
    alice.send("".join(map(request.format, texts)))
    assert node.wait_for(1000) == texts


def test_no_answer_or_event_passes_the_stanza_limit(name, hosting, clients):
    running, (bob,) = hosting(more="max_stanza_bytes = 20000"), clients("bob")
    node = bob.node(name).create(publish_model="open").follow(include_body=1)
    room, ids = bob.room(name).join(), [node.say("&" * 1000) for _ in range(10)]
    running.publish(name, "<" * 300_000)
    assert node.wait_for(11)[-1].endswith("<…")
    eventually(lambda: "".join(room.received()).count("<") == 300_000, "the whole text")

    listed, paging = [], ""
    while items := bob.ask_pubsub("get", f"<items node='{name}'/>{paging}").findall(".//{*}item"):
        assert len(items) <= 3
        listed += items
        paging = f"<set xmlns='{PROTOCOL}/rsm'><after>{items[-1].get('id')}</after></set>"
    assert [item.get("id") for item in listed[:-1]] == ids and text_of(listed[-1]).endswith("<…")
    assert running.metric("windrose_dead_letters") == 0


def test_a_stanza_too_large_or_too_deep_is_refused_and_the_stream_lives(gateway, cleanup):
    """The test is the server, since Prosody passes on no 2 MB and that depth kills ejabberd."""
    listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    port = str(listener.getsockname()[1])
    gateway(service.adapter().replace(os.environ["XMPP_COMPONENT_PORT"], port), rules=service.RULES).start()
    stream = cleanup.enter_context(listener.accept()[0])
    stream.settimeout(60)

    def exchange(sent, last):
        stream.sendall(sent.encode())
        heard = b""
        while not heard.endswith(last):
            heard += (more := stream.recv(65536))
            assert more
        return heard.decode()

    exchange(
        "<stream:stream xmlns='jabber:component:accept' xmlns:stream='http://etherx.jabber.org/streams' id='1'>",
        b"</handshake>",
    )
    stream.sendall(b"<handshake/>")
    head = f"<iq type='set' id='1' from='alice@example.org/a' to='{DOMAIN}'><pubsub xmlns='{PROTOCOL}/pubsub'>"
    for payload, expected in [
        ("x" * 2_000_000, "policy-violation"),
        ("<a>" * 5000 + "</a>" * 5000, "policy-violation"),
        ("<a>" * 58 + "</a>" * 58, "payload-too-big"),
        ("fine", "type='result'"),
    ]:
        request = f"{head}<publish node='n'><item><p xmlns='p'>{payload}</p></item></publish></pubsub></iq>"
        assert expected in exchange(request, b"</iq>")


def test_text_that_grows_on_its_way_gets_an_answer(hosting, clients):
    _, (alice,) = hosting(), clients("alice")
    request = f"<publish node='n'><item><p xmlns='p'>{'>' * 250_000}</p></item></publish>"
    alice.send(f"<iq type='set' id='big' to='{DOMAIN}'><pubsub xmlns='{PROTOCOL}/pubsub'>{request}</pubsub></iq>")
    assert error_in(alice.answer_to("big")) == "modify not-acceptable payload-too-big"


def repeating(name, source, user, direction="in"):
    return xmpp.adapter(user), link("source", "bot", [name], f"xmpp:{source}?;node={{channel}}", direction=direction)


def test_a_chain_of_repeaters_keeps_ids_payloads_and_retractions(name, hosting, clients, log_in):
    source = log_in("alice").node(name).create(notify_retract=1)
    first = hosting(*repeating(name, xmpp.PUBSUB, "gateway"))
    hosting(*repeating(name, DOMAIN, "carol"), domain=SECOND_DOMAIN)
    node = clients("bob", domain=SECOND_DOMAIN)[0].node(name).follow()
    for id in "ab":
        source.publish_xml(f"<note xmlns='urn:example:note'>{id}</note>", id)
    source.publish("below", path="printers", id="c")
    assert node.wait_for(3) == ["a", "b", "below"]
    for id in "ac":
        source.retract(id)
    node.expect("items", "/{*}retract[@id='a']")
    node.client.node(f"{name}/printers").expect("items", "/{*}retract[@id='c']")
    assert (node.stored(), first.channel(name).received()) == ([("b", "b")], ["b"])
    source.publish_xml("<note xmlns='urn:example:note'>a</note>", "a")
    assert node.wait_for(4)[-1] == "a"


def test_a_repeater_leaves_a_missing_node_to_its_publisher(name, gateway, log_in):
    repeater = gateway(*repeating(name, xmpp.PUBSUB, "gateway")).start()
    repeater.wait_logged("have its publisher create it")
    assert "the node does not exist" in repeater.command("doctor").stdout
    repeater.stop()
    log_in("alice").node(name).create().publish("Hello")
    repeater.start().wait_up()
    eventually(lambda: repeater.channel(name).received() == ["Hello"], "the item")


def test_a_repeater_catches_up_through_pages(name, hosting, gateway, clients):
    hosting(more="max_stanza_bytes = 10000")
    node = clients("alice")[0].node(name).create(notification_type="headline")
    repeater = gateway(*repeating(name, DOMAIN, "gateway")).start().wait_up()
    repeater.stop()
    texts = [f"{number:0500}" for number in range(40)]
    for text in texts:
        node.say(text)
    assert repeater.start().wait_up().channel(name).received() == texts


@pytest.fixture
def ring(name, hosting):
    first = hosting(*repeating(name, SECOND_DOMAIN, "gateway"), is_up=False)
    first.wait_metric("windrose_adapter_up", 1, adapter="service")
    second = hosting(*repeating(name, DOMAIN, "carol"), domain=SECOND_DOMAIN)
    # ejabberd forbids a request to an absent component, and what is forbidden is asked again only after a minute.
    first.stop()
    return first.start().wait_up(), second


def test_what_a_repeater_fetches_after_an_absence_does_not_come_round_a_ring(name, ring, clients):
    (first, second), [alice] = ring, clients("alice")
    second.stop()
    # So that no notification waits for it.
    clients("carol")[0].node(name).unsubscribe()
    alice.node(name).say("missed", "1")
    second.start().wait_up().publish(name, "end")
    assert first.channel(name).until("end") == second.channel(name).until("end") == ["missed"]
    assert first.metric("windrose_events_total", adapter="bot", outcome="loop") == 1


def test_a_ring_of_repeaters_does_not_loop(name, ring, clients):
    first, second = ring
    here, there = clients("alice")[0].node(name).follow(), clients("bob", domain=SECOND_DOMAIN)[0].node(name).follow()
    here.say("one", "1")
    there.wait_for(1)
    there.say("two", "2")
    here.wait_for(2)
    here.retract("1")
    there.expect("items", "/{*}retract[@id='1']")
    for running in first, second:
        running.wait_metric("windrose_events_total", 1, adapter="bot", outcome="loop")
    there.say("end")
    assert here.until("end") == there.until("end") == ["one", "two"]
    assert [len(node.client.found(".//{*}retract")) for node in (here, there)] == [1, 1]


def test_a_link_that_sends_carries_retractions_too(name, hosting, clients, log_in):
    target = log_in("carol").node(name)
    hosting(*repeating(name, xmpp.PUBSUB, "gateway", "both"))
    node = clients("alice")[0].node(name)
    node.say("mistake", "a"), node.say("kept", "b")
    node.retract("a")
    eventually(lambda: [item.get("id") for item in target.stored()] == ["b"], "the retraction to arrive")
