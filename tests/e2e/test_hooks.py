"""Tools that post in their own formats: hooks, and ntfy's API."""

import base64
import hmac
import json
import select
import socket
import subprocess
import urllib.parse

import pytest

from harness import eventually, unique, xmpp, zephyr
from harness.alertmanager import Alertmanager
from harness.gateway import BINARY, TOKEN, http, link

SECRET = "hook/secret+0123456789"
BEARER = {"Authorization": f"Bearer {SECRET}"}
RULES = """
    [channel."/"]
    publish = ["authenticated", "link:*"]
    subscribe = ["authenticated"]
    [channel."ops/closed"]
    publish = ["frank"]
"""
REPOSITORY = {"repository": {"full_name": "acme/site"}, "sender": {"login": "alice"}}
PUSH = REPOSITORY | {
    "ref": "refs/heads/main",
    "compare": "https://git.example/c",
    "commits": [{"message": "Fix <b> & {{ co }}\n\nBecause"}, {"message": "Add a test"}],
}
PUSH_TEXT = "[acme/site] alice pushed 2 commits to main\nFix <b> & {{ co }}; Add a test https://git.example/c"
TEMPLATE = """
{% set skip = data.quiet %}{% set channel = data.job %}{% set delivery_id = data.run %}
{% set subject = "Backup" %}{% set tags = ["firing", data.size] %}{% set key = data.job %}{% set thread = "b" %}
{{ data.job }} failed{{ headers.authorization }}{{ headers["x-original-uri"] }}
"""


def hook_table(name, channel="ops", **keys):
    keys = dict(channel=channel, principal="ci", secret=SECRET) | keys
    return f"[hook.{name}]\n" + "".join(f"{key} = {json.dumps(it)}\n" for key, it in keys.items() if it is not None)


def post(site, path, body, headers=None, method=None):
    return http(site.api + path, body if isinstance(body, bytes) else json.dumps(body).encode(), headers, method)


def signed(body, event, secret=SECRET, delivery=None):
    signature = "sha256=" + hmac.new(secret.encode(), body, "sha256").hexdigest()
    return {"X-Hub-Signature-256": signature, "X-GitHub-Event": event, "X-GitHub-Delivery": delivery or unique("d")}


def as_form(body):
    return urllib.parse.urlencode({"payload": json.dumps(body)}).encode()


def basic(password):
    return {"Authorization": "Basic " + base64.b64encode(f"tool:{password}".encode()).decode()}


def refusals(site):
    return {it["name"]: it["last_refusal"]["reason"] for it in site.ask(TOKEN, "GET", "status").json().get("hooks", [])}


def apprise(site, topic, *arguments, query=""):
    """Without `mode=private` it would fall back on ntfy.sh."""
    url = f"ntfy://frank:{TOKEN}@{site.api.removeprefix('http://')}/{topic}?mode=private{query}"
    subprocess.run(["/usr/bin/apprise", *arguments, url], check=True, timeout=60)


