"""Presence and personals between Zephyr and XMPP, in both Zephyr roles."""

import contextlib
import json
import os
import re
from pathlib import Path

import pytest

from harness import eventually, ldap, realm, service, xmpp, zephyr
from harness.barnowl import BarnOwl
from harness.gateway import TOKEN, link
from harness.service import DOMAIN, error_in
from harness.zephyr import principal, run, verdict

pytestmark = pytest.mark.peers(zephyr=["krb5"], xmpp=["prosody"])

ADMITS_CAROL = """
    [channel.message]
    publish = ["authenticated", "xmpp:carol@example.org"]
    subscribe = ["authenticated", "xmpp:carol@example.org"]
"""


@pytest.fixture
def barnowl(tmp_path, cleanup):
    return lambda user, *buddies: cleanup.enter_context(contextlib.closing(BarnOwl(user, tmp_path, buddies)))


@pytest.fixture
def contact(cleanup):
    def add(client, name):
        added = Contact(client, name)
        cleanup.callback(added.remove)
        return added

    return add


class Contact:
    """Somebody at the component, in a client's roster."""

    def __init__(self, client, name):
        self.client, self.jid = client, f"{name}@{DOMAIN}"
        service.run(client.xmpp.send_presence_subscription, self.jid)
        eventually(lambda: client.xmpp.client_roster[self.jid]["to"], f"{name} to be a contact")
        client.sync()

    def status(self):
        return next((it["status"] for it in self.client.xmpp.client_roster[self.jid].resources.values()), None)

    def becomes(self, status):
        eventually(lambda: self.status() == status, lambda: f"{self.jid} to be {status}, and not {self.status()}")

    def was_never_online(self):
        self.client.sync()
        return not self.client.found("{*}status", self.jid)

    def remove(self):
        with contextlib.closing(service.Client(self.client.user)) as client:
            service.run(client.xmpp.update_roster, self.jid, subscription="remove")


def log_in_as(user, exposure):
    assert verdict(user, "LOGIN", principal(user), b"secret-host\0noon\0tty\0", "-O", exposure).startswith("SERVACK")


def is_located(user, *options, asker="bob"):
    return run(asker, "zlocate", *options, user)[0] == 0


def become_visible(client):
    assert "visible off" in client.chat().ask("visible on")
    eventually(lambda: client.xmpp.client_roster[DOMAIN]["from"], "the bot to be let see their presence")


def comes_and_goes(owl, carol):
    """Carol is visible and online, and BarnOwl has her as a buddy."""
    eventually(lambda: is_located("carol"), "carol's location")
    assert re.search(r"xmpp +(carol via )?windrose", run("bob", "zlocate", "carol")[1])
    assert not is_located("carol", "-d") and "carol" in run("bob", "znol", "-l", "-u", "carol")[1]
    service.run(carol.xmpp.send_presence, ptype="unavailable")
    eventually(lambda: len(owl.logins()) == 2, lambda: f"a logout; got {owl.logins()}")
    assert owl.logins() == [("USER_LOGIN", principal("carol")), ("USER_LOGOUT", principal("carol"))]
    eventually(lambda: "LOGOUT for carol" in owl.screen(), owl.screen)
    assert not is_located("carol")
    carol.online()
    eventually(lambda: is_located("carol"), "carol to be back")


def test_as_the_server_people_are_seen_within_their_exposure_and_consent(serving, clients, barnowl, contact, people):
    running, (carol, alice) = serving(service.adapter()), clients("carol", "alice")
    [frank] = people(running, "frank")
    bob, mallory, nobody = (contact(carol, name) for name in ("bob", "mallory", "nosuchperson"))
    log_in_as("mallory", "OPSTAFF")
    owl = barnowl("bob", "carol", "alice")
    bob.becomes("On Zephyr")
    assert mallory.was_never_online() and nobody.was_never_online()

    alice.chat().ask("presence")
    eventually(lambda: alice.xmpp.client_roster[DOMAIN]["from"], "alice to let the bot hold news back")
    become_visible(carol)
    comes_and_goes(owl, carol)
    assert "LOGIN for carol" in owl.screen() and not is_located("alice")
    carol.message(bob.jid, "lunch?")
    assert owl.wait_for(1) == ["carol/personal: lunch?"]
    owl.reply("at noon")
    assert carol.chat("bob").wait_for(1) == ["at noon"]

    running.kill()
    running.start().wait_up()
    eventually(lambda: is_located("carol"), "carol to be seen after a crash")
    log_in_as("mallory", "REALM-VISIBLE")
    mallory.becomes("On Zephyr")
    assert bob.status() == "On Zephyr" and "secret-host" not in repr([list(it.itertext()) for it in carol.stanzas])
    assert "nobody" in carol.chat().ask("visible off") and not is_located("carol")
    become_visible(carol)
    service.run(carol.xmpp.send_presence, ptype="unavailable")
    eventually(lambda: not is_located("carol"), "carol to go")
    owl.zwrite("carol", "still there?")
    assert "Your message to carol has to wait" in owl.wait_for(2)[1]
    carol.online().chat("bob").until("still there?")
    owl.quit()
    bob.becomes(None)


