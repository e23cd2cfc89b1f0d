"""Gateways that share real NATS nodes."""

import contextlib
import re
import shutil
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import eventually, service, websub, xmpp, zaqar, zephyr
from harness.cluster import Streams, freeze, holdings, thaw
from harness.gateway import OPEN_RULES, TOKEN, link
from harness.ledger import audit, post_until_accepted
from harness.load import Stream
from harness.mail import WITHOUT_MTA, connect, letter, make_certificate
from harness.webhook import ALLOW_LOOPBACK

pytestmark = pytest.mark.heavy

SECURE = OPEN_RULES + '[channel.staff]\nsecure = true\nowners = ["frank"]'


@pytest.fixture
def pair(gateway):
    """Both start at once, on a cluster that has no streams yet."""

    def start(cluster, *tables, **options):
        sites = [gateway(cluster.table(member), *tables, http=websub.reachable(), **options) for member in "ab"]
        sites = list(ThreadPoolExecutor().map(lambda site: site.start(), sites))
        eventually(lambda: all(len(holdings(site)) == 2 for site in sites), "both to be members")
        return sites

    return start


def holder_of(adapter, sites):
    def holds(site):
        return site.metric("windrose_adapter_held", adapter=adapter) and site.metric(
            "windrose_adapter_up", adapter=adapter
        )

    return eventually(lambda: next(filter(holds, sites), None), f"a gateway to hold {adapter}")


