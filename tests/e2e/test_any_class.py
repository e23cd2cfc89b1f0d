"""`channels = ["*"]`: any class of a real zephyrd, while somebody here is subscribed to it."""

import json
import os
import re
import subprocess

import pytest

from harness import eventually, service, unique, xmpp, zephyr
from harness.cluster import holdings
from harness.gateway import BINARY, TOKEN, http, link
from harness.service import RULES

ANY = link("classes", "campus", ["*"], "{channel}")


def wait_followed(klass, is_followed=True):
    """zephyrd says whether anybody listens to an instance that only a subscriber to the whole class gets."""
    wanted = "SENT" if is_followed else "LOST"
    eventually(lambda: zephyr.send(klass, unique("ping"), b"", "-O", "PING") == wanted, f"{wanted} on {klass}")


def told(room):
    """What the room itself has said."""
    lines = room.client.found("{*}body", room.jid)
    return "\n".join(line.findtext("{*}body") for line in lines if line.get("from") == room.jid)


def leave(room):
    room.client.send(f"<presence to='{room.jid}/{room.nick}' type='unavailable'/>")
    room.expect_presence(room.nick, 110)


def subscribe(site, channel, token=TOKEN):
    return site.ask(token, "POST", "subscriptions", {"channel": channel})


@pytest.mark.peers(zephyr=["krb5", "plain"], xmpp=["prosody", "ejabberd"], paired=True)
def test_joining_a_room_is_all_that_it_takes_and_tells_nobody_its_name(name, hosting, clients, listen, people):
    site = hosting(zephyr.adapter(), ANY)
    carol, bob = clients("carol", "bob")
    klass, alice = f"{name}Straße", zephyr.shown("alice")
    heard = listen(f"{klass},printers,*")
    assert subscribe(site, "/").status < 300
    site.publish(f"{klass}/printers", "before anybody came")

    room = carol.room(f"{name}strasse").join(maxstanzas=0)
    wait_followed(klass)
    zephyr.zwrite(klass.upper(), "printers", "Out of toner")
    assert room.wait_for(1) == [f"{alice}: [printers] Out of toner"]
    room.say("[printers] On my way")
    assert heard.until("On my way") == [] and heard.relayed()[0]["fields"][0] == "carol"

    [mallory] = people(site, "mallory")
    assert mallory.channels() == ["/"] and mallory.reads("/") == []
    assert not bob.disco("items").findall(".//{*}item")
    assert (site.link_status()["remote"], site.link_status()["classes"]) == ("*", 1)

    # zephyrd resends what the gateway has missed, if the next run keeps the subscription.
    site.stop()
    zephyr.zwrite(klass, "personal", "While you were out")
    site.start().wait_up()
    assert room.until("While you were out") == [f"{alice}: [printers] Out of toner", "carol: [printers] On my way"]

    [seat] = [it for it in people(site, "carol")[0]("subscription", "list")["subscriptions"] if name in it["channel"]]
    for action in "pause", "resume":
        people(site, "frank")[0]("backlog", action, seat["endpoint"])
    site.wait_logged("xmpp:carol@example.org")

    leave(room)
    unsent = site.publish(f"{klass}/printers", "after all had left")["id"]
    wait_followed(klass, False)
    room.join()
    assert site.ask(TOKEN, "DELETE", f"messages/{unsent}").status == 200
    room.say("[printers] Back")
    assert heard.until("Back") == ["On my way"]
    assert name not in site.log_file.read_text() + http(site.monitor + "/metrics").body.decode()
    assert site.metric("windrose_gaps_total", adapter="campus") == 0


@pytest.mark.peers(zephyr=["krb5"])
def test_what_is_private_or_named_is_left_out_and_a_backlog_follows_the_rules(name, gateway, listen, people):
    secure, narrow, named, renamed, closing = (unique(it) for it in "secure narrow named renamed closing".split())
    command = [BINARY, "import-zephyr", "--client", os.environ["ZEPHYR_ACL_DIR"]]
    rules = RULES + subprocess.check_output(command, text=True)
    rules += f"""
        [channel.{secure}]
        secure = true
        owners = ["frank"]
        [channel.{narrow}]
        subscribe = ["authenticated", "!mallory"]
        [channel."{name}/private"]
        subscribe = ["frank"]
    """
    links = [link("classes", "campus", ["*", named], "{channel}"), link("other", "campus", ["support"], renamed)]
    site = gateway(zephyr.adapter(), *links, rules=rules).start().wait_up()
    [frank] = people(site, "frank")
    left_out = [secure, narrow, renamed, "staff", "message", "wg_ctl"]
    for channel in [*left_out, "login", named, closing, name]:
        assert subscribe(site, channel).status < 300
    wait_followed(name)
    assert {it["remote"]: it.get("classes") for it in frank("status")["links"]} == {"*": 2, named: None, renamed: None}
    for klass in secure, narrow, "staff", "wg_ctl":
        wait_followed(klass, False)

    for klass, instance in (named, "x"), (renamed, "x"), (name, "private"), (name, "x"):
        zephyr.zwrite(klass, instance, f"from {instance}")
    assert site.channel(name).wait_for(1) == ["from x"]
    assert [frank.reads(channel) for channel in (named, "support", renamed)] == [["from x"], ["from x"], []]

    heard = listen(*left_out, named, closing, name, user="alice")
    site.publish(named, "once")
    heard.until("once")
    frank("backlog", "pause", "classes")
    for channel in [*left_out, f"{name}/private", closing, f"{closing}/child"]:
        site.publish(channel, f"secret of {channel}")
    last = site.publish(name, "last")["id"]
    site.configure(zephyr.adapter(), *links, rules=f'{rules}[channel.{closing}]\nsubscribe = ["frank"]')
    site.reload()
    zephyr.zwrite(closing, "x", "too late")
    frank("backlog", "resume", "classes")
    assert heard.until("last") == ["once"]
    assert "too late" not in frank.reads(closing)
    frank("delete", last)
    eventually(lambda: "(deleted a message" in heard.received()[-1], "the deletion")


