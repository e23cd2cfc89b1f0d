"""Templates on links, and plain webhooks."""

import json
import re
import subprocess
from urllib.parse import parse_qs

import pytest

from harness import eventually, websub, xmpp, zephyr
from harness.files import attach
from harness.gateway import ROOT, TOKEN, link
from harness.mail import DOMAIN, letter, text_of

ANYONE = '[channel."/"]\npublish = ["anyone"]\nsubscribe = ["authenticated"]'
HOSTILE = 'a", "admin": true} <!channel> & \\'


def preview(site, name, given):
    command = [site.binary, "preview", "--link", name, "--config", site.settings]
    return subprocess.run(command, input=given, capture_output=True, text=True)


@pytest.mark.peers(zephyr=["krb5"], xmpp=["prosody"])
def test_each_link_has_its_own_format_and_the_original_goes_round_none(name, with_mail, postfix, log_in, listen):
    klass, room, mailbox = listen(name), log_in("carol").join(name), postfix.mailbox("oncall")
    links = [
        link("classes", "campus", [name], "{channel}", template="@b({{ title | upper }})"),
        link("rooms", "bot", [name], xmpp.ROOM_REMOTE, max_lines=2),
        link("pager", "mail", [name], mailbox.endpoint, template="See {{ url }}", subject_template="{{ channel }}\n!"),
    ]
    site = with_mail(zephyr.adapter(), xmpp.adapter(), *links).wait_up()
    mail = letter("alice@example.org", f"{name}@{DOMAIN}", "\n".join(f"line {it}" for it in range(5000)), "Cron")
    mail.add_alternative("<p>secret html</p>", "html")
    postfix.send(mail)
    [id] = [it["id"] for it in eventually(lambda: site.events(name), "the mail")]
    assert klass.wait_for(1) == ["@@b(CRON)"]
    assert room.wait_for(1) == [f"alice: Cron\n  line 0\n  line 1\n  … 4998 more lines: {site.api}/events/{id}"]
    paged = mailbox.expect(f"{name} !")
    assert text_of(paged) == f"See {site.api}/events/{id}" and not re.search("secret|line 1|Cron", str(paged))


def test_a_plain_webhook_gets_each_format_and_no_text_breaks_out_or_hides_its_mark(gateway, hook):
    hooks = {name: hook() for name in ("slack", "templated", "json", "cloudevents", "body", "form")}
    keys = dict(
        slack=dict(format="slack"),
        templated=dict(format="slack", template="{{ channel }}: {{ text }}"),
        json=dict(format="json", template="{{ data.n + 1 }}"),
        cloudevents=dict(format="cloudevents"),
        body=dict(body_template='{"m": "{{ text }}!", "t": {{ tags }}}', token="sesame"),
        form=dict(body_template="m={{ text }}"),
    )
    tables = [link(name, "api", ["ops"], hooks[name].url, **keys[name]) for name in hooks]
    tables[-1] += 'headers = {Content-Type = "application/x-www-form-urlencoded", X-Key = "k"}'
    site = gateway(*tables, rules=ANYONE).start()
    site.publish("ops/disk", HOSTILE, tags=["a"], payload={"type": "application/json", "text": '{"n": 1}'})
    assert site.call("ops", b"hello", token=None).status == 201
    posts = {name: receiver.wait_for(2) for name, receiver in hooks.items()}

    escaped, stranger = 'a", "admin": true} &lt;!channel&gt; &amp; \\', "anonymous (unverified)"
    assert [it.json() for it in posts["slack"]] == [
        {"text": f"[disk] frank: {escaped}"},
        {"text": f"{stranger}: hello"},
    ]
    assert [it.json()["text"] for it in posts["templated"]] == [f"ops/disk: {escaped}", f"ops: {stranger}: hello"]
    assert [(it.json()["text"], "payload" in it.json()) for it in posts["json"]] == [("2", False), ("hello", False)]
    assert posts["cloudevents"][0].headers["Content-Type"].startswith("application/cloudevents+json")
    assert [it.json() for it in posts["body"]] == [
        {"m": HOSTILE + "!", "t": ["a"]},
        {"m": f"{stranger}: hello!", "t": []},
    ]
    assert parse_qs(posts["form"][0].body.decode()) == {"m": [HOSTILE]}
    assert (posts["body"][0].headers["Authorization"], posts["form"][0].headers["X-Key"]) == ("Bearer sesame", "k")
    status = site.command("status", WINDROSE_URL=site.api, WINDROSE_TOKEN=TOKEN).stdout
    assert "went with its usual text: line 1 of the template" in status, status


def test_a_template_without_the_text_lets_no_file_or_quotation_through(gateway, hook):
    receiver = hook()
    table = link("chat", "api", ["ops"], receiver.url, format="slack", template="News on {{ channel }}")
    site = gateway(table, http=websub.reachable()).start()
    first = attach(site, "ops", ("salaries.txt", "text/plain", b"1"), text="private", subject="private")
    site.publish("ops", "between")
    site.publish("ops", "private", reply_to=first)
    assert [post.json() for post in receiver.wait_for(3)] == [{"text": "News on ops"}] * 3


