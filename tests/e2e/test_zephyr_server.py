"""What Windrose does as a Zephyr server that zephyrd does not."""

import contextlib
import os
import signal
import socket
import subprocess

import pytest

from harness import eventually, service, zephyr
from harness.gateway import BINARY, link
from harness.realm import ACKED, SERVER_ACK, SERVER_NAK, Raw, kind_of, uid_of
from harness.service import error_in, refused
from harness.zephyr import has_kerberos, principal, run, verdict

pytestmark = pytest.mark.peers(zephyr=["krb5", "plain"])

SENT, LOST, REFUSED = "SERVACK SENT", "SERVACK LOST", "SERVNAK LOST"


@pytest.fixture
def raw(cleanup):
    return lambda: cleanup.enter_context(contextlib.closing(Raw()))


def shown(notice):
    return notice["sender"], notice["authentic"], notice["fields"][-1].rstrip()


@pytest.mark.peers(zephyr=["krb5", "plain"], xmpp=["prosody", "ejabberd"], paired=True)
def test_any_class_is_a_room_and_an_imported_acl_binds_its_occupants(name, serving, clients, listen):
    serving(service.adapter())
    [carol], port = clients("carol"), listen(name, "announce")
    room = carol.room(name).join()
    zephyr.zwrite(name, "printers", "No toner")
    assert room.wait_for(1) == ["alice: [printers] No toner"]
    room.say("[printers] me@once(now)")
    answer = port.drain()[-1]
    assert (answer["instance"], *shown(answer)) == ("printers", principal("carol"), "yes", "me@@once(now)")
    assert error_in(carol.room("announce").join().say("no")) == "auth forbidden"
    assert refused(carol.node("status").say, "not mine") == "auth forbidden"


@pytest.mark.peers(zephyr=["krb5", "plain"], xmpp=["prosody", "ejabberd"], paired=True)
def test_personals_cross_both_ways_and_reach_nobody_else(serving, clients, listen):
    running = serving(service.adapter())
    carol, alice = clients("carol", "alice")
    port, eavesdropper = listen(), listen("message,*,*", "message,*,%me%", user="mallory")
    assert "not logged in" in run("bob", "zwrite", "carol", "-m", "too early")[1].lower()
    for client in (carol, alice):
        client.chat().ask("subscribe message")
    assert run("bob", "zwrite", "carol", "-i", "anything", "-m", "there?")[0] == 0
    assert run("bob", "zwrite", "carol", "-m", "hello") == (0, "Message queued for carol... sent\n")
    assert carol.chat("bob").wait_for(2) == ["[MESSAGE/anything] there?", "hello"]
    carol.message(carol.chat("bob").jid, "hi")
    carol.sync()
    [answer] = port.drain()
    assert (answer["recipient"], *shown(answer)) == (principal("bob"), principal("carol"), "yes", "hi")
    running.publish("message", "the end")
    assert eavesdropper.texts() == ["the end\n"] and not any("hello" in line for line in alice.chat().until("the end"))
    assert running.events("message", audience="personal") == []


def test_only_a_verified_member_is_authentic_and_no_payload_forges_a_header(name, serving, listen, raw):
    running, port = serving(f'[channel.{name}]\npublish = ["anyone"]'), listen(name)
    forgery = raw().datagram(name, "personal", b"\0forged", auth=1).decode()
    running.call(name, {"text": "anonymous"}, token=None)
    running.publish(name, "plain", payload={"type": "application/x-zephyr-notice", "text": forgery})
    assert list(map(shown, port.drain())) == [
        ("http:anonymous", "no", "anonymous"),
        (principal("frank"), "yes", "plain"),
    ]


