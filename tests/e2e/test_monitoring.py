"""The metrics, the alerts and the dashboard, with a real Prometheus."""

import json
import re
import subprocess
from urllib.parse import urlencode

import pytest

from harness import eventually, xmpp, zephyr
from harness.gateway import ROOT, http, link
from harness.machine import certify, free_port

CONFIG = ROOT / "config"
RULES, DASHBOARD = (CONFIG / "windrose.rules.yml").read_text(), (CONFIG / "grafana-dashboard.json").read_text()
MANUAL = (ROOT / "docs/monitoring.md").read_text()


def promtool(*arguments, **options):
    result = subprocess.run(["promtool", *arguments], cwd=CONFIG, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr


def test_each_alert_passes_its_case_and_has_its_paragraph():
    promtool("check", "config", "prometheus.yml")
    promtool("test", "rules", "windrose.rules.test.yml")
    alerts, cases = re.findall(r"alert: (\w+)", RULES), (CONFIG / "windrose.rules.test.yml").read_text()
    assert alerts == re.findall(r"- alertname: (\w+)", cases) == re.findall(r"^\*\*(Windrose\w+)", MANUAL, re.MULTILINE)


@pytest.mark.peers(zephyr=["krb5"])
def test_every_metric_is_sound_and_described_and_all_that_are_named_exist(name, gateway, tmp_path):
    site = gateway(zephyr.adapter(), link("classes", "campus", [name], "{channel}"), http=certify(tmp_path, 30))
    scraped = http(site.start().wait_up().monitor + "/metrics").body.decode()
    promtool("check", "metrics", input=scraped)
    kinds = set(re.findall(r"# TYPE (\w+)", scraped))
    assert kinds == set(re.findall(r"# HELP (\w+) .", scraped)) and {it for it in kinds if it not in MANUAL} == set()
    named = set(re.findall(r"\b(?:windrose|process)_\w+", RULES + DASHBOARD))
    assert named - set(re.findall(r"^\w+", scraped, re.MULTILINE)) == set()


@pytest.mark.peers(xmpp=["prosody"])
def test_prometheus_scrapes_it_and_alerts_when_the_xmpp_server_stops(gateway, tmp_path, cleanup):
    site, address = gateway(xmpp.adapter()).start().wait_up(), f"127.0.0.1:{free_port()}"
    scraping = (CONFIG / "prometheus.yml").read_text().replace("127.0.0.1:9464", site.monitor.removeprefix("http://"))
    (tmp_path / "prometheus.yml").write_text("global: {evaluation_interval: 1s}\n" + scraping.replace("15s", "1s"))
    (tmp_path / "windrose.rules.yml").write_text(RULES.replace("for: 2m", "for: 1s"))
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=series", f"--web.listen-address={address}"]
    prometheus = cleanup.enter_context(subprocess.Popen(["prometheus", *options], cwd=tmp_path))
    cleanup.callback(prometheus.kill)

    def query(expression):
        try:
            answer = http(f"http://{address}/api/v1/query?{urlencode(dict(query=expression))}")
        except OSError:
            return []
        assert answer.status in (200, 503), answer
        return answer.json()["data"]["result"] if answer.status == 200 else []

    firing = 'ALERTS{alertname="WindroseAdapterDown", alertstate="firing"}'
    eventually(lambda: query('windrose_adapter_up{adapter="bot"} == 1'), "a scrape", 60)
    assert query(firing) == []
    for panel in json.loads(DASHBOARD)["panels"]:
        query(panel["targets"][0]["expr"].replace("$instance", ".*").replace("$__rate_interval", "1m"))
    xmpp.server("stop")
    cleanup.callback(xmpp.server, "start")
    assert [it["metric"]["adapter"] for it in eventually(lambda: query(firing), "the alert", 60)] == ["bot"]
