"""Files by the API: storing, serving, who may fetch them, and their limits."""

import gzip
import hashlib
import json
import re
import time
import uuid

import pytest

from harness import eventually, websub
from harness.files import (
    FORM_TYPE,
    attach,
    begin_upload,
    fetch,
    form,
    noise,
    part_head,
    status_on,
    stored_bytes,
    upload,
    urls_of,
)
from harness.gateway import OPEN_RULES, TOKEN, http, link
from harness.machine import small_disk

SCAN = noise(1_500_000)
PDF = ("scan.pdf", "application/pdf", SCAN)


@pytest.fixture(params=["sqlite", "nats"])
def stored(request, gateway, nats):
    """Starts a gateway on each store, whose `blob_bytes` tells what its files take."""
    nodes = nats(size=1) if request.param == "nats" else None

    def start(*tables, store="", **options):
        table = (nodes.table("a") if nodes else "[store]\n") + store
        site = gateway(table, *tables, **options).start()

        def in_stream():
            return nodes.nodes[0].streams()["windrose_files"]["state"]["bytes"]

        site.blob_bytes = in_stream if nodes else lambda: stored_bytes(site)
        return site

    return start


def wait_for_blobs(site, size):
    eventually(lambda: size <= site.blob_bytes() <= size * 1.01, lambda: f"{size} bytes, not {site.blob_bytes()}")


def test_the_same_bytes_are_stored_once_and_go_with_the_last_event_that_has_them(stored):
    site = stored()
    first = attach(site, "help", PDF, ("empty", "text/plain", b""), text="Two files", tags="a, b")
    second = attach(site, "other", ("copy.pdf", "application/pdf", SCAN))
    wait_for_blobs(site, len(SCAN))
    site.stop()
    site.start()

    [event] = site.events("help")
    described = [(it["name"], it["type"], it["size"]) for it in event["attachments"]]
    assert described == [("scan.pdf", "application/pdf", len(SCAN)), ("empty", "text/plain", 0)]
    assert (event["text"], event["tags"]) == ("Two files", ["a", "b"])
    assert site.channel("other").received() == [f"[Attachment: copy.pdf, {len(SCAN)} bytes]"]
    site.publish("help", "Corrected", replaces=first)
    assert [fetch(site, url).body for url in urls_of(site, first)] == [SCAN, b""]

    [copy] = urls_of(site, second)
    assert site.ask(TOKEN, "DELETE", f"messages/{first}").json()["erased"]
    assert fetch(site, event["attachments"][0]["url"]).status == 404
    assert fetch(site, copy).body == SCAN
    assert site.ask(TOKEN, "DELETE", f"messages/{second}").json()["erased"]
    assert (fetch(site, copy).status, site.blob_bytes()) == (404, 0)


def test_files_count_towards_the_size_of_the_store_and_end_with_retention(stored):
    site = stored(store='max_size = "5MB"', rules=OPEN_RULES + '[channel.brief]\nretain = "2s"')
    ids = [attach(site, "help", ("a.bin", "application/zip", noise(1_400_000, seed))) for seed in range(4)]
    eventually(lambda: [event["id"] for event in site.events("help")] == ids[1:], "only the oldest to go")
    wait_for_blobs(site, 3 * 1_400_000)
    assert upload(site, "help", ("a.bin", "application/zip", noise(4_600_000))).status == 413
    for seed in range(10, 20):
        assert upload(site, "help", ("a.bin", "application/zip", noise(3_000_000, seed)), colour="red").status == 400

    [url] = urls_of(site, attach(site, "brief", ("b.bin", "application/zip", noise(100_000))))
    eventually(lambda: fetch(site, url).status == 404, "the file to expire")
    wait_for_blobs(site, 3 * 1_400_000)
    assert [event["id"] for event in site.events("help")] == ids[1:]


