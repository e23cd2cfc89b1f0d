"""A link never widens who can read. Runs with Prosody and with ejabberd."""

import json

import pytest

from harness import eventually, service, xmpp
from harness.gateway import TOKEN, link

pytestmark = pytest.mark.peers(xmpp=["prosody", "ejabberd"])

REMOTES = {"room": xmpp.ROOM_REMOTE, "node": xmpp.NODE_REMOTE}
either_place = pytest.mark.parametrize("kind", REMOTES)


@pytest.fixture
def users(log_in):
    return [log_in(user) for user in ("alice", "bob", "carol")]


@pytest.fixture
def linked(name, gateway):
    """A gateway with one link, whose channel has these keys. `site.change` reloads it with others."""

    def make(kind, keys="", **link_keys):
        def tables(keys, **link_keys):
            linking = link("only", "bot", [name], REMOTES[kind], **link_keys)
            return xmpp.adapter(), linking, f"[channel.{name}]\n{keys}"

        def change(keys, **link_keys):
            site.configure(*tables(keys, **link_keys))
            site.reload()

        site = gateway(*tables(keys, **link_keys))
        site.change = change
        return site.start()

    return make


def readers(kind, name, users):
    can_read = (lambda user: user.can_join(name)) if kind == "room" else (lambda user: user.node(name).can_be_read())
    return [user.name for user in users if can_read(user)]


def wait_readers(kind, name, users, expected):
    eventually(lambda: readers(kind, name, users) == expected, lambda: f"{expected}: {readers(kind, name, users)}")


def exists(kind, name, user):
    return bool(user.room_features(name)) if kind == "room" else user.node(name).exists()


class Theirs:
    """A room or a node that carol makes, and listens to."""

    def __init__(self, kind, name, carol):
        self.kind = kind
        self.place = carol.join(name) if kind == "room" else carol.node(name).create().subscribe()

    def close(self):
        self.place.affiliate("gateway", "member" if self.kind == "room" else "publisher")
        self.place.configure(**{"membersonly": 1} if self.kind == "room" else {"access_model": "whitelist"})
        return self

    def open(self):
        self.place.configure(**{"membersonly": 0} if self.kind == "room" else {"access_model": "open"})

    def remove(self):
        self.place.destroy() if self.kind == "room" else self.place.delete()

    def texts(self, count=0):
        return [text.removeprefix("frank: ") for text in self.place.wait_for(count)]


@either_place
def test_what_the_gateway_makes_for_a_narrow_channel_admits_its_readers_alone(name, linked, users, kind):
    site = linked(kind, 'subscribe = ["frank", "alice"]').wait_up()
    site.publish(name, "private")
    site.wait_delivered(1)
    assert readers(kind, name, users) == ["alice"]
    if kind == "room":
        assert {"muc_membersonly", "muc_persistent", "muc_hidden", "muc_nonanonymous"} <= users[0].room_features(name)
    assert site.link_status()["state"] == "up"


def test_the_room_of_a_wide_channel_is_open_but_unlisted_and_bans_whom_the_rules_deny(name, linked, users):
    site = linked("room", 'subscribe = ["authenticated", "!bob"]').wait_up()
    site.publish(name, "for most")
    site.wait_delivered(1)
    assert readers("room", name, users) == ["alice", "carol"]
    assert {"muc_open", "muc_persistent", "muc_hidden", "muc_nonanonymous"} <= users[0].room_features(name)
    site.change('subscribe = ["authenticated", "!carol"]')
    wait_readers("room", name, users, ["alice", "bob"])
    site.change('subscribe = ["authenticated", "!bob"]')
    wait_readers("room", name, users, ["alice", "carol"])


@either_place
def test_members_follow_the_rules_and_the_groups(name, linked, users, kind):
    def keys(member):
        return f'subscribe = ["group:ops"]\n[principal.{member}]\ngroups = ["ops"]'

    site = linked(kind, keys("alice")).wait_up()
    site.publish(name, "first")
    site.wait_delivered(1)
    alice, bob, _ = users
    hers = alice.join(name) if kind == "room" else alice.node(name).subscribe()
    site.change(keys("bob"))
    site.publish(name, "after she left")
    site.wait_delivered(2)
    assert readers(kind, name, users) == ["bob"]
    assert not any("after she left" in text for text in hers.received())


