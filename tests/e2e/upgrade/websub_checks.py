"""The hub's callbacks and the feeds that are followed, as 0.1 left them."""

import hmac
import json
from urllib.parse import urlencode

import feedparser
import pytest

from harness import eventually, websub
from harness.gateway import TOKEN, http, link
from harness.upgrade import retire, upgrade
from harness.websub import ATOM, atom, post_form

HUB_LINKS = '<link rel="hub" href="/hub"/><link rel="self" href="/topic"/>'
ATOM_ENTRIES = [
    "<id>tag:1</id><title>With an id</title><updated>2020-01-01T00:00:00Z</updated>",
    '<title>With a relative link</title><link href="posts/2"/>',
    '<id>tag:3</id><content type="html">&lt;p>A &lt;a href="/x">link&lt;/a> &amp;amp; more&lt;/p></content>',
    '<id>tag:4</id><content type="xhtml"><div xmlns="http://www.w3.org/1999/xhtml">In <b>XML</b></div></content>',
    "<id>tag:shared</id><title>One of two</title>",
    "<id>tag:shared</id><title>Two of two</title>",
]
RSS_ITEMS = [
    "<guid>one</guid><title>1 &lt; 2</title><description><![CDATA[<p>Café&nbsp;au lait</p>]]></description>",
    "<title>With a link</title><link>http://blog.example/2</link>",
    "<description>With no name at all</description>",
    '<title>A podcast</title><enclosure url="http://blog.example/4.mp3" type="audio/mpeg" length="1"/>',
]
JSON_ITEMS = [{"id": "1", "content_text": "Plain"}, {"id": "2", "title": "Marked up", "content_html": "<p>Hi</p>"}]


def atom_of(entries):
    return atom(links="".join(f"<entry>{entry}</entry>" for entry in entries)), ATOM


def rss_of(items):
    channel = "".join(f"<item>{item}</item>" for item in items)
    written = f'<?xml version="1.0" encoding="iso-8859-1"?><rss version="2.0"><channel>{channel}</channel></rss>'
    return written.encode("latin1"), "application/rss+xml"


def json_feed_of(items):
    feed = {"version": "https://jsonfeed.org/version/1.1", "title": "t", "items": items}
    return json.dumps(feed), "application/feed+json"


def subscribe(site, topic, callback, mode="subscribe", **more):
    answer = post_form(f"{site.api}/websub/hub", mode=mode, topic=topic, callback=callback, verify="sync", **more)
    assert answer.status == 204, answer


def ping(site, topic):
    assert post_form(f"{site.api}/websub/hub", mode="publish", url=topic).status == 204


def test_a_callback_gets_its_backlog_once_under_its_secret(released, web):
    site = released(websub.adapter())
    topic = f"{site.api}/websub/topics/help"
    subscribe(site, topic, web.url + "/cb", secret="hush")
    site.publish("help", "delivered")
    web.wait("POST", "/cb")
    site.wait_delivered(1, "hub")
    web.pages["/cb"] = (503, {}, "")
    site.call("help", [{"text": text} for text in "abc"])
    web.wait("POST", "/cb", 3)

    def listed_ids():
        return [it.id for it in feedparser.parse(http(topic, None, {"Authorization": f"Bearer {TOKEN}"}).body).entries]

    ids = listed_ids()
    retire(site)
    web.pages.clear()
    web.requests.clear()

    site.start()
    assert listed_ids() == ids
    site.publish("help", "new")
    posts = web.wait("POST", "/cb", 4)
    assert [feedparser.parse(post.body).entries[0].content[0].value for post in posts] == [*"abc", "new"]
    for post in posts:
        assert post.headers["X-Hub-Signature"] == f"sha256={hmac.digest(b'hush', post.body, 'sha256').hex()}"
    subscribe(site, topic, web.url + "/cb", "unsubscribe")
    assert site.ask(TOKEN, "GET", "subscriptions").json()["subscriptions"] == []


def test_a_relayed_topic_keeps_its_backlog_its_ping_and_the_entries_that_were_sent(released, web):
    site, topic = released(websub.adapter(only_new_entries=True)), web.serve("/feed", atom("a", "b"))
    subscribe(site, topic, web.url + "/cb")
    web.pages["/cb"] = (503, {}, "")
    ping(site, topic)
    web.wait("POST", "/cb", 2)
    web.pages["/feed"] = (503, {}, "")
    ping(site, topic)
    web.wait("GET", "/feed", 2)
    retire(site)
    web.pages.clear()
    web.requests.clear()
    web.serve("/feed", atom("a", "b", "c"))

    site.start()
    assert [post.body.decode() for post in web.wait("POST", "/cb", 2)] == [atom("a", "b"), atom("c")]