def test_what_is_refused_or_breaks_off_leaves_nothing(stored, people):
    rules = OPEN_RULES + '[channel.closed]\npublish = ["frank"]'
    site = stored(store='max_file_size = "2MB"', rules=rules, http={"upload_timeout": "1s", "max_body_bytes": 2000})
    [bob] = people(site, "bob")
    large = ("large.bin", "application/zip", noise(2_000_001))
    refusal = upload(site, "help", PDF, large)
    assert refusal.status == 413 and "2000000 bytes" in refusal.json()["detail"]
    assert upload(site, "help", *[("a", "text/plain", b"a")] * 101).status == 413
    assert upload(site, "help", PDF, colour="red").status == 400
    assert site.call("help", form([PDF])[:-100], headers={"Content-Type": FORM_TYPE}).status == 400
    for endless in (bytes(3_000_000), form([("a", "a/b", bytes(30_000_000))])):
        headers = {"Content-Type": FORM_TYPE, "Content-Encoding": "gzip"}
        assert site.call("help", gzip.compress(endless), headers=headers).status in (400, 413)

    with begin_upload(site, "help", 2_000_001, "image/png", expect=True) as line:
        assert status_on(line) == 413
    with begin_upload(site, "closed", 1_000_000, token=bob.token, expect=True) as line:
        assert status_on(line) == 403
    for is_waiting in (True, False):
        with begin_upload(site, "help", 1_900_000) as line:
            line.sendall(part_head("file", "a.pdf", "application/pdf") + SCAN)
            eventually(site.blob_bytes, "the upload to begin")
            assert not is_waiting or status_on(line) == 408
        wait_for_blobs(site, 0)
    assert site.events("help") == []

    for _ in range(2):
        attach(site, "help", PDF, headers={"Idempotency-Key": "k"})
    assert (
        upload(site, "help", ("scan.pdf", "application/pdf", b"other"), headers={"Idempotency-Key": "k"}).status == 422
    )
    wait_for_blobs(site, len(SCAN))
    assert len(site.events("help")) == 1


def test_a_crash_during_an_upload_leaves_no_orphan(gateway):
    site = gateway().start()
    [url] = urls_of(site, attach(site, "help", ("kept.txt", "text/plain", b"kept")))
    with begin_upload(site, "help", 9_000_000) as line:
        line.sendall(part_head("file", "a", "a/b") + SCAN + b"\r\n" + part_head("file", "b", "a/b") + SCAN[::-1])
        eventually(lambda: stored_bytes(site) > 2_000_000, "both files to arrive")
        site.kill()
    (site.folder / "data/files" / ("0" * 32)).write_bytes(b"a blob that has lost its record")
    site.start()
    eventually(lambda: stored_bytes(site) == len(b"kept"), "the orphans to go")
    assert fetch(site, url).body == b"kept"


def test_a_full_disk_refuses_a_file_and_still_takes_what_fits(gateway, cleanup):
    site = gateway()
    small_disk(site.folder / "data", 20, cleanup)
    site.start()
    with begin_upload(site, "help", 15_000_000, expect=True) as line:
        assert status_on(line) == 503
    unannounced = iter([form([("a", "a/b", noise(15_000_000))])])
    answer = site.call("help", unannounced, headers={"Content-Type": FORM_TYPE})
    assert answer.status == 503 and "disk" in answer.json()["detail"]
    eventually(lambda: stored_bytes(site) == 0, "the upload to go")
    eventually(lambda: upload(site, "help", PDF).status == 201, "a smaller file to be taken")