@pytest.mark.peers(zephyr=["plain"], xmpp=["prosody"])
def test_alertmanager_and_apprise_reach_a_class_a_room_and_a_mailbox(
    with_mail, postfix, name, listen, log_in, tmp_path, cleanup
):
    klass, room, pager = listen(name), log_in("carol").join(name), postfix.mailbox("oncall")
    room.configure(whois="anyone")
    links = [
        link("classes", "campus", [name], "{channel}", template="{{ tags[0] }}: {{ title }}"),
        link("rooms", "bot", [name], xmpp.ROOM_REMOTE),
        link("pager", "mail", [name], pager.endpoint, subject_template="{{ data.status or 'news' }}"),
    ]
    hook = hook_table("alerts", name, format="alertmanager")
    site = with_mail(zephyr.adapter(), xmpp.adapter("gateway"), hook, *links).wait_up()
    fire = Alertmanager(tmp_path / "alertmanager", cleanup, site.api + "/hooks/alerts", SECRET)
    alert = dict(labels={"alertname": "DiskFull", "severity": "page"}, startsAt="2020-01-01T00:00:00Z")
    for count, state in enumerate([{}, {"endsAt": "2020-01-01T00:05:00Z"}], 1):
        fire(alert | state)
        site.channel(name).wait_for(count)
    apprise(site, name, "-t", "Backup", "-b", "It failed", query="&priority=max&tags=db&click=https://ci.example/1")
    site.publish(name, "end")

    firing, resolved, notified, _ = site.events(name)
    assert (firing["tags"][0], resolved["tags"][0], resolved["thread"]) == ("firing", "resolved", firing["thread"])
    assert (notified["subject"], notified["tags"]) == ("Backup", ["db", "priority=urgent"])
    assert klass.until("end") == [f"{it['tags'][0]}: {it['subject']}" for it in (firing, resolved, notified)]
    pager.wait_for(4)
    assert [mail["Subject"] for mail in pager.messages()] == ["firing", "resolved", "news", "news"]
    for place in (room, pager):
        first, second, third = place.until("end")
        assert "[FIRING:1] DiskFull (severity=page)" in first and "[RESOLVED] DiskFull" in second
        assert third.endswith("It failed\nhttps://ci.example/1")


def test_each_tool_is_proved_in_its_own_way_and_its_repeats_are_dropped(gateway):
    site = gateway(*(hook_table(it, it, format=it) for it in ["github", "gitlab", "grafana", "slack"])).start()

    for body in [json.dumps(PUSH).encode(), as_form(PUSH)]:
        headers = signed(body, "push")
        first, again = (post(site, "/hooks/github", body, headers) for _ in range(2))
        assert (first.status, first.json()) == (201, again.json())
    pushes = site.events("github")
    assert [(it["text"], json.loads(it["payload"]["text"])) for it in pushes] == [(PUSH_TEXT, PUSH)] * 2
    assert pushes[0]["sender"]["principal"] == "ci"

    pipeline = {"object_kind": "pipeline", "project": {"path_with_namespace": "acme/site"}}
    for status in ["failed", "failed", "success"]:
        body = pipeline | {"object_attributes": {"id": 1, "ref": "main", "status": status}}
        assert post(site, "/hooks/gitlab", body, {"X-Gitlab-Token": SECRET, "X-Gitlab-Event-UUID": "a"}).status == 201

    for status in ["firing", "firing", "resolved"]:
        alerts = [{"status": status, "labels": {"severity": severity}} for severity in ["warning", "critical"]]
        body = {"status": status, "groupKey": "g", "alerts": alerts, "title": f"Disk {status}", "message": "97%\n"}
        assert post(site, "/hooks/grafana", body, basic(SECRET), "PUT").status == 201
    for firing, resolved in (site.events("gitlab"), site.events("grafana")):
        assert "firing" in firing["tags"] and "resolved" in resolved["tags"] and firing["thread"] == resolved["thread"]
    assert (firing["subject"], firing["text"]) == ("Disk firing", "97%") and "severity=critical" in firing["tags"]

    message = {"text": "See <https://ci.example/1|the log> &amp; retry"}
    for body in [message, as_form(message)]:
        answer = post(site, f"/hooks/slack/{SECRET}", body)
        assert (answer.status, answer.body) == (200, b"ok")
    assert site.channel("slack").received() == ["See the log (https://ci.example/1) & retry"] * 2


