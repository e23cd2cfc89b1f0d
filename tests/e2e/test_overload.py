"""What one kind of load may not do to the others."""

import resource

from harness import crowd, eventually
from harness.crowd import read_until
from harness.gateway import TOKEN
from harness.visitor import Visitor


def open_stream(site, cleanup):
    """Returns the socket, and the status of its answer."""
    stream = crowd.open_stream(site, cleanup)
    return stream, int(stream.recv(12)[-3:])


def test_readers_who_wait_leave_room_for_senders(gateway, cleanup):
    site = gateway(http={"max_connections": 12}).start()
    streams = [open_stream(site, cleanup) for _ in range(10)]
    assert [status for _, status in streams] == [200] * 9 + [503]
    streams.pop()[0].close()
    refused = site.call("help", wait=5)
    assert refused.status == 503 and "too many streams" in refused.json()["detail"]
    assert Visitor(site.api).sign_in(TOKEN).ask("/live?as=frank").status == 503

    site.publish("help", "still heard")
    read_until(streams[0][0], b"still heard")
    assert len(site.events("help")) == 1
    assert site.metric("windrose_http_full_total", limit="readers") == 3
    assert len([it for it in site.log_file.read_text().splitlines() if "is full" in it and "readers" in it]) == 1
    streams[0][0].close()
    eventually(lambda: site.call("help", wait=5).status == 200, "a closed stream to make room")


def test_readers_who_do_not_read_give_way_to_one_who_does(gateway, cleanup):
    site = gateway().start()
    cursors = [site.publish("large", "x" * 1_000_000)["cursor"] for _ in range(6)]
    url, token = f"{site.api}/api/v1/events/large?after={cursors[0]}&trail=true", f"Authorization: Bearer {TOKEN}"
    # The kernel takes some megabytes for each connection, so each asks several times.
    again = [token, "", f"GET {url.removeprefix(site.api)} HTTP/1.1", "Host: a"] * 3
    for _ in range(28):
        crowd.ask_without_reading(url, cleanup, *again, token, small_buffer=True)
    site.wait_metric("windrose_http_full_total", 1, limit="memory")
    answer = eventually(lambda: (it := site.call("large", after=cursors[0])).status == 200 and it, "room")
    assert [event["cursor"] for event in answer.json()["events"]] == cursors[1:3]


def test_the_soft_limit_on_open_files_is_raised(gateway):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))
    try:
        site = gateway().start()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    assert resource.prlimit(site.process.pid, resource.RLIMIT_NOFILE) == (hard, hard)


def test_streams_write_nothing_for_each_event_and_all_their_reads_are_counted(gateway, cleanup):
    site = gateway().start()
    streams = [open_stream(site, cleanup)[0] for _ in range(5)]
    for number in range(20):
        site.publish("help", f"event {number}.")
        for stream in streams:
            read_until(stream, f"event {number}.".encode())
    assert [it["count"] for it in site.audit(channel="help") if it["action"] == "read"] == [1, 99]
    assert len(site.events("help")) == 20
    site.stop()
    assert [it["count"] for it in site.start().audit(channel="help") if it["action"] == "read"] == [1, 99, 20]


def test_a_poll_that_finds_nothing_for_long_says_where_to_go_on(gateway):
    site = gateway().start()
    for _ in range(30):
        assert site.call("help", [{"text": "düll " * 8}] * 1000).status == 201
    site.publish("help", "rare")
    answers, after = [], {}
    while (answer := site.call("help", text="RARE", **after)).status == 200:
        answers.append([event["text"] for event in answer.json()["events"]])
        after = {"after": answer.json()["next"]}
    assert answer.status == 204 and answers[0] == [] and sum(answers, []) == ["rare"]
    single = site.call("help", headers={"Accept": "application/cloudevents+json"}, text="rare")
    assert single.status == 200 and b"rare" in single.body