def test_a_binary_body_is_a_file_and_stays_the_payload_if_it_fits(gateway):
    site = gateway().start()
    small = b"\x89PNG" + noise(5000)
    posts = [(small, "image/png", {}), (SCAN, "application/pdf", {}), (b"a,b", "text/plain", {"filename": "t.csv"})]
    for body, media_type, query in [*posts, (b"<a/>", "application/xml", {})]:
        assert site.call("help", body, headers={"Content-Type": media_type}, **query).status == 201
    *events, xml = site.events("help")
    assert [event["attachments"][0]["name"] for event in events] == ["attachment.png", "attachment.pdf", "t.csv"]
    assert [fetch(site, event["attachments"][0]["url"]).body for event in events] == [body for body, _, _ in posts]
    assert (events[0]["text"], events[0]["payload"]["type"]) == ("(5004 bytes of image/png)", "image/png")
    assert "attachments" not in xml
    site.publish("help", "A caption", replaces=events[0]["id"])
    assert [fetch(site, url).body for url in urls_of(site, events[0]["id"])] == [small]
    with_url = small + events[1]["attachments"][0]["url"].encode()
    assert b"one reader's alone" in site.call("help", with_url, headers={"Content-Type": "image/png"}).body


def test_a_file_is_served_in_ranges_and_never_as_a_page(gateway):
    site = gateway().start()
    name = 'a "b"/..\\c\r\nSet-Cookie: 日本.html'
    files = [PDF, ("p.png", "image/png", b"png"), (name, "text/html", b"<script>"), ("i.svg", "image/svg+xml", b"<")]
    attach(site, "help", *files)
    attachments = site.events("help")[0]["attachments"]
    assert attachments[2]["name"] == name
    scan, picture, page, drawing = [it["url"] for it in attachments]

    head = fetch(site, scan, method="HEAD")
    etag = f'"{hashlib.sha256(SCAN).hexdigest()}"'
    assert (head.body, head.headers["Content-Length"], head.headers["ETag"]) == (b"", str(len(SCAN)), etag)
    part = fetch(site, scan, {"Range": "bytes=131000-400000", "If-Range": etag})
    assert (part.status, part.body) == (206, SCAN[131000:400001])
    assert part.headers["Content-Range"] == f"bytes 131000-400000/{len(SCAN)}"
    assert fetch(site, scan, {"If-None-Match": etag}).status == 304
    assert fetch(site, scan, {"Range": "bytes=9000000-"}).status == 416
    assert fetch(site, scan[:-1]).status == fetch(site, scan.replace("wrurl_", "wrurl_0")).status == 404

    answers = [fetch(site, url).headers for url in (scan, picture, page, drawing)]
    assert [it.get_content_disposition() for it in answers] == ["attachment", "inline", "attachment", "attachment"]
    assert [it["Content-Type"] for it in answers[2:]] == ["application/octet-stream"] * 2
    assert answers[2]["Content-Disposition"].endswith("%22b%22_.._c%20Set-Cookie%3A%20%E6%97%A5%E6%9C%AC.html")
    for headers in answers:
        assert headers["X-Content-Type-Options"] == "nosniff" and "private" in headers["Cache-Control"]
        assert headers["Content-Security-Policy"].startswith("sandbox;") and "Set-Cookie" not in headers


def test_a_second_type_within_a_parameter_is_not_served(gateway):
    site = gateway().start()
    for written, served in [(r'image/png; a="x\"; b=",text/html;"', "image/png"), ("text/csv; charset=utf-8",) * 2]:
        id = site.call("help", b"<h1>", headers={"Content-Type": written}, filename="a").json()["id"]
        assert fetch(site, urls_of(site, id)[0]).headers["Content-Type"] == served


def test_a_url_that_was_got_by_a_pre_signed_one_ends_with_that(gateway):
    site = gateway().start()
    attach(site, "p/q", ("a.txt", "text/plain", b"a"))
    headers = {"Client-ID": str(uuid.uuid4()), "X-Project-Id": "p"}

    def file_url(seconds):
        scope = dict(expires=time.strftime("%FT%T", time.gmtime(time.time() + seconds)))
        answer = http(f"{site.api}/v2/queues/q/share", json.dumps(scope).encode(), headers | {"X-Auth-Token": TOKEN})
        signed = answer.json()
        proof = {f"URL-{name}": signed[name] for name in ("signature", "expires")}
        proof |= {f"URL-{name}": ",".join(signed[name]) for name in ("methods", "paths")}
        listing = http(f"{site.api}/v2/queues/q/messages?echo=true", None, headers | proof)
        return re.search('/files/[^"]*', listing.body.decode())[0]

    lasting, brief = file_url(3600), file_url(4)
    # A download breaks off if the URL ends during it.
    eventually(lambda: fetch(site, brief, method="HEAD").status == 404, "the URL to end")
    assert fetch(site, lasting).body == b"a"