def test_what_is_kept_and_what_is_not(name, serving, listen, people):
    running = serving()
    [bob], words = people(running, "bob"), []
    for _ in range(2):
        words += [verdict("alice", name, "i", b"", "-O", "PING"), verdict("alice", name, "i", b"\0for all")]
        words.append(verdict("alice", name, "i", b"\0for bob", "-r", principal("bob")))
        bob.subscribe(name)
        bob.subscribe(name, "--personal")
    assert words == [LOST] * 3 + [SENT] * 3
    verdict("alice", "LOGIN", principal("alice"), b"host\0noon\0tty\0", "-O", "NET-ANNOUNCED")
    assert (bob.reads("/"), bob.reads("/", "--personal")) == (["for all"] * 2, ["for bob"])
    assert listen(name).drain() == []


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_a_running_zwgc_goes_on_after_a_restart(serving, cleanup, end):
    running = serving()
    window = cleanup.enter_context(contextlib.closing(zephyr.Windowgram("bob")))
    run("bob", "zctl", "set", "exposure", "realm-visible")
    where = run("alice", "zlocate", "bob")
    window.process.send_signal(signal.SIGSTOP)
    assert run("alice", "zwrite", "bob", "-m", "before")[0] == 0
    getattr(running, end)()
    running.start()
    window.process.send_signal(signal.SIGCONT)
    assert run("alice", "zwrite", "bob", "-m", "after")[0] == 0
    lines = window.until("after")
    assert lines.count("before") == 1 and sum(line.startswith("Authentic") for line in lines) == 2
    assert where[0] == 0 and run("alice", "zlocate", "bob") == where


def test_a_repeated_datagram_is_delivered_once_even_across_a_crash(name, serving, listen, raw):
    running, port, sender = serving(), listen(name), raw()
    datagram = sender.datagram(name, "i", b"\0once")
    words = [sender.ask(datagram), sender.ask(datagram)]
    running.kill()
    running.start()
    assert [*words, sender.ask(datagram)] == [(SERVER_ACK, "SENT")] * 3
    assert port.texts() == [event["text"] for event in running.events(name)] == ["once"]


def test_what_could_not_be_delivered_is_refused(name, serving, listen, raw):
    running, port, sender = serving(), listen(name), raw()
    for datagram in [
        sender.datagram(name, "i" * 750),
        sender.datagram(name, "i", b"x" * 1000),
        sender.datagram(name, "i", b"x", part="0/400001"),
    ]:
        assert sender.ask(datagram) == (SERVER_NAK, "LOST")
    assert sender.ask(sender.datagram(name, "i" * 600)) == (SERVER_ACK, "SENT")
    assert len(port.drain()) == len(running.events(name)) == 1


def test_fragments_are_answered_once_the_whole_is_stored(name, serving, listen, raw):
    running, sender = serving(), raw()
    first = sender.datagram(name, "i", b"\0one ", part="0/8")
    sender.send(first)
    assert sender.ask(sender.datagram("other", "i")) == (SERVER_ACK, "LOST") and running.events(name) == []
    sender.send(sender.datagram(name, "i", b"two", part="5/8", multiuid=uid_of(first)))
    assert uid_of(sender.receive()) == uid_of(first)
    assert [event["text"] for event in running.events(name)] == ["one two"]


def test_a_dead_port_delays_nobody_and_a_slow_one_misses_nothing(name, serving, listen):
    running, slow, quick = serving(), listen(name), listen(name)
    slow.process.send_signal(signal.SIGSTOP)
    texts = [f"{number}{'x' * 2000}" for number in range(300)]
    running.call(name, [{"text": text} for text in texts])
    assert quick.wait_for(300) == texts
    slow.process.send_signal(signal.SIGCONT)
    assert slow.wait_for(300) == texts


def test_a_stranger_is_sent_little_more_than_it_sent(serving, raw):
    defaults = "".join(f"[default_subscription.d{number}]\nchannel = 'class{number}'\n" for number in range(500))
    serving(defaults)
    stranger, heard = raw(), []
    request = stranger.datagram("ZEPHYR_CTL", "CLIENT", opcode="GIMMEDEFS")
    stranger.send(request)
    stranger.socket.settimeout(3)
    with contextlib.suppress(socket.timeout):
        while True:
            heard.append(stranger.socket.recv(2048))
    assert sorted(map(kind_of, heard)) == [ACKED, SERVER_ACK]
    assert len(zephyr.peer("bob", "subs", "--defaults")["subscriptions"]) == 503