@pytest.mark.peers(zephyr=["krb5"], xmpp=["prosody"])
def test_a_bridge_loses_nothing_while_a_leader_and_a_gateway_die_and_one_freezes(
    name, nats, pair, log_in, listen, hook, people
):
    cluster, room, klass, receiver = nats(), log_in("carol").join(name), listen(name), hook()
    links = [link("classes", "campus", [name], "{channel}"), link("rooms", "bot", [name], xmpp.ROOM_REMOTE)]
    sites = pair(cluster, zephyr.adapter(), xmpp.adapter(), *links)
    assert {stream["config"]["num_replicas"] for stream in cluster.leader().streams().values()} == {3}
    [alice] = people(sites[0], "alice")
    alice.subscribe(name, "--endpoint", receiver.url)
    eventually(lambda: alice("subscription", "list")["subscriptions"][0]["state"] == "active", "consent")
    eventually(lambda: sorted(map(len, holdings(sites[0]).values())) == [1, 2], "the work to be spread")
    urls = [site.wait_up().api for site in sites]

    def zwrite(text):
        """It waits for its answer without end. Only what the gateway has stored is audited."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            return zephyr.zwrite(name, "i", text, patience=5)
        print(f"zwrite got no answer to {text}")

    streams = {
        "h": Stream(lambda text: post_until_accepted(urls, name, text), "h", 0.02),
        "x": Stream(room.say, "x", 0.05),
        "z": Stream(zwrite, "z", 0.05),
    }

    def of(prefix, texts):
        return [word for word in (text.split()[-1] for text in texts) if word[0] == prefix]

    def carry_again():
        """Returns how long it took until something sent from now on had crossed each way."""
        began, marks = time.monotonic(), {prefix: f"{prefix}{len(it.sent):06}" for prefix, it in streams.items()}
        for place, prefix in [(room, "z"), (klass, "x"), (room, "h"), (klass, "h")]:
            streams[prefix].more(1)
            eventually(lambda: max(of(prefix, place.received()), default="") > marks[prefix], f"{prefix} to cross")
        return time.monotonic() - began

    carry_again()
    (leader := cluster.leader()).kill()
    carry_again()
    leader.start()
    eventually(leader.streams, "the node to come back")

    (dead := holder_of("campus", sites)).kill()
    took = carry_again()
    assert holder_of("campus", [it for it in sites if it is not dead]).metric("windrose_gaps_total", adapter="campus")
    dead.start()
    eventually(lambda: all(holdings(dead).values()) and len(holdings(dead)) == 2, "the work to be spread again")
    carry_again()

    freeze(frozen := holder_of("bot", sites))
    holder_of("bot", [site for site in sites if site is not frozen])
    carry_again()
    thaw(frozen)
    frozen.wait_logged("has lost the adapter")
    carry_again()
    eventually(lambda: frozen.call(name).status == 200, "the thawed gateway to reach its store again")

    sent = {prefix: stream.stop() for prefix, stream in streams.items()}
    eventually(lambda: sent["x"][-1] in sites[0].channel(name).received(), "the last message")
    post_until_accepted(urls, name, "the end")
    stored = sites[1].channel(name).until("the end")
    assert of("h", stored) == sent["h"] and of("x", stored) == sent["x"]
    # What zephyrd sent to a gateway that had died was never accepted.
    sent["z"] = of("z", stored)
    assert len(sent["z"]) == len(set(sent["z"]))
    eventually(lambda: receiver.posts[-1].json()["text"] == "the end", "the webhook")
    posts = [post.json() for post in receiver.posts[:-1]]
    places = [("room", room.until("the end"), "hz"), ("class", klass.until("the end"), "hx")]
    places.append(("webhook", [post["text"] for post in posts], "hxz"))
    repeats = sum(audit(place, sent[it], of(it, texts)) for place, texts, prefixes in places for it in prefixes)
    assert len({(post["text"], post["id"]) for post in posts}) == len(stored)
    print(f"{len(stored)} events, {repeats} repeats, carrying again {took:.1f} s after a gateway's death")
    assert repeats <= 2 * 3 * 32


def test_what_one_gateway_decides_holds_on_the_other(nats, pair, people):
    one, other = pair(nats(), WITHOUT_MTA, rules=SECURE + '\n[channel.inbox]\npublish = ["anyone"]')
    first = one.call("help", {"text": "once"}, headers={"Idempotency-Key": "k"}).json()
    assert other.call("help", {"text": "once"}, headers={"Idempotency-Key": "k"}).json()["id"] == first["id"]
    other.publish("help", "next")
    assert [event["text"] for event in one.events("help", after=first["cursor"])] == ["next"]

    for site in (one, other):
        connect(site).send_message(letter("dave@example.org", "inbox@l.example", site.api))
    assert other.channel("inbox").received() == [one.api, other.api]

    frank, alice = people(one, "frank", "alice")
    one.publish("staff", "secret")
    assert other.call("staff", token=alice.token).status in (403, 404)
    frank("subscription", "approve", alice.subscribe("staff")["id"])
    assert other.call("staff", token=alice.token).status in (200, 204)
    frank("token", "revoke", alice.token_id)
    assert other.call("help", token=alice.token).status == 401

    queues = [zaqar.connect(site.api, TOKEN).queue("jobs") for site in (one, other)]
    zaqar.post(queues[0], *range(20))
    claims = ThreadPoolExecutor().map(lambda queue: zaqar.bodies(queue.claim(ttl=60, grace=60, limit=5)), queues * 2)
    assert sorted(sum(claims, [])) == list(range(20))

    eventually(lambda: list(map(len, holdings(other).values())) == [1, 1], "the work to be spread")
    assert "HOLDS" in frank.sees("status").upper()
    assert one.metric("windrose_cluster_members") == 2
    other.stop()
    eventually(lambda: holdings(one) == {"a": ["api", "mail"]}, "the work to be handed over", 8)


def test_a_sign_in_holds_on_the_other_gateway(nats, pair, people, browse):
    one, other = pair(nats(size=1))
    browser = browse(one, people(one, "frank")[0])
    browser.driver.get(other.api + "/admin")
    assert "this gateway" in browser.driver.find_element("css selector", "main").text.lower()


def test_a_gateway_that_is_cut_off_refuses_retryably_and_recovers(nats, gateway):
    cluster = nats(size=1)
    site = gateway(cluster.table("a")).start()
    site.publish("help", "before")
    cluster.send_signal(signal.SIGSTOP)
    site.wait_logged("cannot use the store")
    for answer in [site.call("help"), site.call("help", {"text": "refused"}), site.ask(TOKEN, "GET", "channels")]:
        assert answer.status == 503 and answer.headers["Retry-After"]
    cluster.send_signal(signal.SIGCONT)
    post_until_accepted([site.api], "help", "after")
    assert site.channel("help").received() == ["before", "after"]


def test_a_gateway_leaves_a_node_that_is_cut_off_from_the_others(nats, gateway):
    cluster = nats(can_be_cut=True)
    site = gateway(cluster.table("a")).start()
    site.publish("help", "before")
    [first] = [node for node in cluster.nodes if node.serves_a_gateway()]
    cluster.cut_off(first)
    others = [node for node in cluster.nodes if node is not first]
    eventually(lambda: any(node.serves_a_gateway() for node in others), "it to move", 10)
    post_until_accepted([site.api], "help", "after")
    eventually(lambda: site.call("help").status == 200, "it to read again")
    assert site.channel("help").received() == ["before", "after"]


def test_a_revocation_is_answered_only_once_a_frozen_gateway_has_stopped_serving(nats, pair, people):
    one, other = pair(nats(size=1))
    alice, bob = people(one, "alice", "bob")
    for person, is_frozen in [(alice, False), (bob, True)]:
        assert other.call("help", {"text": "allowed"}, token=person.token).status == 201
        if is_frozen:
            freeze(other)
        assert one.ask(TOKEN, "DELETE", f"tokens/{person.token_id}").status == 204
        # The request is there before the gateway wakes, so it has no time to catch up.
        with ThreadPoolExecutor() as pool:
            answer = pool.submit(other.call, "help", {"text": "revoked"}, token=person.token)
            time.sleep(0.1 * is_frozen)
            thaw(other)
        assert answer.result().status in ((401, 503) if is_frozen else (401,))
    assert one.channel("help").received() == ["allowed"] * 2


def test_a_gateway_exits_when_the_cluster_has_lost_its_newest_writes(nats, gateway, people):
    cluster = nats(size=1)
    [node], site = cluster.nodes, gateway(cluster.table("a")).start()
    folder = node.file.with_suffix("")
    cluster.send_signal(signal.SIGSTOP)
    shutil.copytree(folder, older := folder.with_name("older"))
    cluster.send_signal(signal.SIGCONT)
    [alice] = people(site, "alice")
    written = node.streams()["KV_windrose"]["state"]["last_seq"]
    eventually(lambda: node.streams()["KV_windrose"]["state"]["last_seq"] > written + 10, "further writes")
    node.kill()
    shutil.rmtree(folder)
    older.rename(folder)
    node.start()
    assert site.process.wait(60) == 1 and "lost its newest writes" in site.log_file.read_text()
    assert site.start().call("help", token=alice.token).status == 401


@pytest.mark.peers(zephyr=["krb5"])
def test_an_adapter_that_cannot_start_is_left_to_another_gateway(nats, gateway):
    def member(name):
        port = websub.free_port()
        return gateway(cluster.table(name), f'{zephyr.server_adapter()}\nlisten = "127.0.0.1:{port}"'), port

    cluster = nats(size=1)
    (able, _), (unable, port) = member("a"), member("b")
    holder_of("zephyrd", [able.start()])
    with socket.socket(type=socket.SOCK_DGRAM) as squatter:
        squatter.bind(("127.0.0.1", port))
        unable.start()
        able.stop()
        unable.wait_logged("cannot listen")
        holder_of("zephyrd", [able.start()])


def test_it_logs_in_over_tls_and_doctor_warns_of_weak_settings(nats, gateway, tmp_path):
    certificate, key = make_certificate(tmp_path)
    guard = f'tls {{cert_file: "{certificate}", key_file: "{key}"}}\nauthorization {{user: w, password: right}}'
    cluster = nats(size=1, settings=guard)
    keys = dict(nats=[f"tls://localhost:{cluster.nodes[0].port}"], ca_file=str(certificate), user="w")
    refused = gateway(cluster.table("a", password="wrong", **keys)).command("run")
    assert refused.returncode == 1 and "its login" in refused.stderr
    site = gateway(cluster.table("a", password="right", **keys)).start()
    site.publish("help", "hello")
    found = site.command("doctor", "--all").stdout
    assert all(warning in found for warning in ["sync_interval", "max_payload", "list every node"]), found
    assert "unencrypted" not in found and "require a login" not in found


def test_commands_that_only_read_create_nothing_in_an_empty_cluster(nats, gateway, tmp_path):
    cluster = nats(size=1)
    site = gateway(cluster.table("a"))
    assert "will create it" in site.command("doctor", "--all").stdout
    refused = site.command("backup", tmp_path / "backup.db")
    assert refused.returncode == 1 and "store.name" in refused.stderr
    assert "error" in Streams(cluster).info(Streams.LOG)


def test_a_site_is_copied_to_the_cluster_and_back_with_its_grants_cursors_and_backlog(nats, gateway, people, hook):
    receiver, table = hook(), nats().table("a")
    site = gateway(rules=SECURE, http=ALLOW_LOOPBACK).start()
    frank, alice = people(site, "frank", "alice")
    frank("subscription", "approve", alice.subscribe("staff", "--endpoint", receiver.url)["id"])
    eventually(lambda: alice("subscription", "list")["subscriptions"][0]["state"] == "active", "consent")
    first, texts = site.publish("staff", "delivered"), []
    receiver.wait_for(1)
    for engine, tables in [("nats", [table]), ("sqlite", [])]:
        frank("backlog", "pause", receiver.url)
        texts += [site.publish("staff", text := f"waits for {engine}") and text]
        site.configure(table, rules=SECURE)
        assert site.command("store", "copy", "--to", engine, "--force").returncode == 1
        site.stop()
        assert engine != "nats" or "store copy --to nats" in site.command("run").stderr
        copied = site.command("store", "copy", "--to", engine, "--force")
        assert copied.returncode == 0, copied.stderr
        site.configure(*tables, rules=SECURE)
        site.start()
        assert alice.reads("staff") == ["delivered", *texts]
        assert [event["text"] for event in site.events("staff", after=first["cursor"])] == texts
        frank("backlog", "resume", receiver.url)
        assert [post.json()["text"] for post in receiver.wait_for(len(texts) + 1)] == ["delivered", *texts]


def test_workers_on_both_gateways_never_claim_one_message_twice(nats, pair):
    sites = pair(nats())
    for number in range(30):
        queues = [zaqar.connect(site.api, TOKEN).queue(f"jobs{number}") for site in sites]
        zaqar.post(queues[0], *range(20))
        claims = list(
            ThreadPoolExecutor().map(lambda it: zaqar.bodies(it.claim(ttl=60, grace=60, limit=5)), queues * 2)
        )
        assert sorted(sum(claims, [])) == list(range(20)), claims


def test_a_takeover_does_not_depend_on_a_token_file_that_has_gone(nats, gateway, tmp_path):
    cluster, file = nats(size=1), tmp_path / "token"
    file.write_text("zoe-0123456789abcdef")
    first = gateway(cluster.table("a")).start()
    holder_of("api", [first])
    second = gateway(cluster.table("b"), f'[principal.zoe]\ntoken_file = "{file}"').start()
    file.unlink()
    first.stop()
    holder_of("api", [second])


@pytest.mark.peers(xmpp=["prosody"])
def test_a_lease_is_given_up_if_its_adapter_lacks_a_file(nats, gateway, tmp_path):
    cluster, file = nats(size=1), tmp_path / "password"
    file.write_text("lost")
    able = gateway(cluster.table("a"), xmpp.adapter()).start()
    holder_of("bot", [able])
    table = re.sub(r"password = .*", f'password_file = "{file}"', xmpp.adapter())
    unable = gateway(cluster.table("b"), table).start()
    file.unlink()
    able.stop()
    unable.wait_logged(str(file))
    holder_of("bot", [able.start()])


@pytest.mark.peers(xmpp=["prosody"])
def test_a_gateway_that_lacks_the_service_so_far_leaves_its_occupants_in_their_rooms(name, nats, gateway, clients):
    cluster = nats(size=1)
    behind = gateway(cluster.table("a"), rules=service.RULES).start()
    gateway(cluster.table("b"), service.adapter(), rules=service.RULES).start().wait_up()
    [carol] = clients("carol")
    room = carol.room(name).join()
    behind.stop()
    behind.start().publish(name, "after the restart")
    assert room.wait_for(1) == ["frank: after the restart"]
