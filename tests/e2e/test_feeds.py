"""Links that follow a feed or ping a hub. The numbers are websub.rocks' subscriber cases."""

import gzip
import hmac
import itertools
import json
import subprocess
from urllib.parse import urlencode

import pytest

from harness import eventually
from harness.gateway import BINARY, TOKEN, http, link
from harness.websub import ATOM, atom

LINKS = '<link rel="hub" href="/hub"/><link rel="self" href="/topic"/>'
DECOYS = LINKS.replace('="/', '="/wrong-')
HEADER = {"Link": '</hub>; rel=hub, </topic>; rel="self"'}
RSS = f'<rss version="2.0" xmlns:a="http://www.w3.org/2005/Atom"><channel>{LINKS.replace("<", "<a:")}</channel></rss>'
JSON_FEED = {"version": "https://jsonfeed.org/version/1.1", "title": "t", "items": []}


@pytest.fixture
def follow(with_hub, web):
    web.pages["/hub"] = (202, {}, "")
    return lambda url, **keys: with_hub(link("blog", "hub", ["news"], url, **keys))


def verify(request, **changes):
    fields = dict(mode="subscribe", topic=request.field("topic"), challenge="<c>", lease_seconds=600) | changes
    return http(request.field("callback") + "?" + urlencode({f"hub.{name}": value for name, value in fields.items()}))


def push(request, body, method="sha256", secret=None):
    signed = (
        f"{method}={hmac.digest((secret or request.field('secret')).encode(), body.encode(), method or 'sha1').hex()}"
    )
    return http(
        request.field("callback"),
        body.encode(),
        {"Content-Type": ATOM} | ({"X-Hub-Signature": signed} if method else {}),
    ).status


@pytest.mark.parametrize(
    "body, media_type, headers",
    [
        ("<p>hello", "text/html", HEADER),
        (f"<!doctype html><title>t</title>{LINKS}<body>{DECOYS}", "text/html", {}),
        (atom(links=LINKS), ATOM, {}),
        (RSS, "text/xml", {}),
        (atom(links=DECOYS), ATOM, HEADER),
        (
            json.dumps(JSON_FEED | {"feed_url": "/topic", "hubs": [{"type": "WebSub", "url": "/hub"}]}),
            "application/json",
            {},
        ),
        (f'<link rel="alternate" type="{ATOM}" href="topic">', "text/html", {}),
    ],
    ids=["100-header", "101-html", "102-atom", "103-rss", "104-order", "json", "page"],
)
def test_100_to_104_and_200_the_hub_and_the_self_url_are_discovered(follow, web, body, media_type, headers):
    topic = web.serve("/topic", atom(links=LINKS))
    follow(web.serve("/start", body, media_type, **headers))
    request = web.wait("POST", "/hub")[0]
    assert (request.field("mode"), request.field("topic")) == ("subscribe", topic)
    answer = verify(request)
    assert (answer.status, answer.body, answer.headers["X-Content-Type-Options"]) == (200, b"<c>", "nosniff")


@pytest.mark.parametrize("of_topic, of_hub", [(302, 307), (301, 308)])
def test_201_to_205_redirects_are_followed_and_only_what_was_asked_is_confirmed(follow, web, of_topic, of_hub):
    topic = web.serve("/topic", atom(links='<link rel="hub" href="/old-hub"/>'))
    web.redirect("/old-hub", "/hub", of_hub)
    follow(web.redirect("/start", "/topic", of_topic))
    request = web.wait("POST", "/hub")[0]
    answers = [verify(request, topic=topic + "2"), verify(request, mode="unsubscribe"), verify(request, topic=topic)]
    assert [answer.status for answer in answers] == [404, 404, 200]