def test_bad_input_is_refused_and_shown_and_the_secret_is_nowhere(gateway):
    tables = hook_table("github", format="github"), hook_table("alerts", format="alertmanager")
    site = gateway(*tables, hook_table("slack", format="slack"), http={"max_body_bytes": 2_000_000}).start()
    in_url = urllib.parse.quote(SECRET, safe="")
    body = json.dumps(PUSH).encode()

    wrong = [signed(body, "push", "another"), signed(body + b" ", "push"), basic("another"), {}]
    assert [post(site, "/hooks/github", body, headers).status for headers in wrong] == [401] * 4
    assert post(site, f"/hooks/github/{in_url}x", body).status == 401
    eventually(lambda: [it["action"] for it in site.audit()] == ["authenticate"] * 5, "the audit entries")
    assert "signature is wrong" in refusals(site)["github"]
    answers = [post(site, f"/hooks/{in_url}", body), post(site, f"/hooks/github/{in_url}", None, method="GET")]
    assert [answer.status for answer in answers] == [404, 405]

    for name, bad, cause in [
        ("github", b"{", "not JSON"),
        ("github", {"text": "hello"}, "no `ref`"),
        ("slack", PUSH, "no words in `text`"),
        ("alerts", {"status": "private words", "alerts": []}, "not a notification of Alertmanager"),
    ]:
        answers.append(answer := post(site, f"/hooks/{name}/{in_url}", bad, {"X-GitHub-Event": "push"}))
        assert answer.status == 400 and cause in answer.json()["detail"] and cause in refusals(site)[name]
    status = site.command("status", WINDROSE_URL=site.api, WINDROSE_TOKEN=TOKEN).stdout
    assert "no `ref`" in status and "private words" in answer.json()["detail"] and "private words" not in status

    ping = REPOSITORY | {"hook": {"config": {"url": f"{site.api}/hooks/github/{in_url}"}}}
    assert post(site, f"/hooks/github/{in_url}", as_form(ping), {"X-GitHub-Event": "ping"}).status == 201
    for size, expected in [(1_500_000, 201), (2_500_000, 413)]:
        large = json.dumps(PUSH | {"padding": "x" * size}).encode()
        assert post(site, f"/hooks/github/{in_url}", large, {"X-GitHub-Event": "push"}).status == expected
    pinged, large, warning = site.events("ops")
    assert pinged["text"] == "[acme/site] ping event, by alice" and "github/(secret)" in pinged["payload"]["text"]
    assert large["text"].startswith(PUSH_TEXT) and "too large to keep" in large["text"] and "payload" not in large
    assert "too large to read" in warning["text"]

    seen = [site.log(), site.audit(), http(site.monitor + "/metrics").body, status, pinged, [it.body for it in answers]]
    assert "0123456789" not in repr(seen)


def test_overload_is_503(gateway):
    site = gateway(hook_table("slack", format="slack"), http={"rate_limit": 1}).start()
    assert {post(site, "/hooks/slack", {"text": "a"}, BEARER).status for _ in range(20)} == {200, 503}
    assert 503 in {post(site, "/ntfy/ops", b"a", basic(TOKEN)).status for _ in range(20)}


def test_a_template_shapes_any_json_under_the_rules_and_a_reload_changes_it(gateway, tmp_path):
    site = gateway(hook_table("backups", template=TEMPLATE), rules=RULES).start()

    def send(headers=BEARER, **body):
        return post(site, "/hooks/backups", body, headers).status

    assert [send(job="db", size=7, run=1), send(job="db", run=1), send(quiet=True)] == [201, 201, 204]
    assert [send(BEARER | {"X-Original-URI": f" /{SECRET}"}, job="/../up"), send(job="closed")] == [201, 403]
    first, second = site.events("/")
    expected = dict(channel="ops/db", subject="Backup", text="db failed", tags=["firing", "7"], key="db", thread="b")
    assert first | expected == first
    assert (second["channel"], second["text"]) == ("ops/../up", "/../up failed/(secret)")

    def preview(name, body, *more):
        command = [BINARY, "preview", "--hook", name, "--config", site.settings, *more]
        return subprocess.run(command, input=json.dumps(body), capture_output=True, text=True)

    previewed = json.loads(preview("backups", dict(job="db", size=7), "--json").stdout)
    assert previewed | expected == previewed and "skips" in preview("backups", {"quiet": 1}).stdout

    site.configure(hook_table("backups", template="one\n{{ dtaa }}"))
    assert "hook.backups.template: line 2 of the template" in site.command("check").stderr
    secret_file = tmp_path / "secret"
    site.configure(hook_table("builds", format="github", secret=None, secret_file=str(secret_file)))
    assert preview("builds", PUSH, "-H", "X-GitHub-Event: push").stdout.endswith(PUSH_TEXT + "\n")
    assert "X-GitHub-Event" in preview("builds", PUSH).stderr
    secret_file.write_text("short\n")
    assert "16 characters" in repr(site.reload()) and send(job="db") == 201
    for secret, expected in [(SECRET, 201), ("another-0123456789", 401)]:
        secret_file.write_text(secret + "\n")
        site.reload()
        assert post(site, "/hooks/builds", PUSH, BEARER | {"X-GitHub-Event": "push"}).status == expected
    assert send(job="db") == 404 and list(refusals(site)) == ["builds"]
    site.ask(TOKEN, "POST", "principals/ci/disable", {})
    assert post(site, f"/hooks/builds/{secret}", PUSH, {"X-GitHub-Event": "push"}).status == 403


