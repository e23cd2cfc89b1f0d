"""Replies, corrections, reactions and deletions by the API and the commands, on each store and between gateways."""

import json
import uuid

import pytest

from harness import eventually
from harness.cluster import Streams, holdings
from harness.gateway import OPEN_RULES, TOKEN, link
from harness.webhook import ALLOW_LOOPBACK

RULES = OPEN_RULES + '[channel."help/staff"]\nsubscribe = ["alice"]'


def stands(site, id):
    answer = site.ask(TOKEN, "GET", f"messages/{id}")
    return answer.json() if answer.status == 200 else None


def files_holding(folder, words):
    def holds(file):
        try:
            return words.encode() in file.read_bytes()
        except (FileNotFoundError, IsADirectoryError):
            return False

    return [file for file in folder.rglob("*") if holds(file)]


def test_a_message_stands_with_its_newest_text_its_reactions_and_the_replies_that_one_may_read(gateway, people):
    site = gateway(rules=RULES).start()
    alice, bob = people(site, "alice", "bob")
    first = alice("publish", "help/printers", "No tonr", "--tag", "urgent")["id"]
    reply = bob("publish", "help", "Ordered", "--reply-to", first)["id"]
    hidden = alice("publish", "help/staff", "He is slow", "--reply-to", first)["id"]
    correction = alice("publish", "help", "No toner", "--replaces", first)["id"]
    bob("publish", "help", "sighs", "--action")
    assert bob.ask("PUT", f"messages/{correction}/reactions", {"reactions": ["👍"]}).status == 200

    seen = bob.ask("GET", f"messages/{first}").json()
    assert (seen["id"], seen["text"], seen["edited"], seen["tags"]) == (first, "No toner", True, ["urgent"])
    assert (seen["reactions"], seen["replies"]) == ({"👍": ["bob"]}, [reply])
    assert alice.ask("GET", f"messages/{correction}").json()["replies"] == [reply, hidden]
    assert [line.split(" ", 1)[1] for line in bob.sees("tail", "help", "--no-follow").splitlines()] == [
        "[help/printers] alice: No tonr",
        "[help/printers] bob: Ordered",
        "[help/printers] alice: (corrected) No toner",
        "[help] * bob sighs",
    ]
    change = site.events("help", changes="true")[-1]
    assert (change["kind"], change["target"], change["reactions"]) == ("reaction", first, ["👍"])

    def answers(id):
        requests = [
            ("GET", f"messages/{id}", None),
            ("DELETE", f"messages/{id}", None),
            ("PUT", f"messages/{id}/reactions", {"reactions": ["👍"]}),
        ]
        posts = [site.call("help", {"text": "x", field: id}, bob.token) for field in ("reply_to", "replaces")]
        return [(it.status, it.body) for it in [bob.ask(*request) for request in requests] + posts]

    assert answers(hidden) == answers(str(uuid.uuid4())) and {status for status, _ in answers(hidden)} == {404}
    assert "only its author" in bob.is_refused("delete", first)
    assert "only its author" in bob.is_refused("publish", "help", "x", "--replaces", first)


def test_no_id_or_change_shows_what_its_reader_could_not_otherwise_find(gateway, people):
    rules = OPEN_RULES + '[channel.hideout]\nlisted = false\n[channel.ops]\nowners = ["alice"]\n'
    site = gateway(rules=rules).start()
    alice, bob = people(site, "alice", "bob")
    public, unlisted = [alice("publish", channel, "meet at noon")["id"] for channel in ("help", "hideout")]
    from_unlisted = alice("publish", "hideout", "look", "--reply-to", public)["id"]
    in_public = alice("publish", "help", "> meet at noon", "--reply-to", unlisted)["id"]
    assert [it.ask("GET", f"messages/{public}").json()["replies"] for it in (alice, bob)] == [[from_unlisted], []]
    assert unlisted.encode() not in bob.ask("GET", f"messages/{in_public}").body
    assert alice("delete", unlisted)["quoted_by"] == [in_public]

    older = alice("publish", "ops", "hello")["id"]
    site.configure(rules=rules + "secure = true")
    site.reload()
    assert "before its channel was secure" in alice.is_refused("publish", "ops", "secret", "--replaces", older)
    assert alice.ask("PUT", f"messages/{older}/reactions", {"reactions": ["👍"]}).status == 400