def test_300_to_302_only_rightly_signed_news_becomes_events(follow, web):
    site = follow(web.serve("/topic", atom("old", links=LINKS)))
    request = web.wait("POST", "/hub")[0]
    verify(request)
    push(request, atom("forged"), secret="guessed")
    push(request, atom("unsigned"), method="")
    for method in ("sha1", "sha256", "sha384"):
        assert push(request, atom("old", "sha1", method), method) == 202
    site.kill()
    site.start()
    assert push(request, atom("old", "sha1!", "a", "b"), "sha512") == 202
    site.kill()
    events = site.start().events("news")
    assert [event["text"] for event in events] == ["sha1", "sha256", "sha384", "sha1!", "a", "b"]
    assert (events[0]["key"], events[0]["sender"]["address"]) == (events[3]["key"], "link:blog")


def test_a_lease_is_renewed_after_a_fresh_discovery_and_a_denial_is_shown(follow, web, people):
    site = follow(web.serve("/topic", atom(links=LINKS)))
    first = web.wait("POST", "/hub")[0]
    web.serve("/topic", atom(links=LINKS.replace("/hub", "/new-hub")))
    verify(first, lease_seconds=2)
    second = web.wait("POST", "/new-hub")[0]
    assert [push(first, atom("a")), verify(second).status, push(first, atom("b")), push(second, atom("c"))] == [
        202,
        200,
        410,
        202,
    ]
    verify(second, mode="denied", reason="private now")
    assert "private now" in people(site, "frank")[0].sees("status")
    assert site.channel("news").received() == ["a", "c"]


def test_a_silent_hub_is_made_up_for_by_conditional_polls(follow, web):
    site = follow(
        web.serve("/topic", atom("old", links=LINKS), ETag='"1"', **{"Last-Modified": "then"}), poll_every="1s"
    )
    verify(web.wait("POST", "/hub")[0])
    web.pages["/topic"] = (304, {}, "")
    asked = web.wait("GET", "/topic", 2)[1].headers
    assert (asked["If-None-Match"], asked["If-Modified-Since"]) == ('"1"', "then")
    web.serve("/topic", atom("old", "a", "b"))
    assert site.channel("news").wait_for(2) == ["a", "b"]


def test_retry_after_is_obeyed_also_after_a_restart(with_hub, web):
    web.pages["/busy"] = (429, {"Retry-After": "3600"}, "")
    urls = {"busy": web.url + "/busy", "clock": web.serve("/clock", atom())}
    site = with_hub(*(link(name, "hub", ["news"], url, poll_every="1s") for name, url in urls.items()))
    site.wait_logged("429")
    site.kill()
    site.start()
    web.wait("GET", "/clock", 4)
    assert len(web.got("GET", "/busy")) == 1


def test_a_broken_feed_is_a_clear_error_and_loses_no_state(follow, web, people):
    def rss(*texts):
        items = "".join(
            f"<item><description>{text}</description><pubDate>now</pubDate></item>" for text in reversed(texts)
        )
        return f'<?xml version="1.0" encoding="iso-8859-1"?><rss version="2.0"><channel>{items}</channel></rss>'.encode(
            "latin1"
        )

    site = follow(web.serve("/feed", rss("old")), poll_every="1s").wait_up()
    [frank] = people(site, "frank")
    broken = {
        "breaks off": (rss("half")[:-16], ATOM),
        "entities": ('<!DOCTYPE rss [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><rss version="2.0">&b;</rss>', ATOM),
        "too long": (itertools.repeat(b" " * 65536), ATOM),
        "no feed": ("<p>Down for maintenance", "text/html"),
    }
    for cause, served in broken.items():
        web.serve("/feed", *served)
        eventually(lambda: cause in frank.sees("status"), cause)
    web.serve("/feed", rss("old", "café", "end"))
    assert site.wait_up().channel("news").until("end") == ["café"]


