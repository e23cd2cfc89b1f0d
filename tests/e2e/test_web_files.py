"""Files in feeds, webhooks, queues, links between gateways, the command line and the console."""

import base64
import json
import re
import subprocess
import uuid
from urllib.request import Request, urlopen

import feedparser
import jwt
import pytest

from harness import eventually, websub
from harness.files import FORM_TYPE, PNG, attach, fetch, form, noise, stored_bytes
from harness.gateway import BINARY, TOKEN, http, link
from harness.upgrade import subscribe_hook
from harness.visitor import Visitor
from harness.websub import atom, post_form

SCAN = noise(200_000)
PDF = ("scan.pdf", "application/pdf", SCAN)
AS_PNG = {"Content-Type": "image/png"}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def described(event):
    return [(it["name"], it.get("size")) for it in event.get("attachments", [])]


def test_a_feeds_enclosures_are_attachments_and_are_never_fetched(with_hub, web):
    def entry(title, count):
        links = (f'<link rel="enclosure" href="/{n}.ogg" type="audio/ogg" length="9"/>' for n in range(count))
        return f"<entry><id>{title}</id><title>{title}</title>{''.join(links)}</entry>"

    site = with_hub(link("cast", "hub", ["news"], web.serve("/feed", atom()), poll_every="1s")).wait_up()
    web.serve("/feed", atom(links=entry("many", 150) + entry("one", 1)))
    site.channel("news").wait_for(2)
    one, many = site.events("news")
    assert one["attachments"] == [{"name": "0.ogg", "type": "audio/ogg", "size": 9, "url": web.url + "/0.ogg"}]
    assert one["text"] == f"one\n{web.url}/0.ogg" and "enclosure" in one["payload"]["text"]
    assert described(many)[98:] == [("98.ogg", 9), ("(51 more left out)", None)]
    assert {request.target for request in web.requests} == {"/feed"}


def test_each_reader_has_a_url_of_their_own_that_no_proxy_keeps(with_hub, web, people):
    site = with_hub()
    frank, alice, bob = people(site, "frank", "alice", "bob")
    topic = site.topics + "p/q"
    for name, person in [("alice", alice), ("bob", bob)]:
        fields = dict(mode="subscribe", topic=topic, callback=f"{web.url}/{name}", verify="sync")
        assert post_form(site.hub, person.token, **fields).status == 204
    id = attach(site, "p/q", PDF)

    def url_in(feed):
        [enclosure] = feedparser.parse(feed).entries[0].enclosures
        assert (enclosure.title, enclosure.type, enclosure.length) == ("scan.pdf", "application/pdf", str(len(SCAN)))
        return enclosure.href

    polled = [url_in(http(topic, headers=bearer(person.token)).body) for person in (alice, bob)]
    pushed = [url_in(web.wait("POST", path)[0].body) for path in ("/alice", "/bob")]
    assert len(set(polled)) == len(set(pushed)) == 2
    assert [http(url).body for url in polled + pushed] == [SCAN] * 4
    frank("token", "revoke", alice.token_id)
    assert [http(url).status for url in polled] == [404, 200]

    zaqar = {"X-Auth-Token": TOKEN, "X-Project-Id": "p", "Client-ID": str(uuid.uuid4())}
    visitor = Visitor(site.api).sign_in(TOKEN)
    for answer in [
        http(topic, headers=bearer(TOKEN)),
        site.call("p/q"),
        site.call("p/q", headers={"Accept": "application/cloudevents+json"}),
        site.ask(TOKEN, "GET", f"messages/{id}"),
        http(site.api + "/v2/queues/q/messages?echo=true", headers=zaqar),
        http(site.api + "/v2/queues/q/claims", b"{}", zaqar | {"Content-Type": "application/json"}),
        visitor.ask("/channels/p/q"),
        visitor.ask(f"/events/{id}"),
    ]:
        assert b"/files/wrurl_" in answer.body and re.search("no-store|private", answer.headers["Cache-Control"])
    for path in ["/api/v1/events/p/q", "/live"]:
        with urlopen(Request(site.api + path, headers=bearer(TOKEN) | {"Accept": "text/event-stream"})) as stream:
            assert "no-store" in stream.headers.get_all("Cache-Control")