def test_cutting_a_text_hides_no_mark_and_no_data_and_a_failure_shows_no_payload(gateway, hook):
    signed, with_data = hook(), hook()
    tables = [
        link("signed", "api", ["ops"], signed.url, format="slack", template="{{ text }}\n{{ sender }}", max_lines=1),
        link(
            "data",
            "api",
            ["ops"],
            with_data.url,
            body_template='["{{ data.host | slack }}{{ data.no | slack }}"]',
            max_lines=1,
        ),
    ]
    site = gateway(*tables, rules=ANYONE).start()
    payload = {"type": "application/json", "text": '{"host": "db1", "password": "sesame"}'}
    for token, text in [(TOKEN, "one\ntwo"), (None, "@all")]:
        assert site.call("ops", dict(text=text, payload=payload), token).status == 201
    assert signed.wait_for(2)[1].json()["text"].startswith("anonymous (unverified): @\u200ball\n… 1 more line")
    templated, fallback = with_data.wait_for(2)
    assert templated.json() == ["db1"] and fallback.json()["text"] == "@all" and b"sesame" not in fallback.body


def test_a_discreet_mail_has_no_earlier_subject(with_mail, postfix):
    mailbox = postfix.mailbox("oncall")
    site = with_mail(link("pager", "mail", ["ops"], mailbox.endpoint, template="News"))
    first = site.publish("ops", "private", subject="private")["id"]
    mailbox.wait_for(1)
    site.publish("ops", "private", reply_to=first)
    site.publish("ops", "private", replaces=first)
    mailbox.wait_for(3)
    assert not any("private" in str(mail) for mail in mailbox.messages())


def test_a_webhooks_url_is_shown_nowhere_and_its_file_is_read_again(gateway, hook, people, tmp_path):
    inline, in_file, renewed = hook(), hook(), hook()
    inline.statuses, in_file.statuses = [400], [404] * 1000
    (tmp_path / "url").write_text(f"\ufeff{in_file.url}\r\n")
    by_file = f'[link.filed]\nadapter = "api"\nchannels = ["ops"]\nformat = "json"\nremote_file = "{tmp_path}/url"'
    closed = link("closed", "api", ["ops"], "http://127.0.0.1:1/secret-path?secret-path", format="json")
    site = gateway(link("chat", "api", ["ops"], inline.url, format="slack"), by_file, closed).start()
    [frank] = people(site, "frank")
    id = site.publish("ops", "hello")["id"]
    site.wait_metric("windrose_dead_letters", 1)
    eventually(lambda: "404" in frank.sees("status") and "refused" in frank.sees("status"), "both failures")
    commands = [("status",), ("trace", id), ("dead", "list"), ("backlog", "list"), ("probe", "ops", "--wait", "1s")]
    shown = [frank.run(*command, "--json").stdout for command in commands]
    shown += [frank.sees("explain", "--live", "--as", "frank", "publish", "ops"), site.log_file.read_text()]
    shown += [site.command("doctor", "--all", WINDROSE_URL=site.api, WINDROSE_TOKEN=TOKEN).stdout]
    assert all("127.0.0.1" in it and "secret-path" not in it for it in shown), shown
    assert not any(b"secret-path" in file.read_bytes() for file in (site.folder / "data").glob("windrose.db*"))

    (tmp_path / "url").write_text(renewed.url)
    site.reload()
    assert renewed.wait_for(1)[0].json()["text"] == "hello"


@pytest.mark.parametrize(
    "keys, words",
    [
        (dict(template="a\n{{ text"), "link.a.template: line 2 of the template: syntax error"),
        (dict(subject_template="{{ txet }}"), "link.a.subject_template: line 1 of the template: there is no variable"),
        (dict(template="{{ text | shout }}"), "unknown filter"),
        (dict(body_template="{'a': 1}"), "link.a.body_template: the template does not write JSON"),
        (dict(direction="both"), "link.a.direction: a plain webhook only sends"),
        (dict(rate="10"), "link.a.rate: write a count and a time"),
        (dict(remote_file="url"), "not both"),
        (dict(headers="Authorization: secret-path"), "link.a.headers: write them as a table"),
    ],
)
def test_check_names_a_mistake(gateway, keys, words):
    result = gateway(link("a", "api", ["ops"], "https://chat.example/secret-path", format="slack", **keys)).command(
        "check"
    )
    assert result.returncode == 78 and words in result.stderr and "secret-path" not in result.stderr, result.stderr


def test_each_template_in_the_manual_can_be_previewed(gateway):
    blocks = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/formats.md").read_text(), re.DOTALL)
    mail = blocks[0][blocks[0].index("[adapter.") : blocks[0].index("[link.")]
    examples = "\n".join(block[block.index("[link.") :] for block in blocks)
    site = gateway(mail, examples)
    shown = {name: preview(site, name, "Disk <full>\r\n") for name in re.findall(r"\[link.(.*)\]", examples)}
    assert len(shown) == 9 and {(it.returncode, it.stderr) for it in shown.values()} == {(0, "")}
    assert shown["pager"].stdout == "ops: Disk <full>\n"
    assert json.loads(shown["ntfy"].stdout)["message"] == "Disk <full>"
    assert json.loads(shown["slack-with-links"].stdout)["text"].endswith("|ops> alice: Disk &lt;full&gt;")

    alerts = {"commonLabels": {"alertname": "Disk"}, "alerts": [{"status": "firing", "labels": {"instance": "db1"}}]}
    event = {"text": "x", "payload": {"type": "application/json", "text": json.dumps(alerts)}}
    assert preview(site, "alerts", json.dumps(event)).stdout == "Subject: ALERT: Disk\n\nfiring on db1: \n"
    assert "does not carry" in preview(site, "pager", '{"channel": "other", "text": "x"}').stderr