def test_an_owners_hook_lasts_as_long_as_their_right(gateway, people):
    owned = '[channel.dev]\nowners = ["alice", "frank"]'
    site = gateway(owned, hook_table("fixed", format="slack")).start()
    frank, alice, bob = people(site, "frank", "alice", "bob")
    assert "owners" in bob.is_refused("hook", "issue", "dev", "--format", "github")
    assert "administrator" in alice.is_refused("hook", "issue", "dev", "--template", "{{ data }}")
    hook, other = (alice("hook", "issue", "dev/ci", "--format", "github", "--label", "site") for _ in range(2))
    templated = frank("hook", "issue", "dev", "--template", "{{ data.a }}!")
    assert hook["secret"].startswith("wr_") and hook["secret_url"] == f"{hook['url']}/{hook['secret']}"
    body = json.dumps(PUSH).encode()

    def push(to=hook, secret=hook["secret"]):
        return post(site, f"/hooks/{to['name']}", body, signed(body, "push", secret)).status

    assert http(templated["secret_url"], b'{"a": "Hi"}').status == 201
    site.stop()
    site.start()
    assert [push(), push(other)] == [201, 401]
    assert [(it["sender"]["principal"], it["text"]) for it in site.events("dev")] == [
        ("frank", "Hi!"),
        ("alice", PUSH_TEXT),
    ]
    assert [len(it("hook", "list")["hooks"]) for it in (frank, alice, bob)] == [4, 3, 0]
    exported = frank.ask("GET", "principals/alice/export").body.decode()
    assert hook["name"] in exported and hook["secret"] not in exported + frank.sees("hook", "list", "--json")

    site.configure('[channel.dev]\nowners = ["frank"]', hook_table("fixed", format="slack"))
    site.reload()
    assert push() == 403 and "does not own" in alice.sees("hook", "list")
    site.configure(owned, hook_table("fixed", format="slack"))
    site.reload()
    for change, expected in [("disable", 403), ("enable", 201)]:
        frank("principal", change, "alice")
        assert push() == expected
    bob.is_refused("hook", "revoke", hook["name"])
    assert "settings" in frank.is_refused("hook", "revoke", "fixed")
    alice("hook", "revoke", hook["name"])
    assert [push(), push(other, other["secret"])] == [404, 201]
    frank("token", "revoke", alice.token_id)
    assert push(other, other["secret"]) == 403
    assert frank.ask("POST", "principals/alice/erase", {}).status == 200
    assert push(other, other["secret"]) == 404


