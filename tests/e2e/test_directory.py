"""People and groups come from a real slapd, and no fault of it changes anybody's rights."""

import contextlib
from urllib.parse import urlsplit

import pytest

from harness import eventually, ldap
from harness.cluster import holdings
from harness.gateway import OPEN_RULES, TOKEN, http
from harness.ldap import group, person, posix_group
from harness.mail import links_in, make_certificate
from harness.network import Relay
from harness.webhook import ALLOW_LOOPBACK

RULES = f"""{OPEN_RULES}
    [channel.staff]
    subscribe = ["group:staff", "frank"]
    [channel.students]
    subscribe = ["authenticated", "!group:staff"]
    [channel.public]
    subscribe = ["anyone"]
"""
CROWD = [person(f"p{number}") for number in range(600)]
CAMPUS = [person("alice"), person("bob"), group("staff", "alice")]
AS_BEFORE = {"alice": ["staff"], "bob": ["students"]}


def state(site):
    return site.ask(TOKEN, "GET", "directory").json()


def refresh(site):
    return site.ask(TOKEN, "POST", "directory/refresh", {}).json()


def wait_copy(site):
    eventually(lambda: state(site)["state"] == "up", lambda: f"a copy: {state(site)}")
    return site


def rights(site, **tokens):
    def may_read(token):
        return [channel for channel in ("staff", "students") if site.call(channel, token=token).status in (200, 204)]

    return {name: may_read(token) for name, token in tokens.items()}


@pytest.fixture
def following(gateway, slapd, people):
    """A gateway that has its first copy. `site.rights()` tells what alice and bob may read."""

    def start(*entries, tables=()):
        server = slapd(*CAMPUS, *entries)
        site = wait_copy(gateway(server.table(), *tables, rules=RULES).start())
        site.frank, site.alice, site.bob = people(site, "frank", "alice", "bob")
        site.rights = lambda: rights(site, alice=site.alice.token, bob=site.bob.token)
        return site, server

    return start


def test_groups_nest_and_names_have_capitals_and_spaces(gateway, slapd, people):
    server = slapd(
        person("John.Smith", ["John.Smith@Example.org", "js@physics.example.org"]),
        person("alice"),
        posix_group("Lab Crew", "John.Smith"),
        group("Domain Users", "@Lab Crew", "@staff"),
        group("staff", "@Domain Users"),
    )
    rules = OPEN_RULES + '[channel.all]\nsubscribe = ["group:Domain Users"]\n[channel.his]\nsubscribe = ["John.Smith"]'
    site = wait_copy(gateway(server.table(), rules=rules).start())
    frank, john, alice = people(site, "frank", "John.Smith", "alice")
    shown = frank("principal", "show", "John.Smith")
    assert shown["groups"] == ["domain users", "lab crew", "staff"]
    assert {"mailto:john.smith@example.org", "mailto:js@physics.example.org"} <= set(shown["addresses"])
    statuses = [site.call(channel, token=who.token).status for who in (john, alice) for channel in ("all", "his")]
    assert statuses == [204, 204, 403, 403]
    for live in ([], ["--live"]):
        explained = site.command("explain", *live, "--as", "John.Smith", "subscribe", "all", WINDROSE_TOKEN=TOKEN,
                                 WINDROSE_URL=site.api)  # fmt: skip
        assert explained.returncode == 0 and "group:Domain Users" in explained.stdout, explained


def test_no_fault_of_the_directory_changes_a_right(following):
    site, server = following(*CROWD)
    assert (state(site)["people"], site.rights()) == (602, AS_BEFORE)

    def assert_kept(expected, words):
        status = refresh(site)
        assert (status["state"], status["people"]) == (expected, 602) and words in status["reason"], status
        assert site.rights() == AS_BEFORE and site.metric("windrose_directory_up") == 0

    server.stop()
    assert_kept("stale", "cannot reach")
    site.kill()
    site.start()
    assert site.rights() == AS_BEFORE
    server.start(size_limit="300")
    assert_kept("stale", "cut its answer")
    server.replace().start()
    assert_kept("stale", "has nobody")
    server.replace(*CAMPUS[:2], *CROWD).start()
    assert_kept("held", "no groups")
    elsewhere = ldap.entry(f"ou=far,{ldap.PEOPLE}", objectClass=["referral", "extensibleObject"], ou="far",
                           ref="ldap://localhost:1/ou=far")  # fmt: skip
    server.replace(*CAMPUS, *CROWD[:590], elsewhere).start()
    assert_kept("stale", "another server")

    server.replace(*CAMPUS, *CROWD).start()
    assert refresh(site)["state"] == "up" and site.metric("windrose_directory_up") == 1
    assert ldap.PASSWORD not in site.log_file.read_text()


