"""A staff class follows its group in slapd, and shuts out whoever is disabled, in every protocol."""

from urllib.request import ProxyHandler, Request, build_opener

import pytest

from harness import eventually, realm, service, websub, xmpp, zephyr
from harness.gateway import link
from harness.ldap import group, person
from harness.mail import DOMAIN, letter
from harness.visitor import Visitor

pytestmark = [pytest.mark.peers(zephyr=["krb5"], xmpp=["prosody"]), pytest.mark.heavy]


@pytest.mark.parametrize("way_out", ["leaves the group", "is disabled"])
def test_whoever_is_out_gets_nothing_more_anywhere(
    way_out, name, gateway, slapd, postfix, cleanup, clients, log_in, listen, people, hook
):
    server = slapd(*map(person, ["alice", "bob", "carol"]), group("staff", "alice", "@deans"), group("deans", "bob"))
    tables = [zephyr.server_adapter(), service.adapter(), xmpp.adapter(), postfix.adapter(), server.table(refresh="1s")]
    tables += [link("rooms", "bot", [name], xmpp.ROOM_REMOTE)]
    tables += [f'[channel.{name}]\nsubscribe = ["group:staff", "frank"]\npublish = ["group:staff", "frank"]']
    options = dict(rules=realm.imported_rules(), http=websub.reachable(), identity={"mail_domain": "example.org"})
    site = cleanup.enter_context(realm.served_by(gateway(*tables, **options))).wait_up()
    site.wait_metric("windrose_directory_up", 1)
    frank, alice, bob = people(site, "frank", "alice", "bob")
    names = ["alice", "bob"]
    seats = [client.room(name).join() for client in clients(*names)]
    ports, mailboxes = [listen(name, user=user) for user in names], [postfix.mailbox(user) for user in names]
    slow = hook()
    for reader, mailbox in zip([alice, bob], mailboxes):
        assert reader.subscribe(name, "--endpoint", mailbox.endpoint)["state"] == "active"
    bob.subscribe(name, "--endpoint", slow.url)
    eventually(lambda: {it["state"] for it in bob("subscription", "list")["subscriptions"]} == {"active"}, "consent")
    headers = {"Authorization": f"Bearer {bob.token}", "Accept": "text/event-stream"}
    request = Request(f"{site.api}/api/v1/events/{name}", headers=headers)
    stream = cleanup.enter_context(build_opener(ProxyHandler({})).open(request, timeout=60))
    page = Visitor(site.api).sign_in(bob.token)
    guests = [log_in(user) for user in ("alice", "bob", "carol")]

    slow.statuses = [503] * 1000
    site.publish(name, "before")
    assert [seat.wait_for(1) for seat in seats] == [["frank: before"]] * 2
    assert [port.wait_for(1) for port in ports] == [["before"]] * 2
    assert all(mailbox.expect("before") for mailbox in mailboxes)
    eventually(lambda: slow.posts, "a backlog")
    site.wait_delivered(1)
    assert [guest.can_join(name) for guest in guests] == [True, True, False]
    assert page.ask(f"/channels/{name}").status == 200

    if way_out == "is disabled":
        frank("principal", "disable", "bob")
    else:
        server.set_members("deans")
    eventually(lambda: site.call(name, token=bob.token).status in (401, 403), "one refresh")
    site.publish(name, "after")
    slow.statuses = []

    assert seats[0].wait_for(2)[1] == "frank: after" and mailboxes[0].expect("after")
    assert ports[0].wait_for(2)[1] == "after"
    seats[1].client.expect("{*}x", f"{seats[1].jid}/bob", count=2)
    assert seats[1].received() == ["frank: before"] and ports[1].received() == ["before"]
    assert [it["Subject"] for it in mailboxes[1].messages() if it["List-Id"]] == ["before"]
    assert b"after" not in stream.read().replace(b"after=", b"")
    assert page.ask(f"/channels/{name}").status != 200
    assert [guest.can_join(name) for guest in guests] == [True, False, False]
    assert "after" not in [it.json()["text"] for it in slow.posts]

    assert zephyr.verdict("bob", name, "mine") != "SERVACK SENT"
    assert site.call(name, b"mine", bob.token).status in (401, 403)
    postfix.send(letter("bob@example.org", f"{name}@{DOMAIN}", "mine"))
    postfix.send(letter("alice@example.org", f"{name}@{DOMAIN}", "hers"))
    assert site.channel(name).until("hers") == ["before", "after"]