def test_two_gateways_that_follow_each_other_do_not_loop(with_hub):
    one, other = with_hub(), with_hub()
    for here, there in ((one, other), (other, one)):
        here.settings.write_text(
            here.settings.read_text()
            + link("far", "hub", ["news"], there.topics + "news", token=TOKEN, poll_every="1s")
        )
        # A restart could end a verification halfway, and the subscriber asks again only much later.
        here.reload()
    for site in (one, other):
        eventually(lambda: site.ask(TOKEN, "GET", "subscriptions").json()["subscriptions"], "its subscriber", 60)
    one.publish("news/sub", "hello")
    other.channel("news/sub").wait_for(1)
    other.publish("news", "end")
    assert one.channel("news").until("end") == other.channel("news").until("end") == ["hello"]


def test_an_outward_link_pings_a_hub_that_the_feed_names(follow, web):
    site = follow(web.url + "/hub", direction="out")
    site.publish("news/sub", "hello")
    [ping] = web.wait("POST", "/hub")
    assert [ping.field(name) for name in ("mode", "url", "topic")] == [
        "publish",
        site.topics + "news",
        site.topics + "news",
    ]
    assert (
        f'<{web.url}/hub>; rel="hub"'
        in http(site.topics + "news", None, {"Authorization": f"Bearer {TOKEN}"}).headers["Link"]
    )


def test_an_opml_export_becomes_links(with_hub, web, tmp_path):
    first, second = web.serve("/1", atom()), web.serve("/2", atom())
    outlines = [
        f'text="Blog &amp; &quot;co&quot;" xmlUrl="{first}?a&amp;b"',
        f'title="blog co" xmlurl="{second}"',
        f'xmlUrl="{second}"',
        'xmlUrl="feed"',
    ]
    export = (
        "\ufeff<opml><body><outline text='Folder'>\r\n"
        + "".join(f"<outline {it}/>\r\n" for it in outlines)
        + "</outline></body></opml>"
    )
    (tmp_path / "export").write_text(export, "utf-16-le")
    result = subprocess.run([BINARY, "import-opml", tmp_path / "export"], capture_output=True, text=True, check=True)
    assert "line 5" in result.stderr and '["feeds/blog-co-2"]' in result.stdout
    with_hub(result.stdout).wait_up()
    assert sorted(request.target for request in web.requests) == ["/1?a&b", "/2"]


def rss(*items):
    return f'<rss version="2.0"><channel>{"".join(f"<item>{item}</item>" for item in reversed(items))}</channel></rss>'


def serve_and_wait(web, body, path="/feed", **headers):
    """Until the gateway has taken it in, which it has when it polls again."""
    web.serve(path, body, **headers)
    web.wait("GET", path, len(web.got("GET", path)) + 2)


def test_a_return_and_a_recurrence_are_news_and_a_tracking_pixel_is_not(follow, web):
    site = follow(web.serve("/feed", rss()), poll_every="1s").wait_up()
    for day, state in enumerate(["UP", "DOWN", "UP", "DOWN"], 1):
        date = f"<pubDate>2026-01-0{day}T03:00:00Z</pubDate>"
        pixel = f"<guid>p</guid><description>Hi&lt;img src='http://t.example/{day}.gif'></description>"
        serve_and_wait(web, rss(f"<guid>s</guid><title>{state}</title>{date}", pixel))
    for day in range(1, 4):
        serve_and_wait(
            web, rss(f"<title>Backup failed</title><link>/b</link><pubDate>2026-02-0{day}T03:00:00Z</pubDate>")
        )
    assert site.channel("news").received() == ["UP", "Hi", "DOWN", "UP", "DOWN", *[f"Backup failed\n{web.url}/b"] * 3]


def test_items_that_share_a_guid_all_show_in_the_channels_feed(follow, web):
    site = follow(web.serve("/feed", rss()), poll_every="1s").wait_up()
    web.serve("/feed", rss(*(f"<guid>same</guid><title>{title}</title>" for title in "abc")))
    site.channel("news").wait_for(3)
    assert http(site.topics + "news", None, {"Authorization": f"Bearer {TOKEN}"}).body.count(b"<entry>") == 3