def test_ntfys_requests_become_events_or_are_refused_with_the_cause(gateway, cleanup, tmp_path):
    site, elsewhere = gateway().start(), cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    remote_file = f"http://127.0.0.1:{elsewhere.getsockname()[1]}/a.png"
    token = {"Authorization": f"Bearer {TOKEN}"}

    def event_of(path, body, headers=token, method=None):
        answer = post(site, path, body, headers, method)
        assert answer.status == 200 and len(answer.body) < 4096, answer
        [event] = [it for it in site.events(answer.json()["topic"]) if it["id"] == answer.json()["id"]]
        return event

    def files_of(event):
        return [(it["name"], it["type"], http(site.api + it["url"]).body) for it in event["attachments"]]

    headers = {
        "t": "=?UTF-8?B?R3LDvMOfZQ==?=",
        "X-Tags": "a, b",
        "Priority": "u=1, i",
        "Actions": "view, Log, https://l",
    }
    event = event_of("/ntfy/ops/db?p=4&sid=disk", b" Disk full\n", basic(TOKEN) | headers, "PUT")
    expected = dict(channel="ops/db", subject="Grüße", text="Disk full\nLog: https://l", key="disk")
    assert event | expected == event and event["tags"] == ["a", "b", "priority=high"]
    event = event_of("/ntfy", {"topic": "ops", "message": "x" * 9000, "priority": 1, "attach": remote_file})
    assert (len(event["text"]), event["tags"]) == (9000, ["priority=min"])
    assert event["attachments"][0]["url"] == remote_file
    in_query = base64.urlsafe_b64encode(token["Authorization"].encode()).decode().rstrip("=")
    assert event_of(f"/ntfy/ops?auth={in_query}", b"", {})["text"] == "triggered"

    event = event_of("/ntfy/ops?filename=a.png&message=one%5Cntwo", b"\x89PNG", method="PUT")
    assert (event["text"], files_of(event)) == ("one\ntwo", [("a.png", "image/png", b"\x89PNG")])
    for body in [b"\xff\x00", b"x" * 2_000_000]:
        assert files_of(event_of("/ntfy/ops", body))[0][2] == body
    (tmp_path / "report.txt").write_text("All well")
    apprise(site, "reports", "-b", "Nightly", "--attach", tmp_path / "report.txt")
    [event] = site.events("reports")
    assert (event["text"], files_of(event)[0][::2]) == ("Nightly", ("report.txt", b"All well"))

    unfit = dict(delay="1h", email="a@example.org", call="yes", template="yes", cache="no", priority="9")
    for key, value in (unfit | dict(actions="http, Close, https://l", attach="ftp://l")).items():
        for path, body in [
            (f"/ntfy/no?{urllib.parse.urlencode({key: value})}", b"a"),
            ("/", {"topic": "no", key: value}),
        ]:
            answer = post(site, path, body, token)
            assert answer.status == answer.json()["http"] == 400 and f"`{key}`" in answer.json()["error"]
    assert [post(site, "/ntfy/no", b"a", headers).status for headers in ({}, basic("wrong"))] == [401, 401]
    assert post(site, "/no", b"a", token).status == 404
    assert site.events("no") == [] and select.select([elsewhere], [], [], 0)[0] == []


def test_what_only_looks_like_something_else_is_not_taken_for_it(gateway):
    tables = [hook_table(name, format=name) for name in ("gitlab", "grafana", "slack")]
    site = gateway(*tables, hook_table("barred", "ops/closed", format="slack"), rules=RULES).start()
    run = dict(id=2, ref="main", status="success", source="merge_request_event")
    fork = dict(object_kind="pipeline", object_attributes=run, merge_request={"iid": 3}, project={})
    alerts = dict(groupKey="g", status="firing", alerts=[dict(status="firing", labels={"alertname": "Disk"})])
    posts = [("gitlab", fork), ("grafana", alerts | {"orgId": 1}), ("grafana", alerts | {"orgId": 2})]
    posts += [("slack/", rb'{"text": "cut \ud83d \ud83d\ude00 \\ud83d"}')]
    assert [post(site, f"/hooks/{name}", body, BEARER).status for name, body in posts] == [201, 201, 201, 200]
    assert post(site, "/ntfy/ops/disk/clear", b"", {"Authorization": f"Bearer {TOKEN}"}, "PUT").status == 400
    pipeline, _, _, cut = site.events("ops")
    assert "branch=!3" in pipeline["tags"] and cut["text"] == "cut \ufffd 😀 \\ud83d"
    doctor = site.command("doctor", WINDROSE_URL=site.api).stdout
    assert doctor.count("may not publish") == 1 and "hook barred" in doctor