def test_a_correction_stays_with_its_message_and_within_limits(gateway, hook, people):
    site = gateway(http=ALLOW_LOOPBACK).start()
    receiver = hook()
    [frank] = people(site, "frank")
    frank.subscribe("help", "--endpoint", receiver.url)
    eventually(lambda: frank("subscription", "list")["subscriptions"][0]["state"] == "active", "consent")
    receiver.statuses = [400]
    first = site.publish("help", "reboot db1")["id"]
    site.publish("help", "reboot db2", replaces=first)
    assert [[it["text"] for it in site.events("help", text=word)] for word in ("db1", "db2")] == [
        ["reboot db1", "reboot db2"],
        [],
    ]
    eventually(lambda: len(frank("dead", "list")["dead_letters"]) == 2, "two dead letters")
    frank("dead", "replay", "--all")
    assert [post.json()["text"] for post in receiver.wait_for(2)] == ["reboot db1", "reboot db2"]

    many = [it["id"] for it in site.call("other", [{"text": "x"}] * 101, TOKEN).json()["events"]]
    for channel, unfit, cause in [
        ("help", [{"text": "x", "replaces": first}] * 2, "correct a message once"),
        ("help", {"text": "x", "replaces": first, "ttl": 1}, "as long as its message"),
        ("other", [{"text": "x", "reply_to": id} for id in many], "100 earlier messages"),
    ]:
        answer = site.call(channel, unfit, TOKEN)
        assert (answer.status, cause in answer.body.decode()) == (400, True)
    large = [site.call("other", {"text": "x" * 900_000, "replaces": many[0]}, TOKEN).status for _ in range(6)]
    assert large == [201] * 5 + [400]


@pytest.mark.parametrize("store", ["sqlite", "nats"])
def test_a_deletion_names_every_reply_that_holds_its_words(store, gateway, nats):
    nodes = nats(size=1) if store == "nats" else None
    site = gateway(*[nodes.table("a")] if nodes else []).start()
    secret = site.publish("help", "it is hunter2")["id"]
    batch = [{"text": "hm", "reply_to": secret}] * 200
    answers = [site.call("help", batch, TOKEN, headers={"Idempotency-Key": "k"}).json() for _ in range(2)]
    plain = [it["id"] for it in answers[0]["events"]]
    site.publish("help", "> it is hunter2", replaces=plain[0])
    deeper = site.publish("help", "yes", subject="Re: it is hunter2", reply_to=plain[1])["id"]
    site.publish("help", "nothing of it", reply_to=deeper)
    deleted = site.ask(TOKEN, "DELETE", f"messages/{secret}").json()
    assert (deleted["quoted_by"], deleted["replies"]) == ([plain[0], deeper], plain[1:])


def test_a_signed_reply_verifies_and_is_never_moved(gateway, people, tmp_path):
    key = tmp_path / "ann.pem"
    site = gateway()
    public_key = next(it for it in site.command("keygen", key).stdout.splitlines() if it.startswith("public_key"))
    site.configure(f"[principal.ann]\n{public_key}")
    [ann] = people(site.start(), "ann")
    first = ann("publish", "builds/v2", "Out", "--sign", key)["id"]
    assert "never changed or moved" in ann.is_refused("publish", "builds", "Yes", "--reply-to", first, "--sign", key)
    reply = ann("publish", "builds/v2", "Yes", "--reply-to", first, "--sign", key)["id"]
    ann("publish", "builds/v2", "No", "--replaces", reply, "--sign", key)
    assert ann.reads("builds", "--verify") == ["Out", "Yes", "No"]


@pytest.mark.heavy
@pytest.mark.parametrize("store", ["sqlite", "nats"])
def test_a_deleted_secret_is_in_no_file_letter_or_backup_and_a_restore_keeps_it_deleted(
    store, gateway, nats, hook, people, tmp_path
):
    nodes = nats(size=1) if store == "nats" else None
    site = gateway(*[nodes.table("a")] if nodes else [], http=ALLOW_LOOPBACK).start()
    frank, alice, bob = people(site, "frank", "alice", "bob")
    had, refused, waiting = hook(), hook(), hook()
    for receiver in (had, refused, waiting):
        bob.subscribe("help", "--endpoint", receiver.url)
    eventually(lambda: {it["state"] for it in bob("subscription", "list")["subscriptions"]} == {"active"}, "consent")
    frank("backlog", "pause", waiting.url)
    refused.statuses = [200, 400]
    batch = [{"text": "before"}, {"text": "it is hunter2"}, {"text": "after"}]
    secret = site.call("help", batch, alice.token).json()["events"][1]["id"]
    alice("publish", "help", "it is hunter3", "--replaces", secret)
    quoting = bob("publish", "help", "> it is hunter3\nReally?", "--reply-to", secret)["id"]
    had.wait_for(5), refused.wait_for(3)
    eventually(lambda: "delivered" in json.dumps(frank("trace", secret)), "the cursor")
    assert site.command("backup", tmp_path / "old.db").returncode == 0

    deleted = alice("delete", secret)
    assert (deleted["received"], deleted["others"], deleted["quoted_by"]) == ([], 1, [quoting])
    assert had.url in frank.sees("delete", quoting)
    folder = tmp_path / "nats" if nodes else site.folder / "data"
    eventually(lambda: not files_holding(folder, "hunter"), lambda: files_holding(folder, "hunter"), 5)
    if nodes:
        with pytest.raises(LookupError):
            Streams(nodes).find(Streams.LOG, b"hunter")
    assert frank("dead", "list")["dead_letters"] == []
    [entry] = [it for it in site.audit() if it["action"] == "delete" and it["event"] == secret]
    assert entry["principal"] == entry["holder"] == "alice"
    frank("backlog", "resume", waiting.url)
    site.publish("help", "end")
    assert [post.json()["text"] for post in waiting.wait_for(3)] == ["before", "after", "end"]
    assert site.command("backup", tmp_path / "new.db").returncode == 0
    assert b"hunter" not in (tmp_path / "new.db").read_bytes()

    site.stop()
    restore = site.command("restore", tmp_path / "old.db", "--force")
    assert restore.returncode == 0, restore.stderr
    for kept in folder.glob("*.replaced-*"):
        kept.unlink()
    assert not files_holding(folder, "hunter")
    assert site.start().channel("help").received() == ["before", "after"]
    assert frank("dead", "list")["dead_letters"] == []