def test_many_leavers_wait_for_an_administrator_who_approves_no_more_than_was_shown(following):
    site, server = following(*CROWD[:30])
    server.remove("alice", *(f"p{number}" for number in range(10)))
    assert "remove 11 of 32 people" in site.frank.run("directory", "refresh").stdout
    assert site.rights() == AS_BEFORE and site.metric("windrose_directory_held") == 1
    assert "remove 11 of 32" in site.frank.sees("status") + site.command("doctor").stdout
    assert site.bob.ask("POST", "directory/approve", {"removals": 11}).status == 403
    server.remove("p10")
    assert "directory approve 12`" in refresh(site)["reason"]
    site.frank.is_refused("directory", "approve", "11")
    assert site.rights() == AS_BEFORE
    assert site.frank("directory", "approve", "12")["people"] == 20
    assert site.rights() == AS_BEFORE | {"alice": []}


def test_a_leaver_is_disabled_until_they_come_back_unless_that_was_done_by_hand(following):
    site, server = following(person("carol"))
    site.frank("principal", "disable", "bob")
    server.remove("alice", "bob")
    refresh(site)
    assert site.frank("principal", "show", "alice")["disabled_because"] == "left-directory"
    assert site.call("public", token=site.alice.token).status == 401
    server.add(person("alice"), person("bob"))
    refresh(site)
    assert site.rights() == AS_BEFORE | {"bob": []}
    noted = [(it["action"], it["holder"]) for it in site.audit() if it["action"] in ("disable", "enable")]
    assert noted == [("disable", "bob"), ("disable", "alice"), ("enable", "alice")]


def test_before_the_first_copy_all_that_depends_on_it_waits(gateway, slapd, people, hook):
    in_file = '[principal.alice]\ngroups = ["staff"]'
    site, webhook = gateway(in_file, rules=RULES, http=ALLOW_LOOPBACK).start(), hook()
    alice, bob = people(site, "alice", "bob")
    alice.subscribe("staff", "--endpoint", webhook.url)
    eventually(lambda: alice("subscription", "list")["subscriptions"][0]["state"] == "active", "consent")
    site.stop()
    server = slapd(*CAMPUS)
    server.stop()
    site.configure(server.table(), rules=RULES)
    site.start().publish("staff", "while it was down")

    assert state(site)["state"] == "waiting"
    refusals = [site.call(channel, token=who.token) for who in (alice, bob) for channel in ("staff", "students")]
    assert {(it.status, "Retry-After" in it.headers) for it in refusals} == {(503, True)}
    assert site.call("help", b"hello", bob.token).status == 503
    assert site.call("public", token=None).status == 204
    assert webhook.received() == []
    server.start()
    assert webhook.wait_for(1)[0].json()["text"] == "while it was down"
    assert rights(site, alice=alice.token, bob=bob.token) == AS_BEFORE


@pytest.mark.parametrize("url", ["url", "tls_url"])
def test_a_server_is_believed_only_with_a_trusted_certificate_for_its_name(gateway, slapd, tmp_path, url):
    server = slapd(*CAMPUS)
    url, (other, _) = getattr(server, url), make_certificate(tmp_path)
    site = gateway()

    def doctor(**keys):
        site.configure(server.table(**dict(url=url) | keys))
        return site.command("doctor", "--all")

    assert "the search finds 2 people" in doctor().stdout
    for keys in (dict(ca_file=other), dict(url=url.replace("localhost", "127.0.0.1"))):
        refused = doctor(**keys)
        assert refused.returncode == 1 and "certificate" in refused.stdout, refused.stdout


