"""Links to a real Zaqar's queues, and to another gateway."""

import contextlib

import pytest
from zaqarclient.transport.errors import ServiceUnavailableError

from harness import eventually, zaqar
from harness.gateway import TOKEN, link
from harness.network import Relay
from harness.zaqar import bodies, post


@pytest.fixture
def far(real_zaqar, name):
    return zaqar.connect(real_zaqar).queue(name, force_create=True)


@pytest.fixture
def linked(gateway, real_zaqar, name):
    def start(url=real_zaqar, **keys):
        return (
            gateway(link("far", "api", ["jobs"], f"{url}/v2/queues/{name}", project=zaqar.PROJECT, **keys))
            .start()
            .wait_up()
        )

    return start


def test_polling_by_marker_outlasts_zaqars_faults_and_a_crash(linked, far):
    site = linked()
    jobs = site.channel("jobs")
    # A marker on the first message restarts the listing, and so does one whose message is gone.
    post(far, "first")
    jobs.wait_for(1)
    numbers = [str(number) for number in range(45)]
    ids = post(far, *numbers)
    jobs.wait_for(46)
    far.delete_messages(ids[-1])
    site.kill()
    post(far, "while down", "end")
    site.start()
    assert jobs.until("end") == ["first", *numbers, "while down"]
    assert far.stats["messages"]["total"] == 47


def test_our_posts_reach_zaqar_once_and_do_not_come_back(linked, far, real_zaqar, cleanup):
    relay = Relay(int(real_zaqar.rsplit(":")[-1]))
    cleanup.callback(relay.close)
    site = linked(f"http://{relay.address}")
    relay.cut()
    ours = [str(number) for number in range(25)]
    site.call("jobs/sub", [{"text": text} for text in ours])
    site.wait_down("api")
    relay.mend()
    eventually(lambda: far.stats["messages"]["total"] == 25, "our posts")
    post(far, "end")
    assert site.channel("jobs").until("end") == ours
    assert [body["text"] for body in bodies(far.messages(echo=True, limit=20).stream())[:-1]] == ours


def test_claiming_empties_the_queue_and_repeats_nothing(linked, far):
    numbers = [str(number) for number in range(30)]
    post(far, *numbers)
    site = linked(claim=True, direction="in")

    def is_empty():
        """Zaqar cannot count a queue whose messages are being deleted."""
        with contextlib.suppress(ServiceUnavailableError):
            return far.stats["messages"]["total"] == 0

    eventually(is_empty, "the queue to be empty")
    site.kill()
    post(far, "end")
    assert site.start().channel("jobs").until("end") == numbers


def test_two_gateways_meet_in_one_zaqar_queue(linked):
    one, other = linked(), linked()
    one.publish("jobs/sub", "there", tags=["a"], subject="s")
    other.channel("jobs").wait_for(1)
    other.publish("jobs", "end")
    assert one.channel("jobs").until("end") == other.channel("jobs").until("end") == ["there"]
    shown = other.events("jobs")[0]
    assert (shown["channel"], shown["tags"], shown["subject"], shown["sender"]["verified"]) == (
        "jobs/sub",
        ["a"],
        "s",
        False,
    )


@pytest.mark.parametrize("path, keys", [("api/v1/events/team/jobs", {}), ("v2/queues/jobs", {"project": "team"})])
def test_a_link_to_another_gateway_carries_both_ways_once(gateway, path, keys):
    there = gateway().start()
    here = gateway(link("far", "api", ["jobs"], f"{there.api}/{path}", token=TOKEN, **keys)).start().wait_up()
    near, far = here.channel("jobs"), there.channel("team/jobs")
    here.publish("jobs", "out")
    far.wait_for(1)
    there.publish("team/jobs", "in")
    near.wait_for(2)
    here.kill()
    there.publish("team/jobs", "while down")
    here.start()
    near.wait_for(3)
    here.publish("jobs", "end")
    assert far.until("end") == near.until("end") == ["out", "in", "while down"]


def test_a_wrong_token_holds_events_and_says_why(gateway, people):
    there = gateway().start()
    here = gateway(
        link("far", "api", ["jobs"], f"{there.api}/api/v1/events/jobs", token="wrong-0123456789abcdef")
    ).start()
    here.publish("jobs", "held")
    here.wait_metric("windrose_destinations_broken", 1, adapter="api")
    assert "401" in people(here, "frank")[0].sees("status")
    here.stop()
    here.configure(link("far", "api", ["jobs"], f"{there.api}/api/v1/events/jobs", token=TOKEN))
    here.start()
    assert there.channel("jobs").wait_for(1) == ["held"]


def test_what_was_published_before_the_first_contact_arrives(gateway, cleanup):
    there = gateway().start()
    there.publish("jobs", "older than the link")
    relay = Relay(int(there.api.rsplit(":")[-1]))
    cleanup.callback(relay.close)
    relay.cut()
    here = gateway(link("far", "api", ["jobs"], f"http://{relay.address}/api/v1/events/jobs", token=TOKEN)).start()
    here.wait_logged("cannot ask it")
    there.publish("jobs", "news")
    relay.mend()
    assert here.channel("jobs").until("news") == []


def test_messages_that_a_worker_has_claimed_are_carried(linked, far):
    site = linked()
    site.kill()
    post(far, "a", "b")
    assert len(list(far.claim(ttl=300, grace=60))) == 2
    post(far, "end")
    assert site.start().channel("jobs").until("end") == ["a", "b"]


def test_a_workers_message_that_copies_our_mark_is_carried(linked, far):
    site = linked()
    site.publish("jobs", "é task", payload={"type": "text/plain", "text": "☃"})
    [ours] = eventually(lambda: bodies(far.messages(echo=True)), "our post")
    post(far, {"text": "result", "windrose": ours["windrose"]}, ours | {"text": "changed"}, ours, "end")
    assert site.channel("jobs").until("end") == ["é task", "result", "changed"]


def test_a_token_file_is_read_again_when_its_token_is_refused(gateway, people, tmp_path):
    far, token_file = gateway().start(), tmp_path / "token"
    frank, alice, bob = people(far, "frank", "alice", "bob")
    token_file.write_text(alice.token)
    site = gateway(link("far", "api", ["jobs"], f"{far.api}/v2/queues/q", project="p", token_file=str(token_file)))
    site.start().wait_up()
    frank("token", "revoke", alice.token_id)
    site.wait_link("401")
    far.publish("p/q", "after")
    token_file.write_text(bob.token)
    assert site.channel("jobs").wait_for(1) == ["after"]


def test_messages_wait_in_the_queue_while_no_rule_lets_the_link_publish(gateway, real_zaqar, far, name):
    table = link("far", "api", ["jobs"], f"{real_zaqar}/v2/queues/{name}", project=zaqar.PROJECT)
    site = gateway(table, rules='[channel."/"]\nsubscribe = ["frank"]').start().wait_up()
    post(far, "held")
    site.wait_link("its messages wait there")
    site.configure(table)
    site.reload()
    assert site.channel("jobs").wait_for(1) == ["held"]
