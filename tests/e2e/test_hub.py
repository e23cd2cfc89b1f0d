"""Channels as topics, and the hub. The numbers are websub.rocks' hub cases."""

import gzip
import hmac
import sqlite3
import threading

import feedparser
import pytest

from harness import eventually
from harness.gateway import TOKEN, http
from harness.websub import atom, post_form

VAULT = '[channel.vault]\nsecure = true\nowners = ["frank"]'


@pytest.fixture
def site(with_hub):
    return with_hub(VAULT)


def ask(site, topic, callback, mode="subscribe", **more):
    """Waits for the result, as PubSubHubbub 0.3 allows."""
    return post_form(site.hub, mode=mode, topic=topic, callback=callback, verify="sync", **more).status


def texts(requests):
    return [entry.content[0].value for request in requests for entry in feedparser.parse(request.body).entries]


def held(site):
    return site.ask(TOKEN, "GET", "subscriptions").json()["subscriptions"]


def test_a_channel_is_a_valid_feed_whatever_it_holds(site):
    def fetch(**headers):
        return http(site.topics + "help", None, {"Authorization": f"Bearer {TOKEN}"} | headers)

    empty = fetch()
    site.publish("help", "replaced", key="k")
    site.publish("help/a b", "<b>&amp; ]]> \x00\x1b\uffff 🐎", subject='"</title>', tags=['<">'])
    site.publish("help", "newest", key="k")
    site.publish("help", "personal", recipient="frank")
    answer = fetch(**{"If-None-Match": empty.headers["ETag"]})
    feed = feedparser.parse(answer.body)
    assert (feed.bozo, feed.version, feedparser.parse(empty.body).bozo) == (False, "atom10", False)
    assert [entry.content[0].value for entry in feed.entries] == ["newest", "<b>&amp; ]]> ␀␛� 🐎"]
    assert [(link.rel, link.href) for link in feed.feed.links] == [("hub", site.hub), ("self", site.topics + "help")]
    assert answer.headers["Link"] == f'<{site.hub}>; rel="hub", <{site.topics}help>; rel="self"'
    assert fetch(**{"If-None-Match": f'"x", W/{answer.headers["ETag"]}'}).status == 304
    assert http(site.topics + "help").status == 401


def test_100_102_events_are_pushed_in_order_from_the_moment_of_verification(site, web):
    web.pages["/cb"] = lambda request: site.publish("help", "0") and None if request.method == "GET" else None
    topic = site.topics + "%68elp"
    answer = post_form(
        site.hub, mode="subscribe", topic=topic, callback=web.url + "/cb?hub.mode=own", verify_token="t", other="x"
    )
    [verification] = web.wait("GET", "/cb")
    assert answer.status == 202 and verification.target.startswith("/cb?hub.mode=own&hub.mode=subscribe&")
    assert [verification.field(name) for name in ("topic", "lease_seconds", "verify_token")] == [topic, "864000", "t"]
    web.wait("POST", "/cb")
    site.call("help/sub", [{"text": str(number)} for number in range(1, 60)])
    posts = web.wait("POST", "/cb", 60)
    assert texts(posts) == [str(number) for number in range(60)]
    assert (posts[0].target, posts[0].headers["Link"]) == (
        "/cb?hub.mode=own",
        f'<{site.hub}>; rel="hub", <{topic}>; rel="self"',
    )
    assert "X-Hub-Signature" not in posts[0].headers


@pytest.mark.parametrize("method", ["sha1", "sha256", "sha384", "sha512"])
def test_101_103_the_last_verified_secret_signs(with_hub, web, method):
    site = with_hub(signature=method)
    assert [ask(site, site.topics + "help", web.url + "/cb", secret=secret) for secret in ("old", "new")] == [204, 204]
    web.pages["/cb"] = lambda request: (200, {}, "wrong")
    assert ask(site, site.topics + "help", web.url + "/cb", secret="unverified") == 409
    assert ask(site, site.topics + "help", web.url + "/cb", "unsubscribe") == 409
    site.publish("help", "hello")
    [post] = web.wait("POST", "/cb")
    assert post.headers["X-Hub-Signature"] == f"{method}={hmac.digest(b'new', post.body, method).hex()}"
    assert len(held(site)) == 1


