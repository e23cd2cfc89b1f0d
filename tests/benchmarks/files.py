"""Uploads and downloads of 25 MB: their memory, their rate beside nginx, and what they cost small posts."""

import asyncio
import http.client
import itertools
import multiprocessing
import re
import statistics
import subprocess
import time
import urllib.parse
from pathlib import Path

from harness import eventually
from harness.files import FORM_TYPE, attach, form, noise, urls_of
from harness.gateway import TOKEN, Gateway

from .measuring import compare
from .nginx import start_nginx

SIZE = 25_000_000
FILE = ("scan.pdf", "application/pdf", noise(SIZE))


def run(folder: Path, cleanup) -> None:
    site = Gateway(folder / "site", '[store]\nmax_size = "2GB"')
    cleanup.callback(site.kill)
    [path] = urls_of(site.start(), attach(site, "scans", FILE))
    site.stop()
    measure_memory(site.start(), path)
    (folder / "scan.pdf").write_bytes(FILE[2])
    urls = {"windrose": site.api + path, "nginx": start_nginx(folder, cleanup, f"root {folder};") + "scan.pdf"}
    for connections in (1, 16):
        contenders = {name: lambda url=url: download_rate(url, connections) for name, url in urls.items()}
        compare(f"Downloads, {connections} at a time", ["mb_per_s"], contenders)
    for uploaders in (1, 4):
        contenders = {"beside uploads": lambda: post_latency(site, uploaders), "quiet": lambda: post_latency(site, 0)}
        compare(f"Small posts, {uploaders} uploading", ["p99_ms"], contenders)


def download_rate(url: str, connections: int) -> dict:
    report = subprocess.check_output(["wrk", "-t1", f"-c{connections}", "-d4s", "--timeout=10s", url], text=True)
    assert "Non-2xx" not in report and "errors" not in report, report
    amount, unit = re.search(r"Transfer/sec:\s*([\d.]+)(\w)B", report).groups()
    return {"mb_per_s": round(float(amount) * 1024 ** " KMG".index(unit) / 1e6)}


def upload_pieces(serial: int, body: memoryview) -> list:
    """Each upload has bytes of its own, so that none is spared as a duplicate."""
    return [body[:1000], b"%020d" % serial, body[1020:]]


def measure_memory(site: Gateway, path: str) -> None:
    address, body = urllib.parse.urlsplit(site.api), memoryview(form([FILE]))

    def kilobytes(field: str) -> int:
        return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{site.process.pid}/status").read_text())[1])

    async def request(head: str, pieces: list, status: bytes) -> int:
        reader, writer = await asyncio.open_connection(address.hostname, address.port, limit=1 << 20)
        writer.write(f"{head}\r\nHost: bench\r\nConnection: close\r\n\r\n".encode())
        for piece in pieces:
            for start in range(0, len(piece), 1 << 18):
                writer.write(piece[start : start + (1 << 18)])
                await writer.drain()
        assert (await reader.readuntil(b"\r\n\r\n")).split()[1] == status
        # All are under way at once, and each has filled its buffers.
        await asyncio.sleep(2)
        count = 0
        while piece := await reader.read(1 << 20):
            count += len(piece)
        writer.close()
        return count

    async def all_at_once() -> None:
        post = f"POST /api/v1/events/scans HTTP/1.1\r\nAuthorization: Bearer {TOKEN}\r\n"
        post += f"Content-Type: {FORM_TYPE}\r\nContent-Length: {len(body)}"
        downloads = [request(f"GET {path} HTTP/1.1", [], b"200") for _ in range(200)]
        uploads = [request(post, upload_pieces(serial, body), b"201") for serial in range(20)]
        assert (await asyncio.gather(*downloads, *uploads))[:200] == [SIZE] * 200

    before = kilobytes("VmRSS")
    asyncio.run(all_at_once())
    print(f"20 uploads and 200 downloads at once add {(kilobytes('VmHWM') - before) / 1000:.0f} MB at the peak")


def keep_uploading(address: str, count) -> None:
    connection, body = http.client.HTTPConnection(address), memoryview(form([FILE]))
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": FORM_TYPE, "Content-Length": len(body)}
    for serial in itertools.count(time.time_ns()):
        connection.request("POST", "/api/v1/events/scans", upload_pieces(serial, body), headers)
        answer = connection.getresponse()
        assert answer.read() and answer.status == 201
        count.value += 1


def post_latency(site: Gateway, uploaders: int) -> dict:
    address, count = urllib.parse.urlsplit(site.api).netloc, multiprocessing.Value("i")
    others = [multiprocessing.Process(target=keep_uploading, args=[address, count]) for _ in range(uploaders)]
    for other in others:
        other.start()
    eventually(lambda: count.value >= uploaders, "the uploads to begin")
    connection, times = http.client.HTTPConnection(address), []
    began, earlier = time.perf_counter(), count.value
    while (sent := time.perf_counter()) < began + 4:
        connection.request("POST", "/api/v1/events/help", b"x" * 256, {"Authorization": f"Bearer {TOKEN}"})
        answer = connection.getresponse()
        assert answer.read() and answer.status == 201
        times.append(time.perf_counter() - sent)
        time.sleep(0.002)
    if uploaders:
        print(f"  uploads went at {(count.value - earlier) * SIZE / 4e6:.0f} MB a second")
    for other in others:
        assert other.is_alive()
        other.kill()
        other.join()
    # The next round must not pay for this one's files.
    time.sleep(2)
    return {"p99_ms": round(statistics.quantiles(times, n=100)[98] * 1000, 2)}