def test_webhooks_have_attachments_and_a_cloudevents_bytes_are_one(gateway, hook, people):
    site = gateway(http=websub.reachable()).start()
    [frank] = people(site, "frank")
    plain, cloud, zaqar = receivers = [hook(), hook(), hook()]
    cloud.url += "#cloudevents"
    zaqar.url += "#zaqar"
    for receiver in receivers:
        subscribe_hook(frank, "p/q", receiver)
    attach(site, "p/q", PDF, text="Signed")
    attributes = {"ce-specversion": "1.0", "ce-id": "1", "ce-source": "/camera", "ce-type": "picture"}
    assert site.call("p/q", PNG, headers=attributes | AS_PNG).status == 201
    own = {"type": "application/json", "text": '{"job":1}'}
    site.call("p/q", {"payload": own})
    site.call("p/q", {"payload": own, "attachments": [{"url": "https://b.example/a.txt"}]})

    plain, cloud, zaqar = ([post.json() for post in receiver.wait_for(4)] for receiver in receivers)
    for event in (plain[0], cloud[0]["data"], zaqar[0]["body"]):
        assert described(event) == [("scan.pdf", len(SCAN))] and http(event["attachments"][0]["url"]).body == SCAN
    assert described(plain[1]) == [("attachment.png", len(PNG))] and http(plain[1]["attachments"][0]["url"]).body == PNG
    assert (cloud[1]["type"], base64.b64decode(cloud[1]["data_base64"])) == ("picture", PNG)
    assert zaqar[2]["body"] == {"job": 1} and described(zaqar[3]["body"]) == [("a.txt", None)]

    site.call("copy", json.dumps(cloud[0]).encode(), headers={"Content-Type": "application/cloudevents+json"})
    assert described(site.events("copy")[0]) == [("scan.pdf", len(SCAN))]


@pytest.mark.parametrize("path, keys", [("api/v1/events/team/jobs", {}), ("v2/queues/jobs", {"project": "team"})])
def test_files_come_from_a_gateway_that_has_no_public_url(gateway, path, keys):
    there = gateway().start()
    here = gateway(link("far", "api", ["jobs"], f"{there.api}/{path}", token=TOKEN, **keys)).start().wait_up()
    attach(there, "team/jobs", PDF, text="Signed")
    there.call("team/jobs", PNG, headers=AS_PNG, text="A dot")
    assert here.channel("jobs").wait_for(2) == ["Signed", "A dot"]
    [scan], [dot] = (event["attachments"] for event in here.events("jobs"))
    assert scan["url"].startswith(there.api + "/files/") and http(scan["url"]).body == SCAN
    assert dot["url"].startswith("/files/") and fetch(here, dot["url"]).body == PNG


def test_files_go_to_another_gateway_and_as_lines_to_one_that_refuses_them(gateway, web):
    def release_0_1(request):
        return (400 if {"attachments", "action"} & set(json.loads(request.body)) else 201, {}, "{}")

    web.pages["/api/v1/events/jobs/"] = release_0_1
    there = gateway().start()
    links = [
        link(name, "api", ["jobs"], f"{base}/api/v1/events/jobs", token=TOKEN, direction="out")
        for name, base in [("new", there.api), ("old", web.url)]
    ]
    here = gateway(*links, http=websub.reachable()).start().wait_up()
    id = attach(here, "jobs", PDF, text="signs", action="true")
    here.call("jobs", PNG, headers=AS_PNG)
    there.channel("jobs").wait_for(2)
    [scan], [dot] = (event["attachments"] for event in there.events("jobs"))
    assert scan["url"].startswith(here.api) and http(scan["url"]).body == SCAN
    assert fetch(there, dot["url"]).body == PNG

    first, _, lines, _, payload = (json.loads(it.body) for it in web.wait("POST", "/api/v1/events/jobs/", 5))
    url = re.fullmatch(r"\* frank signs\nscan\.pdf \(200\.0 kB\) (\S+)", lines["text"])[1]
    assert http(url).body == SCAN and payload["text"] == f"({len(PNG)} bytes of image/png)"

    # This is the same post again, after the public URL has changed.
    first["attachments"][0]["url"] = "https://moved.example/files/x/scan.pdf"
    assert there.call("jobs", first, headers={"Idempotency-Key": id}).json()["id"] == there.events("jobs")[0]["id"]