def test_104_unsubscribing_410_and_a_short_lease_each_end_it(site, web):
    topic = site.topics + "help"
    for path in ("/~left", "/gone", "/stays"):
        ask(site, topic, web.url + path, lease_seconds=10**30)
    assert (
        ask(site, topic, web.url + "/%7Eleft", "unsubscribe")
        == ask(site, topic, web.url + "/brief", lease_seconds=1)
        == 204
    )
    eventually(lambda: len(held(site)) == 2, "the lease to end")
    web.pages["/gone"] = (410, {}, "")
    site.publish("help", "hello")
    eventually(lambda: len(held(site)) == 1, "410 to end it")
    web.wait("POST", "/stays")
    assert web.got("POST", "/~left") == web.got("POST", "/brief") == []
    assert [[it.field("lease_seconds") for it in web.got("GET", path)] for path in ("/brief", "/stays")] == [
        ["1"],
        ["864000"],
    ]


@pytest.mark.parametrize(
    "media_type, body, field",
    [
        ("text/plain; charset=latin1", b"caf\xe9", "url"),
        ("application/json", b'{ "a":1 }', "url[]"),
        ("image/png", b"\x89PNG\0\r\n\xff", "topic"),
    ],
)
def test_105_106_any_type_goes_byte_for_byte_and_to_nobody_else(site, web, media_type, body, field):
    topic = web.serve("/topic", body, media_type, **{"Set-Cookie": "a=b"})
    assert post_form(site.hub, mode="publish", url=topic).status == 204
    ask(site, site.topics, web.url + "/root")
    ask(site, topic, web.url + "/cb")
    assert post_form(site.hub, None, mode="publish", url=topic).status == 401
    assert post_form(site.hub, mode="publish", **{field: [topic, topic]}).status == 204
    [post] = web.wait("POST", "/cb")
    assert (post.body, post.headers["Content-Type"], post.headers["Set-Cookie"]) == (body, media_type, None)
    site.publish("help", "end")
    assert texts(web.wait("POST", "/root")) == site.channel("/").received() == ["end"]
    assert len(web.got("GET", "/topic")) == 1


def test_a_large_topic_is_delivered_and_a_gzipped_one_is_inflated(site, web):
    large = atom("x" * 4_000_000)
    topic = web.serve("/topic", large)
    ask(site, topic, web.url + "/cb")
    post_form(site.hub, mode="publish", url=topic)
    web.wait("POST", "/cb")
    for count, headers in enumerate([{"Content-Encoding": "gzip"}, {}], 2):
        web.serve("/topic", gzip.compress(atom(str(count)).encode()), **headers)
        post_form(site.hub, mode="publish", url=topic)
        web.wait("POST", "/cb", count)
    assert [post.body.decode() for post in web.got("POST", "/cb")] == [large, atom("2"), atom("3")]


def test_each_subscriber_of_a_redirect_hears_of_its_own_topic_and_a_self_link_selects_nobody(site, web):
    claimed = web.serve("/bar", atom("other"))
    feed = web.serve("/feeds/atom", atom("news", links=f'<link rel="self" href="{claimed}"/>'))
    topics = {"/old": web.redirect("/atom", "/feeds/atom"), "/new": feed, "/claimed": claimed}
    for path, topic in topics.items():
        ask(site, topic, web.url + path)
    post_form(site.hub, mode="publish", url=topics["/old"])
    for path in ("/old", "/new"):
        assert web.wait("POST", path)[0].headers["Link"].endswith(f'<{topics[path]}>; rel="self"')
    post_form(site.hub, mode="publish", url=claimed)
    assert web.wait("POST", "/claimed")[0].body.decode() == atom("other")


def test_only_new_and_changed_entries_are_sent_and_never_an_error_page(with_hub, web):
    site = with_hub(only_new_entries=True)
    ask(site, web.serve("/feed", atom("a", "b")), web.url + "/cb")
    post_form(site.hub, mode="publish", url=web.url + "/feed")
    web.wait("POST", "/cb")
    web.pages["/feed"] = (503, {}, "down")
    post_form(site.hub, mode="publish", url=web.url + "/feed")
    web.wait("GET", "/feed", 2)
    site.kill()
    web.serve("/feed", atom("a", "b!", "c"))
    site.start()
    eventually(lambda: web.got("POST", "/cb")[-1].body.decode() == atom("b!", "c"), "the pinged change")
    assert {post.body.decode() for post in web.got("POST", "/cb")} == {atom("a", "b"), atom("b!", "c")}


