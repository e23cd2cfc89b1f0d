"""SIGHUP and SIGTERM."""

import socket
import ssl
import threading
import time
from http.client import HTTPConnection

import pytest

from harness import eventually, service, websub, xmpp, zephyr
from harness.gateway import OPEN_RULES, TOKEN, http, link
from harness.load import Stream
from harness.machine import certify, free_port
from harness.webhook import ALLOW_LOOPBACK

pytestmark = pytest.mark.heavy


def started(lines):
    return sorted(line["adapter"] for line in lines if line["message"] == "adapter started")


@pytest.mark.peers(zephyr=["krb5"], xmpp=["prosody"])
def test_reloading_under_load_loses_and_repeats_nothing(name, gateway, log_in, listen):
    def tables(channels, **bot):
        links = [link("classes", "campus", channels, "{channel}"), link("rooms", "bot", channels, xmpp.ROOM_REMOTE)]
        return [zephyr.adapter(), xmpp.adapter(**bot), service.adapter(), *links]

    carol, other = log_in("carol"), name + "b"
    room, other_room, klass = carol.join(name), carol.join(other), listen(name)
    site = gateway(*tables([name])).start().wait_up()
    streams = {
        "z": Stream(lambda text: zephyr.zwrite(name, "i", text), "z"),
        "x": Stream(room.say, "x"),
        "h": Stream(lambda text: site.publish(name, text), "h"),
    }

    def reload(*tables, **options):
        site.configure(*tables, **options)
        lines = site.reload()
        site.wait_up()
        for stream in streams.values():
            stream.more(5)
        return started(lines)

    def comings_and_goings(room):
        return [
            it.get("type")
            for it in carol.stanzas
            if it.tag.endswith("presence") and it.get("from") == f"{room.jid}/gateway"
        ]

    assert reload(*tables([name]), rules=OPEN_RULES + "[principal.zoe]\nadmin = true") == []
    site.publish(other, "before it was linked")
    assert reload(*tables([name, other])) == []
    zephyr.zwrite(other, "i", "linked")
    assert other_room.until("linked") == []
    assert reload(*tables([name])) == []
    assert (comings_and_goings(room), comings_and_goings(other_room)) == ([None], [None, "unavailable"])
    assert reload(*tables([name], max_stanza_bytes=100_000)) == ["bot"]

    sent = {prefix: stream.stop() for prefix, stream in streams.items()}
    site.channel(name).wait_for(sum(map(len, sent.values())))
    site.publish(name, "the end")
    for place, prefixes in [(room, "zh"), (klass, "xh"), (site.channel(name), "zxh")]:
        arrived = [text.split()[-1] for text in place.until("the end")]
        assert {prefix: [text for text in arrived if text[0] == prefix] for prefix in prefixes} == {
            it: sent[it] for it in prefixes
        }


def test_rules_and_tokens_change_for_a_connection_that_stays_open(gateway, people, tmp_path):
    def principal(groups):
        return (
            f'[principal.zoe]\ntoken_file = "{tmp_path}/token"\ngroups = {groups}\n[principal.yann]\ngroups = ["ops"]'
        )

    def status(token):
        connection.request("GET", "/api/v1/events/help", headers={"Authorization": f"Bearer {token * 16}"})
        with connection.getresponse() as answer:
            answer.read()
            return answer.status

    rules = '[channel."/"]\nsubscribe = ["group:ops", "alice"]\npublish = ["frank"]'
    (tmp_path / "token").write_text("a" * 16)
    site = gateway(principal(["ops"]), rules=rules).start()
    [alice], connection = people(site, "alice"), HTTPConnection(site.api.removeprefix("http://"))
    assert status("a") == 204
    opened = connection.sock
    stream = HTTPConnection(connection.host, connection.port)
    stream.request(
        "GET", "/api/v1/events/help", headers={"Authorization": "Bearer " + "a" * 16, "Accept": "text/event-stream"}
    )
    events = stream.getresponse()

    site.configure(principal([]), rules=rules)
    site.reload()
    site.publish("help", "no longer hers")
    assert status("a") == 403 and b"no longer hers" not in events.read()
    (tmp_path / "token").write_text("b" * 16)
    site.reload()
    assert (status("a"), status("b"), connection.sock) == (401, 403, opened)
    assert alice.reads("help") == ["no longer hers"]


@pytest.mark.parametrize(
    "mistake, cause",
    [
        ("[channel.x]\npublsh = []", "windrose.toml:"),
        ('[principal.zoe]\ntoken_file = "/nonexistent"', "cannot read /nonexistent"),
        ('[adapter.mail]\ntype = "email"\ndomain = "l.example"\nsmtp_listen = "127.0.0.1:{port}"', "cannot listen"),
    ],
)
def test_a_bad_file_changes_nothing_and_sets_a_metric(gateway, mistake, cause):
    site = gateway().start()
    site.configure(mistake.replace("{port}", site.api.split(":")[-1]), rules="")
    assert cause in site.reload()[-1]["error"]
    site.publish("help", "the earlier rules hold")
    assert site.metric("windrose_config_last_reload_successful") == 0
    assert site.metrics("windrose_adapter_up") == [1]
    site.configure()
    site.reload()
    assert site.metric("windrose_config_last_reload_successful") == 1