def test_the_command_line_attaches_files_under_their_own_names(gateway, people, tmp_path):
    site = gateway('[store]\nmax_file_size = "1MB"').start()
    [frank] = people(site, "frank")
    names = ['a "b"; c.pdf', "d\\", "e\nf\x1b[2J.txt", "100%22 отчёт 雪.png"]
    for name in names:
        (tmp_path / name).write_bytes(SCAN)
    options = [word for name in names for word in ("--attach", tmp_path / name)]
    frank("publish", "help", "Four", "--tag", "a,b", "--subject", "Scans", "--ttl", "1h", *options)
    assert frank.run("publish", "help", "--attach", "/dev/stdin", input="piped").returncode == 0

    four, piped = site.events("help")
    assert (four["text"], four["subject"], four["tags"]) == ("Four", "Scans", ["a", "b"])
    assert described(four) == [(name, len(SCAN)) for name in names] and described(piped) == [("stdin", 5)]
    types = ["application/pdf", "application/octet-stream", "text/plain", "image/png"]
    assert [it["type"] for it in four["attachments"]] == types
    shown = frank.sees("tail", "help", "--no-follow")
    assert "\n  e f␛[2J.txt (200.0 kB) http" in shown and "[Attachment" not in shown
    assert [http(url).body for url in re.findall(r"http://\S+", shown)] == [SCAN] * 4 + [b"piped"]

    with (tmp_path / "huge").open("wb") as huge:
        huge.truncate(90_000_000)
    for more, words in [
        ([tmp_path / "missing"], "No such file"),
        ([tmp_path], "it is a folder"),
        ([tmp_path / "huge"], "a file may"),
        ([tmp_path / names[0], "--sign", "key"], "a signature cannot cover files"),
    ]:
        assert words in frank.is_refused("publish", "help", "--attach", *more)
    assert len(site.events("help")) == 2


def test_a_signed_event_verifies_with_a_binary_payload_or_a_remote_file(gateway, people, tmp_path):
    public_key = subprocess.check_output([BINARY, "keygen", tmp_path / "key"], text=True)
    site = gateway(f"[principal.ann]\n{public_key}").start()
    [ann] = people(site, "ann")
    for fields in [
        {"payload": {"type": "image/png", "base64": base64.b64encode(PNG).decode()}},
        {"attachments": [{"url": "https://b.example/a.txt", "size": 3}]},
    ]:
        signed = jwt.encode({"channel": "jobs"} | fields, (tmp_path / "key").read_text(), "EdDSA")
        assert site.call("jobs", signed.encode(), ann.token, {"Content-Type": "application/jose"}).status == 201
    assert [described(it) for it in ann.events("jobs")] == [[("attachment.png", len(PNG))], [("a.txt", 3)]]
    assert [described(it) for it in ann.events("jobs", "--verify")] == [[], [("a.txt", 3)]]


def test_the_consoles_form_takes_files_without_script_once_and_by_the_rules(gateway):
    site = gateway().start()
    cookie = Visitor(site.api).sign_in(TOKEN).headers["Cookie"]

    def post(channel, *files, **headers):
        headers = {"Content-Type": FORM_TYPE, "Origin": site.api, "Cookie": cookie} | headers
        return http(f"{site.api}/channels/{channel}", form(files, once="1", text=""), headers).status

    assert [post("help", PDF, Origin="https://b.example"), post("help", PDF, Cookie="")] == [403, 403]
    assert post("help", ("", "application/octet-stream", b"")) == 400 and stored_bytes(site) == 0
    for files in ([PDF], [PDF], [("scan.pdf", "application/pdf", b"other")]):
        post("help", *files)
    assert [described(event) for event in site.events("help")] == [[("scan.pdf", len(SCAN))], [("scan.pdf", 5)]]


@pytest.mark.heavy
def test_the_console_shows_files_live_and_loads_only_its_own_pictures(gateway, people, browse, web, tmp_path):
    site = gateway(http={"public_url": "http://localhost:1"}).start()
    frank = browse(site, *people(site, "frank")).open("/channels/help").sees("Live")
    (tmp_path / "dot.png").write_bytes(PNG)
    frank.fill("Attach", str(tmp_path / "dot.png")).press("Post").sees("dot.png", "#messages")
    attach(site, "help", ("<b>x.svg", "image/svg+xml", b"<svg/>"), text="Drawn")
    remote = [{"url": web.url + "/far.png"}, {"name": "lost.doc", "size": 2000}]
    site.publish("help", web.url + "/far.png", attachments=remote)

    def check():
        shown = ["far.png at 127.0.0.1", "lost.doc 2.0 kB not available here", "<b>x.svg 6 B", f"dot.png {len(PNG)} B"]
        frank.sees("lost.doc")
        assert [it.strip() for it in frank.all(".files li")] == shown and frank.all(".text") == ["Drawn"]
        eventually(
            lambda: frank.run("return [...document.querySelectorAll('main img')].map((it) => it.naturalWidth)") == [1],
            "the picture",
        )
        assert frank.faults() == []

    check()
    frank.view(360, "dark")
    frank.open("/channels/help")
    check()
    far, drawing, dot = frank.run("return [...document.querySelectorAll('.files a')].map((it) => [it.href, it.rel])")
    assert "noreferrer" in far[1] and (http(drawing[0]).body, http(dot[0]).body) == (b"<svg/>", PNG)
    assert (frank.complaints(), web.requests) == ([], [])
