"""What holds for every route."""

import re
import socket
import ssl
import subprocess
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path

import pytest

from harness import eventually
from harness.gateway import TARGET, TOKEN

AUTHORIZED = {"Authorization": f"Bearer {TOKEN}"}


def address(site):
    return "127.0.0.1", int(site.api.rsplit(":")[-1])


def test_tls_is_served(gateway, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1".split()
    subprocess.run([*request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    site = gateway(http={"tls_certificate": str(certificate), "tls_key": str(key)}).start()
    with socket.create_connection(address(site)):
        connection = HTTPSConnection(*address(site), context=ssl.create_default_context(cafile=certificate))
        connection.request("POST", "/api/v1/events/help", "hello", AUTHORIZED)
        assert connection.getresponse().status == 201


@pytest.mark.parametrize("headers", [{"Content-Length": str(64 << 20)}, {}], ids=["announced", "chunked"])
def test_a_64_mb_body_gets_413_and_is_not_held(gateway, headers):
    def peak_kb():
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{site.process.pid}/status").read_text())[1])

    site = gateway().start()
    before, connection = peak_kb(), HTTPConnection(*address(site))
    connection.request("POST", "/api/v1/events/help", (b"x" * 65536 for _ in range(1024)), AUTHORIZED | headers)
    assert connection.getresponse().status == 413
    assert peak_kb() - before < 32_000


def test_a_slow_header_is_cut_off(gateway):
    with socket.create_connection(address(gateway(http={"header_timeout": "1s"}).start()), 20) as slow:
        slow.sendall(b"GET / HTTP/1.1\r\nHost:")
        assert slow.recv(100) == b""


def test_one_connection_too_many_is_closed(gateway):
    site = gateway(http={"max_connections_per_address": 1}).start()
    with socket.create_connection(address(site), 30) as first:
        first.sendall(b"GET /api/v1/jwks HTTP/1.1\r\nHost: a\r\n\r\n")
        assert first.recv(12) == b"HTTP/1.1 200"
        with pytest.raises(OSError):
            site.call("help")

    def is_served():
        try:
            return site.call("help").status == 204
        except OSError:
            return False

    eventually(is_served, "its place to be free")


def test_a_caller_over_the_rate_is_told_to_wait_and_others_are_not(gateway):
    site = gateway(http={"rate_limit": 2}).start()
    refusal = eventually(lambda: (answer := site.call("help")).status == 429 and answer, "a refusal")
    assert (refusal.headers["Retry-After"].isdigit(), site.call("help", token=None).status) == (True, 401)


@pytest.mark.parametrize("proxies, status", [([], 401), (["127.0.0.1/32"], 201)])
def test_a_forwarded_address_counts_only_from_a_listed_proxy(gateway, proxies, status):
    site = gateway(rules='[channel."/"]\npublish = ["net:192.0.2.0/24"]', http={"trusted_proxies": proxies}).start()
    assert site.call("help", b"hi", None, {"X-Forwarded-For": "192.0.2.1"}).status == status
    assert site.call("help", b"hi", None, {"X-Forwarded-For": "192.0.2.1, 198.51.100.1"}).status == 401


def test_a_page_of_another_origin_cannot_write(gateway):
    site = gateway(http={"public_url": "https://gateway.example.org/"}).start()
    pages = [{"Origin": it} for it in ("https://other.example.org", "null", site.api, "https://gateway.example.org")]
    pages.append({"Sec-Fetch-Site": "same-site"})
    assert [site.call("help", b"hi", headers=page).status for page in pages] == [403, 403, 201, 201, 403]


def test_schemathesis_finds_no_answer_that_departs_from_the_document(gateway, tmp_path):
    site = gateway(rules='[channel."/"]\npublish = ["frank"]\nsubscribe = ["frank"]\ncreate = ["frank"]').start()
    site.publish("help", "seed", tags=["a"])
    (tmp_path / "schemathesis.toml").write_text("[parameters]\nwait = 0\n")
    checks = "not_a_server_error," + ",".join(
        f"{part}_conformance" for part in ("status_code", "content_type", "response_headers", "response_schema")
    )
    command = [TARGET / "test-tools/bin/schemathesis", "run", site.api + "/api/v1/openapi.json", "--checks", checks]
    command += [
        "--header",
        f"Authorization: Bearer {TOKEN}",
        "--max-examples=20",
        "--seed=1",
        "--phases=coverage,fuzzing",
    ]
    result = subprocess.run([*command, "--suppress-health-check=all"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-8000:]