def test_a_ping_that_is_acted_on_again_after_a_restart_is_passed_on_once(site, web):
    ask(site, topic := web.serve("/topic", "once"), web.url + "/cb")
    with sqlite3.connect(site.folder / "data/windrose.db", isolation_level=None) as store:
        keep_pings = "BEFORE DELETE ON records WHEN old.key LIKE '%/ping/%' BEGIN SELECT RAISE(IGNORE); END"
        store.execute(f"CREATE TRIGGER as_in_a_crash {keep_pings}")
        post_form(site.hub, mode="publish", url=topic)
        site.wait_metric("windrose_deliveries_total", 1, adapter="hub", outcome="delivered")
        site.stop()
        store.execute("DROP TRIGGER as_in_a_crash")
    site.start().wait_metric("windrose_events_total", 1, adapter="hub", outcome="repeat")
    post_form(site.hub, mode="publish", url=web.serve("/topic", "end"))
    assert [post.body for post in web.wait("POST", "/cb", 2)] == [b"once", b"end"]


@pytest.mark.parametrize("topic, token", [("vault", None), ("help", None), ("http://unlisted.example.org/", TOKEN)])
def test_a_denial_comes_only_after_the_verification(site, web, topic, token):
    topic = topic if "/" in topic else site.topics + topic
    assert post_form(site.hub, token, mode="subscribe", topic=topic, callback=web.url + "/cb").status == 202
    assert [(it.field("mode"), it.field("topic")) for it in web.wait("GET", "/cb", 2)] == [
        ("subscribe", topic),
        ("denied", topic),
    ]


def test_a_secure_topic_waits_for_approval_and_a_revocation_is_told(site, web, people):
    frank, bob = people(site, "frank", "bob")
    ask(site, site.topics + "vault", web.url + "/cb", token=bob.token, secret="hush-hush")
    [application] = held(site)
    site.publish("vault", "too early")
    frank("subscription", "approve", application["id"])
    site.publish("vault", "granted")
    assert texts(web.wait("POST", "/cb")) == ["granted"]
    frank("subscription", "deny", application["id"])
    site.publish("vault", "revoked")
    assert web.wait("GET", "/cb", 2)[1].field("mode") == "denied"
    assert (application["state"], len(web.got("POST", "/cb"))) == ("pending", 1)
    assert "hush-hush" not in site.log_file.read_text()


def test_a_callback_that_hangs_or_fails_delays_no_other_and_misses_nothing_in_a_crash(site, web, cleanup):
    mended = threading.Event()
    cleanup.callback(mended.set)
    for path in ("/hangs", "/down", "/moved", "/well"):
        ask(site, site.topics + "help", web.url + path, secret="s")
    web.pages |= {"/hangs": lambda _: mended.wait() and None, "/down": (503, {}, "")}
    web.redirect("/moved", "/elsewhere", 307)
    site.call("help", [{"text": text} for text in "abc"])
    web.wait("POST", "/down", 2)
    assert texts(web.wait("POST", "/well", 3)) == list("abc")
    site.kill()
    assert web.got("POST", "/elsewhere") == []
    mended.set()
    web.pages.clear()
    web.requests.clear()
    site.start()
    for path in ("/hangs", "/down", "/moved"):
        posts = web.wait("POST", path, 3)
        assert texts(posts) == list("abc") and "X-Hub-Signature" in posts[0].headers


def test_a_bad_request_is_told_why_and_a_third_party_is_not_flooded(site, web):
    good = dict(mode="subscribe", topic=site.topics + "help", callback=web.url + "/cb")
    private = web.url.replace("127.0.0.1", "127.0.0.2")
    for name, value in dict(
        mode="renew", topic="ftp://a", callback=private, secret="x" * 200, lease_seconds=-1
    ).items():
        answer = post_form(site.hub, **good | {name: value})
        assert (answer.status, f"hub.{name}" in answer.body.decode()) == (400, True)
    web.pages["/cb"] = (404, {}, "")
    statuses = [post_form(site.hub, None, **good).status for _ in range(200)]
    assert 100 <= statuses.count(202) < 150 and 429 in statuses
    assert ask(site, good["topic"], web.url + "/wanted") == 204


def test_those_who_may_ping_cannot_publish_there(site):
    for channel in ("websub", "WebSub/notes"):
        answer = site.call(channel, {"text": "Hello"})
        assert (answer.status, "the gateway's own" in answer.json()["detail"]) == (403, True)
    assert site.call("websubs", {"text": "Hello"}).status == 201