def test_entries_that_have_left_the_first_page_are_fetched_or_counted_as_a_gap(follow, web):
    titles = [f"n{number}" for number in range(30)]
    site = follow(web.serve("/feed", atom("old")), poll_every="1s").wait_up()
    web.serve("/older", atom("old", *titles[:5]))
    serve_and_wait(web, atom(*titles[5:15], links='<link rel="next" href="/older"/>'))
    assert (site.channel("news").received(), site.metric("windrose_gaps_total", adapter="hub")) == (titles[:15], 0)
    serve_and_wait(web, atom(*titles[20:]))
    assert (len(site.events("news")), site.metric("windrose_gaps_total", adapter="hub")) == (25, 1)


@pytest.mark.parametrize("headers", [{"Content-Encoding": "gzip"}, {}])
def test_a_gzipped_feed_is_read(follow, web, headers):
    site = follow(web.serve("/feed", gzip.compress(atom().encode()), **headers), poll_every="1s").wait_up()
    web.serve("/feed", gzip.compress(atom("new").encode()), **headers)
    assert site.channel("news").wait_for(1) == ["new"]
    web.serve("/feed", gzip.compress(b" " * (9 << 20)), **headers)
    site.wait_logged("too long")


def test_entries_are_held_while_no_rule_lets_the_link_publish(with_hub, web, people):
    rule = '[channel.closed]\npublish = ["frank"]\n'
    site = with_hub(link("blog", "hub", ["closed"], web.serve("/feed", atom()), poll_every="1s"), rule).wait_up()
    web.serve("/feed", atom("a"))
    [frank] = people(site, "frank")
    eventually(lambda: "its entries are held" in frank.sees("status"), "the link to say why")
    serve_and_wait(web, atom("b"))
    site.kill()
    site.settings.write_text(site.settings.read_text().replace(rule, rule.replace("frank", "link:blog")))
    assert site.start().wait_up().channel("closed").wait_for(2) == ["a", "b"]


def test_a_page_gives_an_event_each_time_that_its_text_changes(follow, web):
    page = f"{LINKS}<p>{{}}".replace("/topic", "/feed")
    site = follow(web.serve("/feed", page.format("UP"), "text/html"), poll_every="1s").wait_up()
    for state in ("DOWN", "UP"):
        serve_and_wait(web, page.format(state), media_type="text/html")
    assert site.channel("news").received() == ["DOWN", "UP"]


def test_a_page_that_fails_does_not_stop_its_feed(follow, web):
    web.serve("/topic", atom(links=LINKS))
    site = follow(
        web.serve("/page", f'<base href="/a/b/"><link rel=alternate type="{ATOM}" href="../../topic">', "text/html")
    )
    request = web.wait("POST", "/hub")[0]
    web.pages["/page"] = (500, {}, "")
    verify(request, lease_seconds=2)
    web.serve("/topic", atom("new", links=LINKS))
    web.wait("POST", "/hub", 2)
    assert site.channel("news").wait_for(1) == ["new"]


def test_a_feeds_secret_address_reaches_no_reader_and_no_log(follow, web, people):
    url = web.serve("/SECRET/feed", atom()) + "?key=SECRET"
    site = follow(url, poll_every="1s").wait_up()
    entry = "<entry><id>tag:1</id><title>one</title><link href='#e1'/><content src='post/1'/></entry></feed>"
    web.serve("/SECRET/feed", atom().replace("</feed>", entry))
    site.channel("news").wait_for(1)
    web.pages["/SECRET/feed"] = (500, {}, "")
    site.wait_down("hub")
    [alice] = people(site, "alice")
    [event] = alice.events("news")
    assert event["text"] == f"one\n{web.url}/…#e1\n{web.url}/…/post/1"
    assert "SECRET" not in str([event, alice("trace", event["id"]), site.log()])
