"""Zaqar's queues, and links to queues, as 0.1 left them."""

import pytest

from harness import eventually, zaqar
from harness.gateway import TOKEN, link
from harness.upgrade import retire, upgrade
from harness.zaqar import bodies, post


def test_a_queue_keeps_its_metadata_claims_deletions_and_markers(released):
    site = released()
    queue = zaqar.connect(site.api, TOKEN).queue("jobs", force_create=True)
    queue.metadata({"owner": "ci", "_default_message_ttl": 900})
    ids = post(queue, "popped", "done", "claimed", "free", "deleted", "last")
    queue.pop()
    claim = queue.claim(ttl=600, grace=60, limit=2)
    done, claimed = claim
    done.delete()
    queue.delete_messages(ids[4])
    [onward] = zaqar.ask(site.api, "GET", "queues/jobs/messages?limit=1", X_Auth_Token=TOKEN).json()["links"]

    queue = zaqar.connect(upgrade(site).api, TOKEN).queue("jobs")
    assert {"owner": "ci", "_default_message_ttl": 900}.items() <= queue.metadata(force_reload=True).items()
    assert [queue.stats["messages"][key] for key in ("free", "claimed")] == [2, 1]
    assert (bodies(queue.claim(id=claim.id)), queue.message(ids[3]).body) == (["claimed"], "free")
    page = zaqar.ask(site.api, "GET", onward["href"].removeprefix("/v2/"), X_Auth_Token=TOKEN).json()
    assert [message["id"] for message in page["messages"]] == ids[5:]
    assert zaqar.ask(site.api, "DELETE", claimed.href.removeprefix("/v2/"), X_Auth_Token=TOKEN).status == 204
    queue.claim(id=claim.id).delete()
    assert bodies(queue.claim(ttl=60, grace=60)) == ["free", "last"]


def test_a_purged_queue_stays_empty_and_a_deleted_one_stays_away(released):
    site = released()
    client = zaqar.connect(site.api, TOKEN)
    for name in ("purged", "deleted"):
        post(client.queue(name), "gone")
    client.queue("purged").purge()
    client.queue("deleted").delete()

    listed = zaqar.ask(upgrade(site).api, "GET", "queues", X_Auth_Token=TOKEN).json()["queues"]
    assert [queue["name"] for queue in listed] == ["purged"]
    client = zaqar.connect(site.api, TOKEN)
    for name in ("purged", "deleted"):
        post(client.queue(name), "new")
        assert bodies(client.queue(name).pop(2)) == ["new"]


def test_a_signed_url_holds_for_as_long_as_the_token_that_made_it(released, people):
    site = released()
    frank, bob = people(site, "frank", "bob")
    urls = [zaqar.connect(site.api, it.token).queue("jobs").signed_url(methods=["GET"]) for it in (frank, bob)]

    def status(url, method="GET"):
        signed = dict(URL_Signature=url["signature"], URL_Expires=url["expires"], URL_Paths=url["paths"][0])
        return zaqar.ask(site.api, method, "queues/jobs/messages?pop=1", URL_Methods=method, **signed).status

    upgrade(site)
    assert [*map(status, urls), status(urls[0], "DELETE")] == [200, 200, 401]
    frank("token", "revoke", bob.token_id)
    assert list(map(status, urls)) == [200, 401]


def test_a_subscriber_keeps_its_id_and_gets_its_backlog(released, hook):
    site, receiver = released(), hook()
    client = zaqar.connect(site.api, TOKEN)
    id = client.subscription("jobs", subscriber=receiver.url, ttl=600, options={"a": 1}).id
    eventually(lambda: client.subscription("jobs", id=id).confirmed, "its consent")
    receiver.statuses += [503] * 1000
    post(client.queue("jobs"), "one", "two")
    eventually(lambda: receiver.posts, "0.1 to try")
    site.kill()
    receiver.statuses.clear()

    client = zaqar.connect(upgrade(site).api, TOKEN)
    post(client.queue("jobs"), "new")
    assert [sent.json()["body"] for sent in receiver.wait_for(3)] == ["one", "two", "new"]
    kept = client.subscription("jobs", id=id)
    assert (kept.subscriber, kept.ttl, kept.options, kept.confirmed) == (receiver.url, 600, {"a": 1}, True)


@pytest.mark.parametrize("path, keys", [("api/v1/events/team/jobs", {}), ("v2/queues/jobs", {"project": "team"})])
def test_a_link_to_another_gateway_goes_on_where_it_was(released, gateway, people, path, keys):
    there = gateway().start()
    here = released(link("far", "api", ["jobs"], f"{there.api}/{path}", token=TOKEN, **keys)).wait_up()
    [frank], near, far = people(here, "frank"), here.channel("jobs"), there.channel("team/jobs")
    here.publish("jobs", "out")
    here.wait_delivered(1, "api")
    there.publish("team/jobs", "in")
    near.wait_for(2)
    frank("backlog", "pause", "far")
    here.publish("jobs", "backlog")
    retire(here)
    there.publish("team/jobs", "meanwhile")

    here.start()
    near.wait_for(4)
    frank("backlog", "resume", "far")
    far.wait_for(4)
    there.publish("team/jobs", "end")
    assert near.until("end") == ["out", "in", "backlog", "meanwhile"]
    assert far.until("end") == ["out", "in", "meanwhile", "backlog"]


def test_a_link_to_zaqar_takes_in_neither_what_it_had_seen_nor_its_own_posts(released, real_zaqar, name):
    far = zaqar.connect(real_zaqar).queue(name, force_create=True)
    site = released(link("far", "api", ["jobs"], f"{real_zaqar}/v2/queues/{name}", project=zaqar.PROJECT))
    site.wait_up()
    post(far, "seen")
    site.channel("jobs").wait_for(1)
    site.publish("jobs", "ours")
    site.wait_delivered(1, "api")
    retire(site)
    [marked] = post(far, "meanwhile")

    site.start().channel("jobs").wait_for(3)
    # With no message at its marker, Zaqar lists the queue from its head.
    far.delete_messages(marked)
    post(far, "end")
    assert site.channel("jobs").until("end") == ["seen", "ours", "meanwhile"]