def test_a_url_ends_with_its_readers_right(gateway, people):
    far = gateway().start()
    onward = link("far", "api", ["staff"], f"{far.api}/api/v1/events/in", token=TOKEN, direction="out")
    rules = OPEN_RULES + '[channel.staff]\nsubscribe = ["frank", "alice", "bob", "carol"]'
    site = gateway(onward, rules=rules, http=websub.reachable() | {"rate_limit": 1000}).start()
    frank, alice, bob, carol = people(site, "frank", "alice", "bob", "carol")
    id = attach(site, "staff", PDF)
    far.channel("in").wait_for(1)
    urls = {
        name: urls_of(site, id, person.token)[0] for name, person in dict(alice=alice, bob=bob, carol=carol).items()
    }
    urls["link"] = far.events("in")[0]["attachments"][0]["url"]

    def working():
        return [name for name, url in urls.items() if fetch(site, url, method="HEAD").status == 200]

    assert working() == ["alice", "bob", "carol", "link"] and len(set(urls.values())) == 4
    frank("token", "revoke", carol.token_id)
    assert working() == ["alice", "bob", "link"]
    site.configure(rules=rules.replace('"bob", ', ""))
    site.reload()
    assert working() == ["alice"]

    personal = attach(site, "message", PDF, token=alice.token, recipient="bob")
    for person in (alice, bob):
        assert fetch(site, urls_of(site, personal, person.token)[0]).body == SCAN
    assert frank.ask("GET", f"messages/{personal}").status == 404

    own = urls["alice"]
    quoting = {"text": f"see {own}!", "payload": {"type": "a/b", "text": own}, "attachments": [{"url": own}]}
    assert site.call("help", quoting, alice.token).status == 201
    [quoted] = site.events("help")
    assert quoted["text"] == f"see {site.api}/files/…/scan.pdf!"
    assert "wrurl_" not in json.dumps([quoted, site.audit(), site.log()])


@pytest.mark.heavy
def test_files_are_in_a_backup_a_restore_and_a_copy(gateway, nats, tmp_path):
    site = gateway().start()
    [url] = urls_of(site, attach(site, "help", PDF))
    deleted = attach(site, "help", ("secret.txt", "text/plain", b"hunter2 " * 1000))
    site.ask(TOKEN, "DELETE", f"messages/{deleted}")
    table = nats(size=1).table("a")

    def run(*arguments):
        result = site.command(*arguments)
        assert result.returncode == 0 and "lost" not in result.stderr, result.stderr

    def serves():
        site.start()
        assert fetch(site, url).body == SCAN
        site.stop()

    (tmp_path / "backups").mkdir()
    first, second, third = [tmp_path / "backups" / name for name in "abc"]
    run("backup", first)
    site.stop()
    assert list(first.parent.iterdir()) == [first] and b"hunter2" not in first.read_bytes()
    run("restore", "--force", first)
    # The files are still inside the restored database.
    run("backup", second)
    run("restore", "--force", second)
    serves()
    assert (site.folder / "data/windrose.db").stat().st_size < len(SCAN) == stored_bytes(site)

    site.configure(table)
    run("store", "copy", "--to", "nats")
    serves()
    run("backup", third)
    run("restore", "--force", third)
    serves()
    run("store", "copy", "--to", "sqlite", "--force")
    site.configure()
    serves()