@pytest.mark.peers(zephyr=["krb5"], xmpp=["prosody"])
@pytest.mark.heavy
def test_a_refusal_by_the_realm_is_told_in_the_room_of_another_gateway(name, nats, gateway, clients, listen):
    cluster = nats(size=1)
    tables = zephyr.adapter(user="mallory"), ANY
    sites = [gateway(cluster.table("a"), *tables, rules=RULES).start().wait_up()]
    sites.append(gateway(cluster.table("b"), *tables, service.adapter(), rules=RULES).start().wait_up())
    assert "campus" in holdings(sites[1])["a"]
    carol, bob = clients("carol", "bob")
    for person in carol, bob:
        staff = person.room("staff").join()
        eventually(lambda: "You will not see what is said on the Zephyr class staff" in told(staff), "the warning")
    announce, room = carol.room("announce").join(), carol.room(name).join()
    wait_followed(name)
    heard = listen(name)
    announce.say("Free pizza"), room.say("Hello")
    assert heard.wait_for(1) == ["Hello"]
    eventually(lambda: "Your message did not reach the Zephyr class announce" in told(announce), "the refusal")
    zephyr.zwrite(name, "personal", "Hi")
    assert room.until("alice: Hi") == ["carol: Hello"]
    assert told(staff).count("You will not") == 1 and told(room) == ""
    for site in sites:
        site.wait_link("the realm keeps 1 of the wanted classes")
        assert site.link_status()["state"] == "up"
        assert not re.search("staff|announce", site.log_file.read_text())


@pytest.mark.peers(zephyr=["krb5"])
def test_people_can_ask_for_only_so_many_classes(name, gateway, people):
    site = gateway(zephyr.adapter(), ANY).start().wait_up()
    *greedy, late = people(site, "u1", "u2", "u3", "u4", "u5", "u6")
    wanted = [[f"{user}-{number}" for number in range(200)] for user in range(5)]
    for person, classes in zip(greedy, wanted):
        ids = [subscribe(site, klass, person.token).json()["id"] for klass in classes]
        assert "one person can have the gateway follow 200" in person.is_refused("subscription", "add", name)
    assert "already follows 1000 classes" in late.is_refused("subscription", "add", name)
    late.subscribe(wanted[0][0])
    wait_followed(wanted[-1][-1])
    greedy[-1]("subscription", "remove", ids[0])
    late.subscribe(name)
    wait_followed(name)
    wait_followed(wanted[-1][0], False)
    assert "last_error" not in site.link_status()


@pytest.mark.peers(zephyr=["plain"], xmpp=["prosody"])
def test_check_says_what_to_use_where_a_link_cannot_take_any_class(gateway):
    for tables, advice in [
        ([xmpp.adapter(), link("rooms", "bot", ["*"], xmpp.ROOM_REMOTE)], "An xmpp-component has a room for each"),
        ([link("classes", "campus", ["*"], "help")], 'needs remote = "{channel}"'),
        ([ANY, link("more", "campus", ["*"], "{channel}")], "keep one"),
    ]:
        result = gateway(zephyr.adapter(), *tables).command("check")
        assert result.returncode == 78 and ".channels: " in result.stderr and advice in result.stderr
    assert gateway(zephyr.adapter(), ANY, link("star", "campus", ["%2A"], "{channel}")).command("check").returncode == 0


@pytest.mark.peers(zephyr=["krb5"])
def test_status_and_doctor_show_what_needs_attention_and_count_the_rest(name, gateway, people):
    classes = [f"{name}-{number}" for number in range(200)]
    site = gateway(zephyr.adapter(user="mallory"), link("classes", "campus", [*classes, "staff"], "{channel}")).start()
    [frank] = people(site, "frank")
    status = eventually(lambda: re.search(r"(?s).*nothing to report: 200 .*", frank.sees("status")), "200 links")[0]
    assert "may not subscribe" in status and name not in status and len(status.splitlines()) < 12
    assert frank.sees("status", "--all").count(name) == 200 and len(frank("status")["links"]) == 201

    variables = {"WINDROSE_URL": site.api, "WINDROSE_TOKEN": TOKEN}
    doctor = site.command("doctor", **variables)
    assert doctor.returncode == 1 and "may not subscribe" in doctor.stdout and len(doctor.stdout.splitlines()) < 15
    assert int(re.search(r"Checks passed: (\d+)", doctor.stdout)[1]) > 400

    # The keytab has no key for this name.
    stranger = zephyr.adapter().replace('"gateway@', '"stranger@')
    down = gateway(stranger, link("classes", "campus", classes, "{channel}")).start()
    assert "and 197 more links of campus are down" in people(down, "frank")[0].sees("status")
    variables["WINDROSE_URL"] = down.api
    assert "and 197 more failures about running links" in down.command("doctor", **variables).stdout
    assert down.command("doctor", "--all", **variables).stdout.count(f"{name}-") == 200
    assert len(json.loads(down.command("doctor", "--json", **variables).stdout)["findings"]) > 200