def test_doctor_names_what_is_wrong(following, people, tmp_path):
    typo = '[channel.lab]\nsubscribe = ["group:stafff"]'
    site, server = following(person("twin", "bob@example.org"), tables=[typo])
    [mallory] = people(site, "mallory")
    assert site.call("help", token=mallory.token).status == 403
    for report in (site.command("doctor").stdout, site.frank.sees("status")):
        for words in ("`group:stafff`, which nobody defines", "mallory holds a token", "several people have"):
            assert words in report, report
    (tmp_path / "wrong").write_text("guess")
    for keys, words in [
        (dict(password_file=tmp_path / "wrong"), "the bind failed"),
        (dict(people=f"ou=none,{ldap.BASE}"), "the search of `directory.people` failed"),
        (dict(groups=f"ou=none,{ldap.BASE}"), "the search of `directory.groups` failed"),
        (dict(people_filter="(uid=nobody)"), "nobody is found"),
    ]:
        site.configure(server.table(**keys))
        result = site.command("doctor")
        assert result.returncode == 1 and words in result.stdout, result.stdout


def test_a_copy_does_not_count_again_after_a_time_without_the_directory(following):
    site, server = following()
    site.configure(rules=RULES)
    site.reload()
    server.stop()
    site.stop()
    site.configure(server.table(), rules=RULES)
    assert site.start().call("staff", token=site.alice.token).status == 503
    assert "directory" in site.frank.is_refused("principal", "erase", "bob", "--yes")


def test_a_leavers_address_gets_no_mail_and_stays_shut_out_after_an_erasure(with_mail, slapd, postfix, people):
    rob, rules = "rob@elsewhere.example", '[channel.help]\npublish = ["anyone"]\nsubscribe = ["anyone"]'
    server = slapd(person("alice"), person("bob", rob))
    site = wait_copy(with_mail(server.table(), rules=rules))
    frank, alice = people(site, "frank", "alice")
    his = frank.subscribe("help", "--endpoint", f"mailto:{rob}")["id"]
    [asking] = eventually(postfix.mailbox(rob).messages, "the request for his consent")
    assert http(links_in(asking)[0], b"").status == 200
    assert frank("subscription", "show", his)["state"] == "active"
    server.remove("bob")
    refresh(site)
    assert [it["state"] for it in frank("principal", "show", "bob")["subscriptions"]] == ["pending"]
    assert site.call("help", dict(text="hi", recipient="bob"), alice.token).status != 201
    frank("principal", "erase", "bob", "--yes")
    assert "disabled" in frank.run("explain", "--live", "--as", f"mailto:{rob}", "publish", "help").stdout


def test_a_restore_does_not_bring_back_an_old_membership(following, tmp_path):
    site, server = following()
    assert site.command("backup", tmp_path / "backup.db").returncode == 0
    server.set_members("staff", "bob")
    refresh(site)
    site.stop()
    server.stop()
    assert site.command("restore", tmp_path / "backup.db", "--force").returncode == 0
    assert site.start().call("staff", token=site.alice.token).status == 503
    server.start()
    wait_copy(site)
    assert site.rights() == {"alice": ["students"], "bob": ["staff"]}


@pytest.mark.heavy
def test_in_a_cluster_one_gateway_refreshes_for_all(gateway, slapd, nats, people, cleanup):
    server, cluster = slapd(*CAMPUS), nats(size=1)

    def start(member):
        relay = cleanup.enter_context(contextlib.closing(Relay(urlsplit(server.url).port)))
        table = server.table(refresh="1s", url=f"ldap://{relay.address}", ca_file=None)
        site = wait_copy(gateway(cluster.table(member), table, rules=RULES).start())
        site.count_refreshes = lambda: len(relay.sockets) // 2
        return site

    sites = [start("a"), start("b")]
    eventually(lambda: all(len(holdings(site)) == 2 for site in sites), "both to be members")
    earlier = {site: site.count_refreshes() for site in sites}
    leader = eventually(lambda: [it for it in sites if it.count_refreshes() > earlier[it] + 2], "three refreshes")[0]
    [follower] = set(sites) - {leader}
    asked = follower.count_refreshes()
    alice, bob = (it.token for it in people(leader, "alice", "bob"))
    assert rights(follower, alice=alice, bob=bob) == AS_BEFORE
    server.set_members("staff", "bob")
    changed = {"alice": ["students"], "bob": ["staff"]}
    eventually(lambda: rights(follower, alice=alice, bob=bob) == changed, "the change to reach the other gateway")
    assert follower.count_refreshes() == asked
    leader.stop()
    server.set_members("staff", "alice")
    eventually(lambda: rights(follower, alice=alice, bob=bob) == AS_BEFORE, "the other gateway to take over")
