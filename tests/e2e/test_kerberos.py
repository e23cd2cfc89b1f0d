"""Tickets, against the real KDC and zephyrd."""

import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

from harness import eventually, zephyr
from harness.gateway import BINARY, link

pytestmark = pytest.mark.peers(zephyr=["krb5"])

EXPIRY = "windrose_zephyr_ticket_expiry_timestamp_seconds"


def test_the_bridge_mends_itself_after_its_ticket_has_expired(name, gateway, listen, cleanup):
    zephyr.kadmin('modprinc -maxlife "4 seconds" gateway')
    cleanup.callback(zephyr.kadmin, 'modprinc -maxlife "10 hours" gateway')
    klass = listen(name)
    running = gateway(zephyr.adapter(), link("classes", "campus", [name], "{channel}")).start().wait_up()
    first = running.metric(EXPIRY)
    eventually(lambda: running.metric(EXPIRY) > first, "a renewal")

    zephyr.kadmin("modprinc -allow_tix gateway")
    cleanup.callback(zephyr.kadmin, "modprinc +allow_tix gateway")
    running.wait_down("campus")
    assert running.metric(EXPIRY) <= time.time()
    running.publish(name, "held")
    zephyr.zwrite(name, "i", "under the old key")
    zephyr.kadmin("modprinc +allow_tix gateway")
    running.wait_up()
    zephyr.zwrite(name, "i", "under the new key")

    assert (klass.wait_for(1), klass.relayed()[0]["authentic"]) == (["held"], "yes")
    running.channel(name).wait_for(3)
    assert [event["sender"]["verified"] for event in running.events(name)] == [True] * 3


def test_the_gateway_serves_and_stops_while_the_kdc_hangs(name, gateway, cleanup):
    kdc = int(Path(os.environ["ZEPHYR_LAB"], "kdc.pid").read_text())
    os.kill(kdc, signal.SIGSTOP)
    cleanup.callback(os.kill, kdc, signal.SIGCONT)
    running = gateway(zephyr.adapter(), link("classes", "campus", [name], "{channel}")).start()
    running.publish(name, "taken")
    assert running.metric(EXPIRY) == 0
    running.stop()
    running.start()
    os.kill(kdc, signal.SIGCONT)
    running.wait_metric("windrose_deliveries_total", 1, adapter="campus", outcome="delivered")


def test_a_missing_keytab_stops_the_start_and_a_wrong_one_is_named(gateway):
    missing = gateway(zephyr.adapter().replace("/keytab", "/none"))
    run = subprocess.run([BINARY, "--config", missing.settings], capture_output=True, text=True)
    assert run.returncode == 78 and "adapter.campus.keytab: cannot read" in run.stderr
    gateway(zephyr.adapter().replace("/gateway/", "/bob/")).start().wait_logged("no ticket for gateway@EXAMPLE.ORG")


def test_a_realm_with_kerberos_refuses_a_gateway_without(gateway):
    gateway(zephyr.adapter().replace("keytab =", "#")).start().wait_logged("check `keytab`")


def carries_both_ways(gateway, name, klass, principal, keytab):
    table = re.sub(r'keytab = ".*"', f'keytab = "{keytab}"', zephyr.adapter()).replace("gateway@EXAMPLE.ORG", principal)
    running = gateway(table, link("classes", "campus", [name], "{channel}")).start().wait_up()
    zephyr.zwrite(name, "i", "in")
    running.channel(name).wait_for(1)
    running.publish(name, "out")
    klass.wait_for(1)
    return running.events(name)[0]["sender"]["verified"] and klass.relayed()[0]["authentic"] == "yes"


def test_a_keytab_with_only_sha_2_keys_gets_a_ticket(name, gateway, listen, tmp_path):
    zephyr.kadmin("addprinc -randkey +requires_preauth modern")
    zephyr.kadmin(f"ktadd -k {tmp_path}/keytab -e aes256-cts-hmac-sha384-192:normal modern")
    assert carries_both_ways(gateway, name, listen(name), "modern@EXAMPLE.ORG", tmp_path / "keytab")


def test_a_principal_of_a_trusted_realm_gets_a_ticket(name, gateway, listen, tmp_path, cleanup, monkeypatch):
    profile, config = tmp_path / "kdc.conf", tmp_path / "krb5.conf"
    ours = Path(os.environ["KRB5_KDC_PROFILE"]).read_text().replace(os.environ["ZEPHYR_LAB"], str(tmp_path))
    profile.write_text(ours.replace("EXAMPLE.ORG = {", "OTHER.ORG = {\n  kdc_listen = 8888\n  kdc_tcp_listen = 8888"))
    other = "[realms]\nOTHER.ORG = {\n  kdc = 127.0.0.1:8888\n}\n"
    config.write_text(Path(os.environ["KRB5_CONFIG"]).read_text().replace("[realms]\n", other))
    monkeypatch.setenv("KRB5_CONFIG", str(config))
    there = dict(env=os.environ | {"KRB5_KDC_PROFILE": str(profile)})
    trust = "addprinc -pw shared +no_auth_data_required krbtgt/EXAMPLE.ORG@OTHER.ORG"
    zephyr.kadmin(trust)
    subprocess.run("kdb5_util -r OTHER.ORG create -s -P throw-away".split(), check=True, **there)
    for query in [trust, "addprinc -randkey guest", f"ktadd -k {tmp_path}/keytab guest"]:
        subprocess.run(["kadmin.local", "-r", "OTHER.ORG", "-q", query], check=True, **there)
    kdc = cleanup.enter_context(subprocess.Popen("krb5kdc -n -r OTHER.ORG".split(), **there))
    cleanup.callback(kdc.kill)
    assert carries_both_ways(gateway, name, listen(name), "guest@OTHER.ORG", tmp_path / "keytab")