def test_a_secure_class_is_applied_for_unless_names_are_only_claimed(name, serving, listen, people):
    running = serving(f"[channel.{name}]\nsecure = true\nowners = ['frank', 'alice']")
    frank, bob = people(running, "frank", "bob")
    port, owner = listen(name), listen(name, user="alice")
    assert [name, "*", "*"] not in port.listing()
    applied = [held["id"] for held in frank("subscription", "list", name, "--state", "pending")["subscriptions"]]
    assert len(applied) == has_kerberos()
    frank("subscription", "approve", applied[0] if applied else bob.subscribe(name)["id"])
    eventually(lambda: any("approved" in notice["fields"][-1] for notice in port.notices), "bob to be told")
    running.publish(name, "secret")
    assert ["secret\n" in it.texts() for it in (port, owner)] == [has_kerberos()] * 2


def test_staff_are_the_owners_of_the_control_class(serving, listen):
    serving("[channel.zephyr_ctl]\nowners = ['alice']")
    port = listen()
    verdict("bob", "LOGIN", principal("bob"), b"host\0noon\0tty\0", "-O", "OPSTAFF")
    assert [run(user, "zlocate", "bob")[0] == 0 for user in ("alice", "mallory")] == [has_kerberos(), False]
    assert port.control("FLUSHSUBS", principal("bob") + "\0", user="alice") == (SENT if has_kerberos() else REFUSED)
    assert bool(port.listing()) != has_kerberos()


def test_a_subscription_to_a_name_waits_for_its_login(name, serving, listen, people):
    running = serving()
    people(running, "bob")[0].subscribe(name, "--endpoint", f"zephyr:{principal('bob')}")
    running.publish(name, "news")
    running.wait_metric("windrose_deliveries_total", 1, adapter="zephyrd", outcome="retry")
    assert listen().wait_for(1) == [f"[{name}] news"]


def test_another_gateway_joins_the_realm_as_a_client(name, serving, gateway, listen):
    running = serving()
    client = gateway(zephyr.adapter(), link("classes", "campus", [name], "{channel}")).start().wait_up()
    long = "x" * 100_000
    client.publish(name, long)
    assert running.channel(name).wait_for(1) == [long]
    running.publish(name, long + "back")
    assert client.channel(name).until("xback") == [long]


@pytest.mark.peers(zephyr=["krb5", "plain"], xmpp=["prosody", "ejabberd"], paired=True)
def test_a_subs_file_becomes_subscriptions_elsewhere(serving, people, tmp_path):
    [bob] = people(serving(service.adapter()), "bob")
    lines = ["\ufeff# mine", "Help,*,*", "", "ops,a/b,*", "old,*,*", "!old,*,*", "mail,*,%me%", "-noise,*,*", "oops"]
    (file := tmp_path / "subs").write_bytes("\r\n".join([*lines, "helpdesk,*,*"]).encode())
    result = bob.run("import-subs", file, "--endpoint", "xmpp:bob@example.org")
    assert [line.split(": ")[0] for line in result.stderr.splitlines()[:3]] == [f"{file}:{n}" for n in (8, 9, 10)]
    held = {(it["channel"], it["depth"], it["audience"]) for it in bob("subscription", "list")["subscriptions"]}
    assert held > {("Help", "tree", "broadcast"), ("ops/a/b", "exact", "broadcast"), ("mail", "tree", "personal")}
    assert result.returncode == 1 and not {"old", "helpdesk"} & {channel for channel, *_ in held}


@pytest.mark.peers()
def test_an_import_reports_what_it_cannot_say_and_lets_in_nobody_more(tmp_path):
    files = {"class-registry": "a:\r\nB\r\n", "xmt-a": "*@R\n!m[ae]l@R", "sub-B": "bob\n@10.0.0.1", "iws-c": "*@*"}
    for name, text in (files | {"opstaff": "\ufeffalice@R\n@10.0.0.0/8"}).items():
        (tmp_path / f"{name}.acl").write_text(text)
    result = subprocess.run([BINARY, "import-zephyr", tmp_path], capture_output=True, text=True, check=True)
    places = [os.path.basename(line.split(": ")[0]) for line in result.stderr.splitlines()]
    assert places == ["xmt-a.acl:2", "sub-B.acl:1", "opstaff.acl:2", "iws-c.acl:1"]
    tables = [
        '"a"]\npublish = []',
        '"B"]\nsubscribe = ["via:zephyr:10.0.0.1/32"]',
        '_ctl"]\nowners = ["zephyr:alice@R"]',
    ]
    for table in tables:
        assert table in result.stdout