@either_place
def test_members_follow_the_grants(name, linked, users, people, kind):
    site = linked(kind, 'secure = true\nowners = ["frank"]').wait_up()
    frank, bob = people(site, "frank", "bob")
    site.publish(name, "first")
    site.wait_delivered(1)
    application = bob.subscribe(name)["id"]
    assert readers(kind, name, users) == []
    frank("subscription", "approve", application)
    wait_readers(kind, name, users, ["bob"])
    frank("subscription", "deny", application)
    wait_readers(kind, name, users, [])


@either_place
def test_a_pattern_admits_nobody_and_status_says_so(name, linked, users, people, kind):
    site = linked(kind, 'subscribe = ["xmpp:a*@example.org", "bob"]').wait_up()
    site.wait_link("admits nobody")
    assert readers(kind, name, users) == ["bob"]
    assert "`xmpp:a*@example.org` cannot be listed" in people(site, "frank")[0].sees("status")


@either_place
def test_a_place_that_the_gateways_account_owns_counts_as_its_own(name, linked, users, log_in, kind):
    account = log_in("gateway")
    account.join(name) if kind == "room" else account.node(name).create()
    account.close()
    site = linked(kind, 'subscribe = ["alice"]').wait_up()
    site.publish(name, "private")
    site.wait_delivered(1)
    assert readers(kind, name, users) == ["alice"]


@either_place
def test_events_are_held_while_somebody_elses_place_is_open(name, linked, users, kind):
    theirs = Theirs(kind, name, users[2])
    site = linked(kind, 'subscribe = ["frank", "carol"]')
    site.publish(name, "one")
    site.wait_link("wider_audience")
    doctor = site.command("doctor")
    assert doctor.returncode == 1 and "wider_audience" in doctor.stdout
    assert (site.link_status()["state"], theirs.texts()) == ("held", [])

    theirs.close()
    assert theirs.texts(1) == ["one"]
    theirs.open()
    site.publish(name, "two")
    site.wait_link("wider_audience")
    assert theirs.texts() == ["one"]

    site.change('subscribe = ["frank", "carol"]', wider_audience=True)
    assert theirs.texts(2) == ["one", "two"]


@either_place
def test_somebody_elses_place_is_not_made_again(name, linked, users, kind):
    carol = users[2]
    theirs = Theirs(kind, name, carol).close()
    site = linked(kind).wait_up()
    site.publish(name, "before")
    theirs.texts(1)
    theirs.remove()
    site.publish(name, "held")
    site.wait_link("until somebody creates it again")
    site.stop()
    site.start().wait_link("until somebody creates it again")
    assert not exists(kind, name, carol)
    if kind == "node":
        assert Theirs(kind, name, carol).texts(2) == ["before", "held"]


def test_somebody_elses_room_is_not_made_again_after_the_server_forgets_it(name, linked, log_in):
    log_in("carol").join(name).close_to_all_but("gateway", persistentroom=0)
    site = linked("room").wait_up()
    xmpp.server("stop")
    site.publish(name, "held")
    xmpp.server("start")
    site.wait_link("until somebody creates it again")
    carol = log_in("carol")
    assert not carol.room_features(name)
    assert carol.join(name).wait_for(1) == ["frank: held"]


@either_place
def test_what_an_owner_destroyed_is_not_made_again(name, linked, users, log_in, kind):
    site = linked(kind).wait_up()
    site.publish(name, "before")
    site.wait_delivered(1)
    account = log_in("gateway")
    account.name = "operator"
    account.join(name).destroy() if kind == "room" else account.node(name).delete()
    site.publish(name, "held")
    site.wait_link("destroyed by an owner")
    assert not exists(kind, name, users[0])


@either_place
def test_what_the_gateway_made_comes_back_closed_when_the_server_loses_it(name, linked, log_in, kind):
    site = linked(kind, 'subscribe = ["alice"]').wait_up()
    site.publish(name, "before")
    site.wait_delivered(1)
    site.stop()
    xmpp.server("forget")
    assert not exists(kind, name, log_in("alice"))
    site.start().publish(name, "after")
    site.wait_delivered(1)
    assert readers(kind, name, [log_in("alice"), log_in("bob")]) == ["alice"]