def test_a_disabled_person_is_offline_sees_nobody_and_is_erased(name, serving, clients, listen, contact, people):
    running, (carol,) = serving(service.adapter()), clients("carol")
    [frank] = people(running, "frank")
    port, logins, room = listen(name), listen("login", user="mallory"), carol.room(name).join()
    bob = contact(carol, "bob")
    log_in_as("bob", "NET-ANNOUNCED")
    become_visible(carol)
    bob.becomes("On Zephyr")
    eventually(lambda: is_located("carol"), "carol's location")

    frank("principal", "disable", "bob")
    bob.becomes(None)
    assert not is_located("bob", asker="alice") and not is_located("carol") and port.listing() == []
    assert verdict("bob", "LOGIN", principal("bob"), b"h\0t\0t\0", "-O", "NET-VISIBLE") == "SERVNAK LOST"
    assert port.control("SUBSCRIBE") == "SERVNAK LOST" and "sent" not in run("bob", "zwrite", "carol", "-m", "no")[1]
    assert error_in(carol.answer_to(carol.message(bob.jid, "no"))) == "cancel service-unavailable"
    room.say("while bob is out")
    frank("principal", "enable", "bob")
    bob.becomes("On Zephyr")
    room.say("bob is back")
    assert port.until("bob is back") == []

    frank("principal", "disable", "carol")
    bob.becomes(None)
    room.expect_presence("carol", 110, 321)
    assert not is_located("carol") and "not logged in" in run("bob", "zwrite", "carol", "-m", "no")[1].lower()
    assert error_in(carol.answer_to(carol.message(bob.jid, "no"))) == "auth forbidden"
    announced = [f"{it['opcode']} {it['instance'].split('@')[0]}" for it in logins.drain()]
    assert announced[2:] == ["USER_LOGOUT bob", "USER_LOGIN bob", "USER_LOGOUT carol"]

    def kinds_held(person):
        return {it["kind"] for it in json.loads(frank.sees("principal", "export", person))["records"]}

    assert kinds_held("bob") == {"Zephyr location", "Zephyr port"}
    assert kinds_held("carol") == {"XMPP presence subscription", "XMPP contact", "consent to be seen"}
    for person in "bob", "carol":
        frank("principal", "erase", person, "--yes")
        assert kinds_held(person) == set()


@contextlib.contextmanager
def gateway_as_staff():
    staff = Path(os.environ["ZEPHYR_ACL_DIR"], "opstaff.acl")
    staff.write_text(principal("gateway") + "\n")
    try:
        zephyr.restart()
        yield
    finally:
        staff.unlink()
        zephyr.restart()


