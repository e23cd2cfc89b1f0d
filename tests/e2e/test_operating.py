"""`init`, `doctor`, `probe` and `backlog`, and the descriptions of the program itself."""

import json
import os
import re
import subprocess
import tomllib

import jsonschema
import pytest

from harness import eventually, service, websub, xmpp, zephyr
from harness.gateway import BINARY, ROOT, TOKEN, link
from harness.machine import certify
from harness.webhook import ALLOW_LOOPBACK

MANUAL = {page.name: page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
EXAMPLES = {file.name: file.read_text() for file in [*ROOT.glob("config/*.toml"), *ROOT.glob("packaging/*/*.toml")]}
EXAMPLES |= {
    f"{page}-{number}": block
    for page, text in MANUAL.items()
    for number, block in enumerate(re.findall(r"```toml\n(.*?)```", text, re.DOTALL))
}


def windrose(*arguments, **options):
    return subprocess.run([BINARY, *arguments], capture_output=True, text=True, **options)


@pytest.fixture(scope="module")
def schema():
    return json.loads(windrose("schema").stdout)


@pytest.mark.parametrize("example", EXAMPLES)
def test_each_example_passes_check_and_the_schema(example, schema, tmp_path):
    (tmp_path / "conf.d").mkdir()
    (tmp_path / "site.toml").write_text(EXAMPLES[example])
    assert windrose("check", "--config", tmp_path / "site.toml").stderr == ""
    jsonschema.validate(tomllib.loads(EXAMPLES[example]), schema)


def test_the_schema_refuses_mistakes_and_the_manual_has_every_key(schema):
    def keys(part):
        inner = [*part.get("properties", {}).values(), *part.get("oneOf", []), part.get("additionalProperties")]
        return set(part.get("properties", {})).union(*(keys(it) for it in inner if isinstance(it, dict)))

    for mistake in ["datadir = 'x'", "http.listen = 80", "adapter.a.type = 'xmpp-client'", "channel.a.publish = 'x'"]:
        assert not jsonschema.Draft7Validator(schema).is_valid(tomllib.loads(mistake)), mistake
    quoted = " ".join(re.findall(r"`(.*?)`", MANUAL["settings.md"]))
    assert len(keys(schema)) > 90 and keys(schema) - set(re.findall(r"\w+", quoted)) == set()


def test_init_writes_each_setup_and_replaces_nothing_unasked(tmp_path):
    setups = re.findall(r"^ +- ([\w-]+):", windrose("init", "--help").stdout, re.MULTILINE)
    assert len(setups) == len(list(ROOT.glob("config/*.toml")))
    for setup in setups:
        assert (
            windrose(
                "init", setup, "--domain", "mit.edu", "--realm", "ATHENA.MIT.EDU", "--force", cwd=tmp_path
            ).returncode
            == 0
        )
        assert windrose("check", "--config", "windrose.toml", cwd=tmp_path).returncode == 0
        # The rules of the lab's own realm follow that line.
        example = (tmp_path / "windrose.toml").read_text().split(">> THIS_FILE")[0]
        assert "example.org" not in example.lower()
    assert "--force" in windrose("init", cwd=tmp_path).stderr


def test_completions_and_man_pages_cover_the_commands(tmp_path):
    script = (
        windrose("completions", "bash").stdout
        + 'COMP_WORDS=(windrose ba); COMP_CWORD=1; _windrose windrose ba windrose; echo "${COMPREPLY[*]}"'
    )
    assert subprocess.check_output(["bash"], input=script, text=True).split() == ["backup", "backlog"]
    assert windrose("man", tmp_path).returncode == 0
    assert "backlog" in (tmp_path / "windrose.1").read_text() and (tmp_path / "windrose-backlog-skip.1").exists()


def findings(site, **variables):
    result = site.command("doctor", "--json", **variables)
    found = json.loads(result.stdout)["findings"]
    failures = {it["subject"]: it["detail"] for it in found if it["grade"] == "failure"}
    assert result.returncode == bool(failures)
    return failures, " ".join(it["subject"] for it in found)


@pytest.mark.peers(zephyr=["krb5"], xmpp=["prosody"])
def test_doctor_tries_every_peer_and_link_and_disturbs_no_running_gateway(name, gateway, postfix, web, log_in):
    links = [
        link("classes", "campus", [name], "{channel}"),
        link("rooms", "bot", [name], xmpp.ROOM_REMOTE),
        link("nodes", "bot", [name], xmpp.NODE_REMOTE),
        link("feed", "hub", [name], web.serve("/feed", websub.atom())),
        link("far", "api", [name], gateway().start().api + "/api/v1/events/x", token=TOKEN),
    ]
    adapters = [zephyr.adapter(), xmpp.adapter(), service.adapter(), websub.adapter(), postfix.adapter()]
    site = gateway(*adapters, *links, http=websub.reachable())
    failures, tried = findings(site)
    assert failures == {} and not (site.folder / "data").exists()
    for subject in [
        "Kerberos",
        "clock",
        "service: server",
        "relay",
        *(f"link {it}" for it in "classes rooms nodes feed far".split()),
    ]:
        assert subject in tried

    room = log_in("carol").join(name)
    earlier = len(site.start().wait_up().log())
    failures, tried = findings(site, WINDROSE_URL=site.api, WINDROSE_TOKEN=TOKEN)
    assert failures == {} and "running link rooms" in tried
    zephyr.zwrite(name, "i", "still bridged")
    assert room.until("still bridged") == [] and [it for it in site.log()[earlier:] if it["level"] != "INFO"] == []


@pytest.mark.peers(zephyr=["krb5"], xmpp=["prosody"])
def test_doctor_gives_each_failure_its_remedy(gateway, web, tmp_path):
    closed = zephyr.adapter("closed").replace("gateway@", "nobody@")
    tables = [
        *[
            zephyr.adapter(user="mallory"),
            closed,
            xmpp.adapter(password="wrong"),
            service.adapter().replace(os.environ["XMPP_SECRET"], "wrong"),
            websub.adapter(),
        ],
        link("staff", "campus", ["staff"], "{channel}"),
        link("feed", "hub", ["news"], web.serve("/feed", websub.atom())),
        '[adapter.mail]\ntype = "email"\ndomain = "l.example"\nrelay = "smtp://127.0.0.1:9"',
        f'lmtp_listen = "{tmp_path}/missing/lmtp"\nsmtp_listen = "{web.url.removeprefix("http://")}"',
        '[principal.zoe]\ntoken_file = "/nonexistent"',
    ]
    site = gateway(*tables, http=certify(tmp_path, 1))
    failures, _ = findings(site)
    remedies = {
        "principal.zoe.token_file": "put it there",
        "adapter.closed: Kerberos": "check the KDC",
        "adapter.campus: link staff": "see the class's sub and iws ACLs",
        "adapter.bot: server": "check `jid` and `password`",
        "adapter.service: server": "check `secret`",
        "adapter.hub: link feed": "`http.allow_outbound`",
        "adapter.mail: relay": "check `relay`",
        "adapter.mail: lmtp_listen": "make its folder",
        "adapter.mail: smtp_listen": "choose another address",
    }
    failures = {subject.split(" (")[0]: detail for subject, detail in failures.items()}
    assert {subject: remedy for subject, remedy in remedies.items() if remedy not in failures.pop(subject, "")} == {}
    assert failures == {} and "renew it" in site.command("doctor").stdout


def test_doctor_warns_of_a_link_that_no_rule_lets_publish(gateway):
    remote = "http://127.0.0.1:9/api/v1/events/x"
    links = [link(name, "api", ["news"], remote + name) for name in ("listed", "forgotten")]
    links.append(link("outward", "api", ["news"], remote, direction="out"))
    site = gateway(*links, rules='[channel."/"]\npublish = ["authenticated", "link:listed"]')
    assert re.findall(r'add "link:(\w+)"', site.command("doctor").stdout) == ["forgotten"]


def test_a_start_that_lacks_a_file_makes_no_store(gateway):
    site = gateway('[principal.zoe]\ntoken_file = "/nonexistent"')
    assert site.command("run").returncode == 78 and not (site.folder / "data").exists()


@pytest.mark.parametrize("written", ["@example.org", "https://example.org", "example.org ", ""])
@pytest.mark.parametrize("key", ["realm", "xmpp_domain", "mail_domain"])
def test_a_domain_that_no_address_can_have_is_refused(gateway, key, written):
    refusal = gateway(identity={key: written}).command("check")
    assert refusal.returncode == 78 and key in refusal.stderr and "what follows the @" in refusal.stderr


@pytest.mark.peers(zephyr=["krb5"])
def test_doctor_finds_a_clock_that_is_wrong(gateway):
    site = gateway(zephyr.adapter())
    shown = subprocess.run(
        ["faketime", "-f", "+200", BINARY, "doctor", "--config", site.settings],
        capture_output=True,
        text=True,
        env=os.environ | {"DONT_FAKE_MONOTONIC": "1"},
    )
    assert re.search(r"failure .*clock .* s; run NTP", shown.stdout), shown


@pytest.mark.peers(zephyr=["krb5"], xmpp=["prosody"])
def test_a_probe_reports_each_link_and_fails_while_one_is_down(name, gateway, log_in, people):
    links = [
        link("classes", "campus", [name], "{channel}"),
        link("rooms", "bot", [name], xmpp.ROOM_REMOTE),
        link("gone", "api", [name], "http://127.0.0.1:9/api/v1/events/x", direction="out", filter=None).replace(
            "filter = null", 'filter.tags = ["all"]'
        ),
    ]
    room, site = log_in("carol").join(name), gateway(zephyr.adapter(), xmpp.adapter(), *links).start().wait_up()
    frank, alice = people(site, "frank", "alice")
    found = {it["link"]: (it["state"], it.get("ms", 0) > 0) for it in frank("probe", name)["links"]}
    assert found == dict(classes=("delivered", True), rooms=("delivered", True), gone=("filtered", False))
    assert "Windrose probe" in room.wait_for(1)[0]
    stuck = frank.run("probe", name, "--tag", "all", "--wait", "1s")
    assert stuck.returncode == 1 and re.search(r"gone .* waiting .*refused", stuck.stdout)
    assert "no such link" in frank.is_refused("probe", "elsewhere") and "admin" in alice.is_refused("probe", name)


def test_a_backlog_is_paused_across_a_restart_then_resumed_or_skipped(gateway, hook, people):
    far, receiver = gateway().start(), hook()
    site = gateway(
        link("far", "api", ["help"], far.api + "/api/v1/events/in", token=TOKEN, direction="out"), http=ALLOW_LOOPBACK
    )
    frank, alice = people(site.start(), "frank", "alice")
    alice.subscribe("help", "--endpoint", receiver.url)
    eventually(lambda: alice("subscription", "list")["subscriptions"][0]["state"] == "active", "consent")
    for destination in ("far", receiver.url):
        frank("backlog", "pause", destination)
    site.publish("help", "held")
    site.kill()
    skipped = site.start().publish("help", "held too")["id"]
    listed = frank("backlog", "list")["destinations"]
    assert [(it["paused"], it["backlog"]) for it in listed] == [(True, 2)] * 2 and "secret" not in repr(listed)
    assert frank("status")["links"][0]["state"] == "paused"

    hooked = next(it["id"] for it in listed if not it["destination"].startswith("far"))
    assert "backlog of 2" in frank.sees("backlog", "skip", hooked)
    for destination in ("far", hooked):
        frank("backlog", "resume", destination)
    site.publish("help", "new")
    assert far.channel("in").wait_for(3) == ["held", "held too", "new"]
    assert [post.json()["text"] for post in receiver.wait_for(1)] == ["new"]
    assert (
        "skipped it" in frank.sees("trace", skipped)
        and site.metric("windrose_deliveries_total", outcome="skipped") == 2
    )
    assert "no such destination" in frank.is_refused("backlog", "pause", "near") and alice.is_refused("backlog", "list")
