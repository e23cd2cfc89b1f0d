"""Zephyr's private classes stay private, whether the gateway replaces zephyrd or stands beside it."""

import subprocess

import pytest

from harness import realm, service, websub, xmpp, zaqar, zephyr
from harness.gateway import BINARY, http, link
from harness.mail import WITHOUT_MTA, connect, letter


@pytest.mark.peers(zephyr=["krb5", "plain"], xmpp=["prosody", "ejabberd"], paired=True)
def test_a_class_that_nobody_declared_is_reached_by_its_name_alone(name, serving, clients, people, browse, listen):
    site = serving(service.adapter(), websub.adapter(), "[channel.help]")
    (carol,), (bob, frank) = clients("carol"), people(site, "bob", "frank")
    everything = carol.chat()
    assert everything.ask("subscribe /").startswith("Subscribed")
    knower = listen(name, user="mallory")
    zephyr.zwrite(name, "plans", "between us")
    zephyr.zwrite("help", "printers", "for all")
    everything.until("for all")
    assert knower.texts() == ["between us\n"] and bob.reads(name) == ["between us"]
    assert name in str(bob.channels(name))

    page, bearer = browse(site, bob), {"Authorization": f"Bearer {bob.token}"}
    shown = [
        everything.ask("list"),
        everything.received(),
        [item.attrib for item in carol.disco("items").iter()],
        [person.events("/") + person.channels() for person in (bob, frank)],
        [bob.ask("GET", path).body for path in ("stats", "events/?text=between")],
        http(f"{site.api}/websub/topics/", headers=bearer).body,
        [page.open(path).text() for path in ("/", f"/?q={name[:-1]}", "/channels/")],
    ]
    assert name not in str(shown) and "between us" not in str(shown)
    assert bob.ask("GET", "stats").json()["count"] == 1

    bob.subscribe(name)
    assert name in str(bob.channels()) and "between us" in bob.reads("/")


@pytest.mark.peers(zephyr=["krb5", "plain"])
def test_only_the_channel_that_is_named_is_declared_and_the_key_overrules(name, serving, people):
    tables = [
        '[channel."table/named"]',
        "[channel.hidden]\nlisted = false",
        '[channel."hidden/shown"]\nlisted = true',
        link("far", "api", ["linked/named"], "http://127.0.0.1:9/api/v1/events/in", direction="out"),
        link("all", "api", ["/"], "http://127.0.0.1:9/api/v1/events/all", direction="out"),
        '[channel.made]\ncreate = ["authenticated"]\nlisted = true',
    ]
    site = serving(*tables)
    [frank] = people(site, "frank")
    frank("channel", "create", "made/unlisted", "--listed", "false")
    listed = ["table/named", "table/named/below", "linked/named", "hidden/shown", "made"]
    for channel in listed + ["table", "table/other", "linked", "hidden", "hidden/other", "made/unlisted", name]:
        site.publish(channel, channel)
    assert people(site, "bob")[0].reads("/") == listed


def test_without_a_zephyr_server_every_channel_is_listed(name, gateway):
    site = gateway().start()
    site.publish(name, "for all")
    assert site.channel("").received() == ["for all"]


@pytest.mark.peers(zephyr=["krb5", "plain"])
def test_an_import_lets_unproved_senders_in_by_zephyr_alone(name, gateway, cleanup, listen, tmp_path):
    (tmp_path / "class-registry.acl").write_text("lab:\n")
    for kind in ("sub", "xmt"):
        (tmp_path / f"{kind}-lab.acl").write_text("@127.0.0.0/8\n@10.77.0.0/24\n")
    rules = subprocess.check_output([BINARY, "import-zephyr", tmp_path], text=True)
    site = cleanup.enter_context(realm.served_by(gateway(zephyr.server_adapter(), WITHOUT_MTA, rules=rules))).wait_up()
    port = listen(name, "lab")
    for channel in (name, "lab"):
        assert site.call(channel, b"anonymous", token=None).status == 401
        assert site.call(channel, token=None).status == 401
        assert zaqar.ask(site.api, "GET", "queues/x/messages", project=channel).status in (401, 403)
        with connect(site) as device, pytest.raises(OSError, match="550"):
            device.send_message(letter("dave@example.org", f"{channel}@l.example", "by mail"))
        zephyr.send(channel, "x", b"\0unsigned", "--no-auth")
    assert port.texts() == ["unsigned", "unsigned"]


@pytest.mark.peers(zephyr=["krb5", "plain"], xmpp=["prosody", "ejabberd"], paired=True)
def test_a_new_bridge_takes_the_realms_acls_and_so_closes_a_restricted_classs_room(gateway, tmp_path, log_in, people):
    (tmp_path / "class-registry.acl").write_text("board:\n")
    (tmp_path / "sub-board.acl").write_text("".join(f"{zephyr.principal(user)}\n" for user in ("alice", "gateway")))
    command = [BINARY, "init", "bridge", "--acl", tmp_path, "--config", tmp_path / "windrose.toml"]
    subprocess.run(command, check=True, capture_output=True)
    written = (tmp_path / "windrose.toml").read_text()
    site = gateway(
        xmpp.adapter(), link("rooms", "bot", ["board"], xmpp.ROOM_REMOTE), written[written.index('[channel."board"]') :]
    )
    alice, bob = people(site.start().wait_up(), "alice", "bob")
    site.publish("board", "minutes")
    site.wait_delivered(1)
    assert alice.reads("board") == ["minutes"] and bob.is_refused("tail", "board", "--no-follow")
    assert [log_in(user).can_join("board") for user in ("alice", "bob")] == [True, False]