def test_as_a_client_a_plain_reply_gets_back(gateway, clients, barnowl, listen, contact, people):
    running = gateway(zephyr.adapter(), service.adapter(), rules=service.RULES).start().wait_up()
    [frank], [carol] = people(running, "frank"), clients("carol")
    bob, alice, mallory, nobody = (contact(carol, name) for name in ("bob", "alice", "mallory", "nosuchperson"))
    log_in_as("mallory", "OPSTAFF"), log_in_as("alice", "REALM-VISIBLE")
    become_visible(carol)
    owl = barnowl("bob")
    bob.becomes("On Zephyr"), alice.becomes("On Zephyr")
    assert mallory.was_never_online() and nobody.was_never_online() and not is_located("carol")

    carol.message(bob.jid, "lunch?")
    assert owl.wait_for(1) == ["gateway/carol: lunch?"]
    owl.reply("at noon")
    assert carol.chat("bob").wait_for(1) == ["at noon"]
    assert run("alice", "zwrite", "gateway", "-i", "Carol", "-m", "hello")[0] == 0
    assert carol.chat("alice").wait_for(1) == ["hello"]
    owl.zwrite("gateway", "for whom?"), owl.zwrite("gateway -i nosuchperson", "anybody?")
    assert "zwrite gateway -i NAME" in " ".join(owl.wait_for(3)[1].split()) and "nobody of that" in owl.received()[2]
    assert "zwrite gateway -i carol" in carol.chat().ask("subscribe message personal")

    carol.message(alice.jid, "first"), carol.message(alice.jid, "second")
    told = "Your message to alice has to wait\nIt has not reached them in Zephyr: they are not logged in."
    eventually(lambda: carol.chat().received().count(told) == 2, lambda: f"two notices in {carol.chat().received()}")
    port = listen(user="alice")
    assert port.wait_for(2) == ["first", "second"]
    assert port.relayed()[0]["fields"][0] == "carol (to answer: zwrite gateway -i carol)"

    frank("principal", "disable", "bob")
    bob.becomes(None)
    owl.zwrite("gateway -i carol", "let me in")
    assert "disabled" in owl.wait_for(4)[3] and carol.chat("bob").received() == ["at noon"]
    assert error_in(carol.answer_to(carol.message(bob.jid, "no"))) == "cancel service-unavailable"
    frank("principal", "enable", "bob")
    bob.becomes("On Zephyr")
    owl.quit()
    bob.becomes(None)


def test_as_a_client_chat_follows_its_reader_to_zephyr_and_nothing_else_does(name, hosting, clients, barnowl, contact):
    running, (carol, bob) = hosting(zephyr.adapter()), clients("carol", "bob")
    bob.room(name).join()
    bob.log_out()
    owl, seen = barnowl("bob"), contact(carol, "bob")
    seen.becomes("On Zephyr")
    carol.message(seen.jid, "lunch?")
    assert owl.wait_for(1) == ["gateway/carol: lunch?"]
    running.publish("payroll", "not in the clear", recipient="bob")
    carol.message(f"nosuchperson@{DOMAIN}", "hello?")
    eventually(lambda: any("has to wait" in it for it in carol.chat().received()), "the notice")
    assert "last_error" not in running.ask(TOKEN, "GET", "status").json()["adapters"][1]

    owl.command("zaway on")
    eventually(lambda: "AWAY" in owl.screen(), owl.screen)
    assert run("bob", "zwrite", "gateway", "-i", "bob", "-m", "to myself")[0] == 0
    owl.wait_for(3)
    carol.message(seen.jid, "the end")
    assert len(owl.until("the end")) == 3 and "in the clear" not in repr(owl.received())
    answers = [carol.message(seen.jid, "again") for _ in range(12)]
    assert "the same words" in carol.answer_to(answers[-1]).findtext(".//{*}text")


def test_a_client_on_the_staff_registers_people_and_shows_nobody_who_hides(gateway, clients, barnowl, contact, cleanup):
    cleanup.enter_context(gateway_as_staff())
    running = gateway(zephyr.adapter(), service.adapter(), rules=service.RULES).start().wait_up()
    [carol] = clients("carol")
    log_in_as("mallory", "OPSTAFF"), log_in_as("alice", "NET-VISIBLE")
    assert is_located("mallory", asker="gateway")
    mallory = contact(carol, "mallory")
    owl = barnowl("bob", "carol")
    contact(carol, "alice").becomes("On Zephyr")
    become_visible(carol)
    comes_and_goes(owl, carol)
    assert mallory.was_never_online() and "carol via windrose" in owl.screen()
    running.stop()
    assert not is_located("carol")
    eventually(lambda: not carol.xmpp.client_roster[f"alice@{DOMAIN}"].resources, "alice to be shown as offline")


def test_an_outsider_is_answered_and_sees_only_what_the_net_may(gateway, cleanup, clients, barnowl, contact):
    rules, identity = realm.imported_rules() + ADMITS_CAROL, {"xmpp_domain": "campus.example"}
    running = gateway(zephyr.server_adapter(), service.adapter(), rules=rules, identity=identity)
    cleanup.enter_context(realm.served_by(running)).wait_up()
    carol, stranger = clients("carol", "alice")
    owl = barnowl("bob")
    eventually(lambda: is_located("bob"), "bob to log in")
    carol.message(f"bob@{DOMAIN}", "greetings")
    assert owl.wait_for(1) == ["xmpp:carol@example.org/personal: greetings"]
    owl.reply("welcome")
    assert carol.chat("bob").wait_for(1) == ["welcome"]
    assert "not logged in" in run("bob", "zwrite", "xmpp:alice@example.org", "-m", "unasked")[1].lower()

    mallory, alice, unseen = contact(carol, "mallory"), contact(carol, "alice"), contact(stranger, "alice")
    log_in_as("mallory", "REALM-ANNOUNCED"), log_in_as("alice", "NET-VISIBLE")
    alice.becomes("On Zephyr")
    assert mallory.was_never_online() and unseen.was_never_online()