def test_a_hub_still_pushes_to_the_callback_and_with_the_secret_that_it_was_given(released, web):
    web.pages["/hub"], topic = (202, {}, ""), web.serve("/topic", atom("old", links=HUB_LINKS))
    site = released(websub.adapter(), link("blog", "hub", ["news"], topic))
    [asked] = web.wait("POST", "/hub")
    verification = {"hub.mode": "subscribe", "hub.topic": topic, "hub.challenge": "c", "hub.lease_seconds": 3600}
    assert http(f"{asked.field('callback')}?{urlencode(verification)}").status == 200

    def push(*titles):
        body = atom(*titles).encode()
        signature = "sha256=" + hmac.digest(asked.field("secret").encode(), body, "sha256").hex()
        return http(asked.field("callback"), body, {"Content-Type": ATOM, "X-Hub-Signature": signature}).status

    assert push("old", "pushed") == 202
    web.serve("/topic", atom("old", "pushed", links=HUB_LINKS))
    upgrade(site)
    assert push("old", "pushed", "new") == 202
    assert site.channel("news").until("new") == ["pushed"]
    # The first poll renews the lease.
    renewal = web.wait("POST", "/hub", 2)[1]
    assert [renewal.field(it) for it in ("callback", "secret")] == [asked.field(it) for it in ("callback", "secret")]


@pytest.mark.parametrize("is_imported", [False, True], ids=["there from the start", "taken in"])
@pytest.mark.parametrize(
    "feed_of, entries, last",
    [
        (atom_of, ATOM_ENTRIES, "<id>tag:end</id><title>end</title>"),
        (rss_of, RSS_ITEMS, "<guid>end</guid><title>end</title>"),
        (json_feed_of, JSON_ITEMS, {"id": "end", "content_text": "end"}),
    ],
    ids=["atom", "rss", "json"],
)
def test_the_entries_that_it_had_seen_stay_seen(released, web, feed_of, entries, last, is_imported):
    url = web.serve("/blog/feed", *feed_of([] if is_imported else entries))
    site = released(websub.adapter(), link("blog", "hub", ["news"], url, poll_every="1s")).wait_up()
    web.serve("/blog/feed", *feed_of(entries), ETag='"1"')
    eventually(lambda: web.requests[-1].headers["If-None-Match"] == '"1"', "0.1 to have read it")
    seen = site.channel("news").received()
    assert len(seen) == len(entries) * is_imported
    retire(site)
    web.requests.clear()
    web.serve("/blog/feed", *feed_of([last, *entries]), ETag='"2"')

    assert site.start().channel("news").until("end") == seen
    web.wait("GET", "/blog/feed", 2)
    assert site.channel("news").received() == [*seen, "end"]


def test_an_entry_that_it_had_seen_stays_seen_though_the_first_poll_lacks_it(released, web):
    url = web.serve("/feed", atom())
    site = released(websub.adapter(), link("blog", "hub", ["news"], url, poll_every="1s")).wait_up()
    web.serve("/feed", atom("a", "b"), ETag='"1"')
    eventually(lambda: web.requests[-1].headers["If-None-Match"] == '"1"', "0.1 to have read it")
    retire(site)
    web.serve("/feed", atom("b", "c"))

    site.start().channel("news").wait_for(3)
    web.serve("/feed", atom("a", "b", "c", "end"))
    assert site.channel("news").until("end") == ["a", "b", "c"]


@pytest.mark.parametrize(
    "media_type, body",
    [
        ("text/html", "<h1>Status</h1><ul><li>All is <a href='/well'>well</a></ul>"),
        ("text/plain; charset=latin1", b"caf\xe9"),
    ],
    ids=["page", "text"],
)
def test_a_topic_that_is_no_feed_stays_seen(released, web, media_type, body):
    def serve(body, **headers):
        return web.serve("/status", body, media_type, Link="</hub>; rel=hub", **headers)

    web.pages["/hub"] = (202, {}, "")
    site = released(websub.adapter(), link("status", "hub", ["news"], serve("Starting"), poll_every="1s"))
    site.wait_up()
    serve(body, ETag='"1"')
    eventually(lambda: web.requests[-1].headers["If-None-Match"] == '"1"', "0.1 to have read it")
    [seen] = site.channel("news").received()
    retire(site)
    web.requests.clear()

    site.start()
    web.wait("GET", "/status", 2)
    serve("end")
    assert site.channel("news").until("end") == [seen]