@either_place
def test_a_stranger_who_takes_the_name_of_a_lost_place_gets_nothing(name, linked, log_in, kind):
    site = linked(kind, 'subscribe = ["alice"]').wait_up()
    site.publish(name, "before")
    site.wait_delivered(1)
    site.stop()
    xmpp.server("forget")
    taken = Theirs(kind, name, log_in("carol")).close()
    site.start().publish(name, "private")
    site.wait_link("now somebody else's")
    assert taken.texts() == []


@either_place
def test_opening_a_secure_channel_does_not_open_what_its_place_holds(name, linked, users, kind):
    site = linked(kind, 'secure = true\nsubscribe = ["bob"]\nowners = ["alice"]').wait_up()
    site.publish(name, "sealed")
    site.wait_delivered(1)
    site.change('subscribe = ["bob"]\nowners = ["alice"]')
    site.wait_link("adds no members")
    assert readers(kind, name, users) == ["alice"]
    site.change('subscribe = ["bob"]\nowners = ["alice"]', wider_audience=True)
    wait_readers(kind, name, users, ["alice", "bob"])


def test_an_unlisted_channels_node_is_closed_since_its_service_lists_it(name, linked, users):
    site = linked("node", 'listed = false\nsubscribe = ["authenticated", "alice"]').wait_up()
    site.publish(name, "private")
    site.wait_delivered(1)
    assert readers("node", name, users) == ["alice"]


def test_doctor_knows_the_channels_made_at_run_time(name, gateway, users, people):
    users[2].join(name)
    site = gateway(rules=service.RULES).start()
    people(site, "alice")[0]("channel", "create", name, "--secure")
    site.stop()
    site.configure(xmpp.adapter(), link("only", "bot", [name], xmpp.ROOM_REMOTE), rules=service.RULES)
    assert "wider_audience" in site.command("doctor").stdout


@pytest.mark.parametrize("affiliation", ["outcast", "none"])
@pytest.mark.parametrize("restarts", [False, True])
def test_what_was_said_while_the_gateway_was_shut_out_is_never_relayed(name, linked, users, affiliation, restarts):
    room = users[2].join(name).close_to_all_but("gateway")
    site = linked("room").wait_up()
    room.say("before")
    site.channel(name).wait_for(1)
    room.affiliate("gateway", affiliation)
    eventually(lambda: site.link_status()["state"] != "up", "the link to be down")
    if restarts:
        site.stop()
    room.say("behind its back")
    if not restarts:
        site.wait_link("cannot join the room" if xmpp.is_prosody() else "ask its owner")
    room.affiliate("gateway", "member")
    if restarts:
        site.start()
    site.publish(name, "back")
    room.wait_for(1)
    room.say("end")
    assert site.channel(name).until("end") == ["before", "back"]


def test_readers_get_the_nick_of_a_speaker_in_a_semi_anonymous_room(name, linked, log_in, people):
    alice, carol = log_in("alice"), log_in("carol")
    owners_view = alice.join(name)
    owners_view.configure(whois="moderators")
    owners_view.affiliate("gateway", "admin")
    site = linked("room", 'publish = ["carol"]').wait_up()
    carol.name = "nightowl"
    room = carol.join(name)
    room.say("live")
    site.channel(name).wait_for(1)
    site.stop()
    room.say("archived")
    site.start().channel(name).wait_for(2)

    [bob] = people(site, "bob")
    events = bob.events(name)
    traces = [site.ask(token, "GET", f"trace/{events[0]['id']}").body.decode() for token in (bob.token, TOKEN)]
    assert "carol" not in json.dumps([events, traces])
    eventually(lambda: bob("search", "live", "nightowl")["events"], "a search to find the nick")
    assert bob("search", "live", "carol")["events"] == []
    assert all("nightowl" in json.dumps(event["sender"]) for event in events)
    assert site.events(name, sender="carol") == site.events(name, sender="xmpp:carol@example.org") == []