def test_with_a_directory_a_personal_reaches_one_who_never_came(serving, clients, tmp_path, cleanup):
    slapd = ldap.Slapd(tmp_path / "slapd", cleanup, *map(ldap.person, ("alice", "bob", "carol")))
    running, (carol,) = serving(service.adapter(), slapd.table()), clients("carol")
    running.wait_metric("windrose_directory_people", 3)
    assert run("bob", "zwrite", "carol", "-m", "hello") == (0, "Message queued for carol... sent\n")
    assert carol.chat("bob").wait_for(1) == ["hello"]
    assert "not logged in" in run("bob", "zwrite", "nosuchperson", "-m", "hello")[1].lower()


def test_the_gateways_account_relays_personals_and_answers_all_else(name, gateway, log_in, listen, people):
    carol = log_in("carol")
    room, chats, port = carol.join(name), carol.chats(), listen("message,*,%me%")
    links = link("rooms", "bot", [name], xmpp.ROOM_REMOTE), link("classes", "campus", [name], "{channel}")
    running = gateway(zephyr.adapter(), xmpp.adapter(), *links).start().wait_up()
    assert run("bob", "zwrite", "gateway", "-i", "carol", "-m", "lunch?")[0] == 0
    assert chats.wait_for(1) == ["bob: lunch?"]
    carol.send("<message type='chat' to='gateway@example.org'><body>@bob at noon</body></message>")
    assert port.wait_for(1) == ["at noon"] and port.relayed()[0]["instance"] == "carol"
    carol.send("<message type='chat' to='gateway@example.org' id='plain'><body>at noon</body></message>")
    assert "@NAME" in carol.expect(lambda it: it.get("id") == "plain", "an answer").findtext(".//{*}text")
    carol.send(f"<message type='chat' to='{room.jid}/gateway'><body>psst</body></message>")
    assert "no private messages" in chats.wait_for(2)[1]

    [frank] = people(running, "frank")
    frank("principal", "disable", "bob")
    zephyr.zwrite(name, "personal", "disabled", user="bob"), zephyr.zwrite(name, "personal", "the end")
    assert not any("disabled" in line for line in room.until("the end"))


@pytest.mark.peers(zephyr=["plain"], xmpp=["prosody"])
def test_without_kerberos_a_personal_to_the_gateway_needs_a_rule_and_is_marked(gateway, clients, listen):
    running = gateway(zephyr.adapter(), service.adapter(), rules=service.RULES).start().wait_up()
    [carol], port = clients("carol"), listen()
    carol.chat().ask("help")
    run("bob", "zwrite", "gateway", "-i", "carol", "-m", "refused")
    assert "not allowed" in eventually(lambda: port.notices, "the refusal")[0]["fields"][1]
    admits_claims = '[channel.message]\npublish = ["authenticated", "via:zephyr"]'
    running.configure(zephyr.adapter(), service.adapter(), admits_claims, rules=service.RULES)
    running.reload()
    run("bob", "zwrite", "gateway", "-i", "carol", "-m", "hello")
    assert carol.chat().wait_for(2)[1] == "bob (unverified): hello"


@pytest.mark.heavy
def test_presence_crosses_between_the_gateways_of_a_cluster(gateway, nats, clients, contact):
    cluster = nats(size=1)
    log_in_as("alice", "REALM-VISIBLE")
    in_zephyr = gateway(cluster.table("a"), zephyr.adapter(), rules=service.RULES).start()
    in_xmpp = gateway(cluster.table("b"), service.adapter(), rules=service.RULES).start()
    eventually(lambda: in_xmpp.metric("windrose_adapter_up", adapter="service"), "the component")
    [carol] = clients("carol")
    alice = contact(carol, "alice")
    alice.becomes("On Zephyr")
    in_zephyr.stop()
    alice.becomes(None)
