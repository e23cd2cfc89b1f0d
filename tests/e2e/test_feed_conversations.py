"""Replies, corrections and deletions in our feeds, at callbacks, and in feeds that are followed."""


import feedparser
import pytest

from harness import eventually
from harness.gateway import TOKEN, http, link
from harness.websub import atom, post_form


def delete(site, event):
    assert site.ask(TOKEN, "DELETE", f"messages/{event['id']}").status == 200


def parse(body):
    feed = feedparser.parse(body)
    assert not feed.bozo
    return feed


def by_text(site):
    return {event["text"]: event for event in site.events("news")}


def test_a_feed_and_its_callbacks_show_replies_corrections_and_deletions(with_hub, web):
    site = with_hub(link("other", "hub", ["news"], web.url + "/hub", direction="out"))
    topic = site.topics + "news"
    assert post_form(site.hub, mode="subscribe", topic=topic, callback=web.url + "/cb", verify="sync").status == 204

    def fetch(**headers):
        return http(topic, None, {"Authorization": f"Bearer {TOKEN}"} | headers)

    first = site.publish("news", "reboot db1")
    site.publish("news", "disk nearly full", key="disk")
    keyed = site.publish("news", "hunter2", key="disk")
    site.publish("news", "nods", reply_to=first["id"], action=True)
    site.publish("news", "which?", reply_to=keyed["id"])
    site.publish("news", "reboot db2", replaces=first["id"])
    pushed = [parse(request.body).entries[0] for request in web.wait("POST", "/cb", 6)]
    before = fetch()
    corrected, which, nods, disk = entries = parse(before.body).entries
    assert [entry.title for entry in entries] == ["reboot db2", "which?", "* frank nods", "hunter2"]
    assert (nods["thr_in-reply-to"]["ref"], which["thr_in-reply-to"]["ref"]) == (corrected.id, disk.id)
    assert (corrected.id, corrected.published) == (pushed[0].id, pushed[0].published)
    assert corrected.updated > pushed[0].updated
    assert pushed[2:] == entries[::-1]

    web.wait("POST", "/hub", 6)
    delete(site, keyed)
    after = fetch(**{"If-None-Match": before.headers["ETag"]})
    feed = parse(after.body)
    assert [entry.title for entry in feed.entries] == ["reboot db2", "which?", "* frank nods"]
    assert feed.feed.updated > corrected.updated and b"hunter2" not in after.body
    told = parse(web.wait("POST", "/cb", 7)[-1].body)
    assert (told.entries, told.feed["at_deleted-entry"]["ref"]) == ([], disk.id)
    web.wait("POST", "/hub", 7)


def test_a_feed_names_no_parent_on_another_channel(with_hub):
    site = with_hub('[channel.vault]\nsecure = true\nowners = ["frank"]\n[channel.news]\nsubscribe = ["anyone"]')
    site.publish("news", "apart", reply_to=site.publish("vault", "hunter2", key="hunter2")["id"])
    [entry] = parse(http(site.topics + "news").body).entries
    assert entry.title == "apart" and "thr_in-reply-to" not in entry


def test_a_followed_feeds_replies_find_their_parents_also_after_they_were_held(with_hub, web):
    def comment(title, parent):
        answers = f'<t:in-reply-to xmlns:t="http://purl.org/syndication/thread/1.0" ref="tag:{parent}"/>'
        return f"<entry><id>tag:{title}</id><title>{title}</title>{answers}</entry>"

    rule = '[channel.news]\npublish = ["frank"]\n'
    site = with_hub(link("blog", "hub", ["news"], web.serve("/feed", atom()), poll_every="1s"), rule).wait_up()
    web.serve("/feed", atom("post", links=comment("stray", "unknown") + comment("answer", "post")))
    site.wait_link("its entries are held")
    site.kill()
    site.settings.write_text(site.settings.read_text().replace(rule, rule.replace("frank", "link:blog")))
    web.serve("/feed", atom("post!", links='<deleted-entry ref="tag:answer"/>'))
    assert site.start().channel("news").wait_for(4) == ["post", "answer", "stray", "post!"]
    post, answer, stray, edited = site.events("news")
    assert (answer["reply_to"], stray.get("reply_to"), edited.get("replaces")) == (post["id"], None, None)


def test_a_followed_feed_deletes_an_entry_with_its_edits_and_may_publish_it_again(with_hub, web):
    def entry(title, day):
        return f"<entry><id>tag:post</id><title>{title}</title><updated>2020-01-0{day}T00:00:00Z</updated></entry>"

    def texts_after(last, more):
        web.serve("/feed", atom(links=f"<entry><id>{last}</id><title>{last}</title></entry>{more}"))
        return [text for text in site.channel("news").until(last) if not text.isdigit()]

    site = with_hub(link("blog", "hub", ["news"], web.serve("/feed", atom()), poll_every="1s")).wait_up()
    namespace = 'xmlns:at="http://purl.org/atompub/tombstones/1.0"'
    deletion = f'<at:deleted-entry {namespace} ref="tag:post" when="2020-01-03T00:00:00Z"/>'
    assert texts_after("1", entry("edited", 2) + entry("first", 1)) == ["first", "edited"]
    assert texts_after("2", deletion + entry("edited", 2)) == []
    assert texts_after("3", deletion + entry("edited", 4)) == ["edited"]


@pytest.mark.parametrize("way", ["pushed", "polled"])
def test_a_conversation_crosses_to_a_gateway_that_follows_the_feed(with_hub, web, way):
    near = with_hub()
    keys = dict(poll_every="1h") if way == "pushed" else dict(poll_every="1s", hub=web.url + "/deaf")
    far = with_hub(link("near", "hub", ["news"], near.topics + "news", token=TOKEN, **keys)).wait_up()
    if way == "pushed":
        eventually(lambda: near.ask(TOKEN, "GET", "subscriptions").json()["subscriptions"], "its subscriber")
    first = near.publish("news/db", "reboot db1")
    secret = near.publish("news", "hunter2", key="disk")
    far.channel("news").wait_for(2)
    near.publish("news", "disk full", key="disk")
    near.publish("news", "why?", reply_to=first["id"])
    near.publish("news", "reboot db2", replaces=first["id"])
    delete(near, secret)
    texts = {"reboot db1", "disk full", "why?", "reboot db2"}
    eventually(lambda: set(by_text(far)) == texts, lambda: f"{texts}; got {list(by_text(far))}")
    copies = by_text(far)
    assert copies["why?"]["reply_to"] == copies["reboot db2"]["replaces"] == copies["reboot db1"]["id"]
    assert copies["why?"]["channel"] == "news/db"

    delete(near, first)
    eventually(lambda: set(by_text(far)) == {"disk full", "why?"}, "both versions to go")


def test_a_held_entry_is_dropped_when_its_gateway_deletes_it(with_hub):
    near, rule = with_hub(), '[channel.news]\npublish = ["frank"]\n'
    far = with_hub(link("near", "hub", ["news"], near.topics + "news", token=TOKEN, poll_every="1s"), rule).wait_up()

    def is_stored():
        return any(b"hunter2" in file.read_bytes() for file in far.folder.glob("data/windrose.db*"))

    secret = near.publish("news", "hunter2")
    eventually(is_stored, "it to be held")
    delete(near, secret)
    eventually(lambda: not is_stored(), "its words to go")