def test_a_refused_reload_keeps_a_backlog_and_a_removed_link_counts_its_own(gateway, people):
    far = link("far", "api", ["help"], "http://127.0.0.1:9/api/v1/events/in", direction="out")
    site = gateway(far, http=ALLOW_LOOPBACK).start()
    [frank] = people(site, "frank")
    frank("backlog", "pause", "far")
    site.publish("help", "waiting")
    site.configure(f'[adapter.mail]\ntype = "email"\ndomain = "l.example"\nsmtp_listen = "{site.api[7:]}"')
    assert "cannot listen" in site.reload()[-1]["error"]
    assert [(it["state"], it["backlog"]) for it in frank("status")["links"]] == [("paused", 1)]
    site.configure()
    assert [line["backlog"] for line in site.reload() if "was removed" in line["message"]] == [1]


def test_a_setting_that_needs_a_restart_says_so_and_the_others_take_effect(gateway):
    site = gateway().start()
    site.http |= {"listen": f"127.0.0.1:{free_port()}", "console": False}
    site.configure()
    assert "Restart to put http.listen into effect." in [line["message"] for line in site.reload()]
    assert (site.metric("windrose_config_restart_needed"), http(site.api + "/sign-in").status) == (1, 404)


def test_a_new_certificate_is_served_and_its_end_is_a_metric(gateway, tmp_path):
    site = gateway(http=certify(tmp_path, 1)).start()
    for days in (1, 90):
        served = ssl.get_server_certificate(("127.0.0.1", site.api.split(":")[-1]))
        assert served == (tmp_path / "cert.pem").read_text()
        left = site.metric("windrose_certificate_expiry_timestamp_seconds", key="http.tls_certificate") - time.time()
        assert round(left / 86_400) == days
        certify(tmp_path, 90)
        site.reload()


@pytest.mark.peers(xmpp=["prosody"])
def test_an_adapter_that_is_added_serves_and_one_that_is_removed_leaves_no_alarm(gateway, web):
    site = gateway(xmpp.adapter(server="127.0.0.1:9"), http=websub.reachable()).start()
    site.configure(websub.adapter())
    assert started(site.reload()) == ["hub"]
    assert site.metrics("windrose_adapter_up") == [1, 1] and http(site.api + "/websub/hub", b"").status == 400
    site.configure(websub.adapter(), link("feed", "hub", ["news"], web.serve("/feed", websub.atom())))
    assert started(site.reload()) == []
    web.wait("GET", "/feed", 1)


def test_a_fetch_that_a_reload_overtakes_passes_on_nothing_older(gateway, web):
    site, topic = gateway(websub.adapter(), http=websub.reachable()).start(), web.url + "/topic"
    hub, may_answer = site.api + "/websub/hub", threading.Event()
    web.pages["/topic"] = lambda _: may_answer.wait() and (200, {}, "old")
    websub.post_form(hub, mode="subscribe", topic=topic, callback=web.url + "/cb", verify="sync")
    websub.post_form(hub, mode="publish", url=topic)
    web.wait("GET", "/topic")
    web.serve("/topic", "new")
    site.configure(websub.adapter(foreign_hosts=["127.0.0.1", "blog.example.org"]))
    assert started(site.reload()) == ["hub"]
    web.wait("POST", "/cb")
    may_answer.set()
    # Another ping is news, even of the same words.
    websub.post_form(hub, mode="publish", url=topic)
    web.wait("POST", "/cb", 2)
    websub.post_form(hub, mode="publish", url=web.serve("/topic", "end"))
    assert [post.body for post in web.wait("POST", "/cb", 3)] == [b"new", b"new", b"end"]


def test_mail_and_queue_links_change_while_a_mail_session_stays_open(name, with_mail, postfix, gateway):
    far, mailbox = gateway().start(), postfix.mailbox("oncall")
    port = free_port()
    site = with_mail(smtp_listen=f"127.0.0.1:{port}").wait_up()
    session = socket.create_connection(("127.0.0.1", port))
    assert session.recv(999).startswith(b"220")
    pager, onward = link("pager", "mail", [name], mailbox.endpoint), link(
        "far", "api", [name], f"{far.api}/api/v1/events/in", token=TOKEN
    )
    site.settings.write_text("\n".join([site.settings.read_text(), pager, onward]))
    assert started(site.reload()) == []
    site.wait_up().publish(name, "out")
    mailbox.expect("out")
    far.channel("in").wait_for(1)
    far.publish("in", "back")
    assert site.channel(name).wait_for(2) == ["out", "back"]
    session.sendall(b"NOOP\r\n")
    assert session.recv(999).startswith(b"250")


def test_a_channel_added_to_a_link_starts_there(gateway):
    far = gateway().start()
    site = gateway(link("far", "api", ["a/one"], f"{far.api}/api/v1/events/in", token=TOKEN, direction="out")).start()
    site.publish("a/two", "too early")
    site.settings.write_text(site.settings.read_text().replace('"a/one"', '"a/one", "a/two"'))
    site.reload()
    site.publish("a/two", "in time")
    assert far.channel("in").until("in time") == []


def test_a_stop_sends_what_can_go_and_does_not_wait_for_a_peer_that_hangs(gateway, hook, people, cleanup):
    silent = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    remote = f"http://127.0.0.1:{silent.getsockname()[1]}/api/v1/events/x"
    site, receiver = (
        gateway(link("silent", "api", ["help"], remote, direction="out"), http=ALLOW_LOOPBACK).start(),
        hook(),
    )
    [alice] = people(site, "alice")
    alice.subscribe("help", "--endpoint", receiver.url)
    eventually(lambda: alice("subscription", "list")["subscriptions"][0]["state"] == "active", "consent")
    assert site.call("help", [{"text": "x"}] * 40).status == 201
    site.stop()
    assert len(receiver.received()) == 40
    assert site.start().ask(TOKEN, "GET", "status").json()["links"][0]["backlog"] == 40