@pytest.mark.heavy
def test_ids_and_deletions_outlast_a_failover(gateway, nats):
    nodes, far = nats(size=1), gateway().start()
    onward = link("far", "api", ["help"], f"{far.api}/api/v1/events/help", token=TOKEN, direction="out")
    sites = {name: gateway(nodes.table(name), onward).start() for name in "ab"}
    holder = eventually(lambda: [name for name, held in holdings(sites["b"]).items() if "api" in held], "a holder")[0]
    other = sites["b" if holder == "a" else "a"]
    kept, secret = [sites[holder].publish("help", text)["id"] for text in ("db1", "hunter2")]
    other.publish("help", "yes", reply_to=kept)
    far.channel("help").wait_for(3)
    sites[holder].kill()

    other.publish("help", "db2", replaces=kept)
    assert other.ask(TOKEN, "DELETE", f"messages/{secret}").status == 200
    assert other.channel("help").received() == ["db1", "yes", "db2"]
    eventually(lambda: far.channel("help").received() == ["db1", "yes", "db2"], "the changes")
    first, reply, _ = far.events("help")
    assert (stands(far, first["id"])["text"], reply["reply_to"]) == ("db2", first["id"])


@pytest.mark.parametrize("begins", ["near", "far"])
def test_a_conversation_crosses_a_link_between_two_gateways(begins, gateway, people):
    far = gateway().start()
    token = people(far, "bridge")[0].token
    near = gateway(link("far", "api", ["help"], f"{far.api}/api/v1/events/help", token=token)).start().wait_up()
    here, there = (near, far) if begins == "near" else (far, near)
    ours = here.publish("help/printers", "db1")["id"]
    [theirs] = [it["id"] for it in eventually(lambda: there.events("help"), "the message")]
    near.stop()
    near.start().wait_up()

    there.publish("help", "nods", reply_to=theirs, action=True)
    assert there.ask(TOKEN, "PUT", f"messages/{theirs}/reactions", {"reactions": ["👍"]}).status == 200
    here.publish("help", "db2", replaces=ours)
    eventually(lambda: stands(there, theirs)["text"] == "db2", "the correction")
    eventually(lambda: list(stands(here, ours)["reactions"]) == ["👍"], "the reaction")
    [reply] = [stands(here, id) for id in stands(here, ours)["replies"]]
    assert (reply["text"], reply["action"], reply["channel"]) == ("nods", True, "help/printers")

    assert here.ask(TOKEN, "DELETE", f"messages/{ours}").status == 200
    eventually(lambda: there.channel("help").received() == ["nods"], "the deletion")
    assert "refused" not in near.link_status()


def test_a_correction_does_not_bring_back_what_the_other_gateway_has_deleted(gateway):
    far = gateway().start()
    onward = link("far", "api", ["help"], f"{far.api}/api/v1/events/help", token=TOKEN, direction="out")
    near = gateway(onward).start().wait_up()
    ours = near.publish("help", "hunter2", ttl=600)["id"]
    near.publish("help", "hunter3", replaces=ours)
    far.channel("help").wait_for(2)
    first, correction = far.events("help")
    assert correction["replaces"] == first["id"]
    assert far.ask(TOKEN, "DELETE", f"messages/{first['id']}").status == 200
    near.publish("help", "hunter4", replaces=ours)
    near.publish("help", "end")
    assert eventually(lambda: far.channel("help").received(), "the last message") == ["end"]
