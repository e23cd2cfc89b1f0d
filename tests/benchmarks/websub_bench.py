#!/usr/bin/python3
"""Times a WebSub hub's fan-out: P pings, each delivered to K callbacks.

    python3 websub_bench.py HUB_URL [-k 100] [-p 50] [--topics 10] [--size 1024] [--secret]

Publisher and subscribers are one asyncio server on 127.0.0.1, which the hub
must accept. Every topic has K callbacks; the pings are shared out among the
topics. A topic is changed and pinged again as soon as the hub has fetched it,
unless --window of its updates are still being delivered. So each update can be
seen by the hub, and whatever does not arrive counts as lost.
--topics 1 --window 1 gives the latency of one update at a time.

Latency runs from just before the ping until the whole delivery has been read.
The result is one JSON line. If bench_cpu nears 1.0, this script is the limit.
Exits 1 on loss, a bad signature or a refused ping. WEBSUB_TOKEN, if set, is
sent as a bearer token. Standard library only; the hub must be on loopback.
"""
import argparse
import asyncio
import hmac
import json
import os
import re
import sys
import time
import uuid
from urllib.parse import parse_qs, urlencode, urlsplit

ap = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
ap.add_argument("hub")
ap.add_argument("-k", "--callbacks", type=int, default=100, help="callbacks of each topic")
ap.add_argument("-p", "--pings", type=int, default=50, help="pings in all")
ap.add_argument("--topics", type=int, default=10)
ap.add_argument("--window", type=int, default=1, help="updates of one topic under way at once")
ap.add_argument("--size", type=int, default=1024, help="bytes in a topic's text/plain body")
ap.add_argument("--secret", action="store_true", help="subscribe with a secret and check signatures")
ap.add_argument("--idle", type=float, default=10, help="give up after this many seconds without progress")
ap.add_argument("--max-seconds", type=float, default=120, help="bound on subscribing, and on the timed part")
A = ap.parse_args()
HUB, RUN, SECRET = urlsplit(A.hub), uuid.uuid4().hex[:8], uuid.uuid4().hex
if HUB.scheme != "http" or HUB.hostname not in ("127.0.0.1", "localhost", "::1"):
    ap.error("the hub must be an http:// URL on loopback")
if min(A.callbacks, A.pings, A.topics, A.window) < 1:
    ap.error("counts must be at least 1")
A.topics = min(A.topics, A.pings)
LENGTH = re.compile(rb"\ncontent-length: *(\d+)")
SIGNATURE = re.compile(rb"\nx-hub-signature: *(sha(?:1|256|384|512))=([0-9a-f]+)")
now = time.perf_counter

current = [-1] * A.topics  # the update that each topic serves now
sent, fetched, complete, heard = {}, {}, {}, {}  # by update
verified = {"subscribe": set(), "unsubscribe": set()}
latencies, tally = [], dict(duplicates=0, bad_signatures=0, refused_pings=0, connections=0)
last_delivery = base = None


def answer(head, body):
    global last_delivery
    method, target, _ = head.split(b" ", 2)
    path, _, query = target.decode().partition("?")
    parts = path.split("/")
    if len(parts) < 4 or parts[1] != RUN:
        return b"404 Not Found", b"", b""
    if parts[2] == "topic":
        n = current[int(parts[3])]
        if n in fetched:
            fetched[n].set()
        link = f'Link: <{A.hub}>; rel="hub", <{base}/topic/{parts[3]}>; rel="self"\r\n'
        return b"200 OK", link.encode(), (b"%d " % n).ljust(A.size, b"x")
    if method == b"GET":
        q = parse_qs(query)
        verified.get(q.get("hub.mode", [""])[0], set()).add(path)
        return b"200 OK", b"", q.get("hub.challenge", [""])[0].encode()
    n = int(body.split(b" ", 1)[0])
    if n in sent:
        m = A.secret and SIGNATURE.search(head.lower())
        if A.secret and not (m and hmac.digest(SECRET.encode(), body, m[1].decode()).hex() == m[2].decode()):
            tally["bad_signatures"] += 1
        if path in heard[n]:
            tally["duplicates"] += 1
        else:
            heard[n].add(path)
            last_delivery = now()
            latencies.append(last_delivery - sent[n])
            if len(heard[n]) == A.callbacks:
                complete[n].set()
    return b"200 OK", b"", b""


def dechunk(data, at):
    """(body, end), or None while the chunked body is not all there."""
    body = b""
    while (line := data.find(b"\r\n", at)) >= 0:
        size = int(data[at:line].split(b";")[0], 16)
        at = line + size + 4
        if len(data) < at:
            break
        if not size:
            return body, at
        body += data[line + 2 : at - 2]


class Receiver(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.data = transport, b""
        tally["connections"] += 1

    def data_received(self, more):
        self.data += more
        while (at := self.data.find(b"\r\n\r\n") + 4) > 3:
            head = self.data[:at]
            lower = head.lower()
            if b"\ntransfer-encoding: chunked" in lower:
                if not (whole := dechunk(self.data, at)):
                    return
                body, end = whole
            else:
                end = at + (int(m[1]) if (m := LENGTH.search(lower)) else 0)
                if len(self.data) < end:
                    return
                body = self.data[at:end]
            self.data = self.data[end:]
            status, headers, out = answer(head, body)
            self.transport.write(
                b"HTTP/1.1 %s\r\nContent-Type: text/plain\r\nContent-Length: %d\r\n%s\r\n%s"
                % (status, len(out), headers, out)
            )
            if b"\nconnection: close" in lower or b" http/1.0\r" in lower:
                return self.transport.close()


async def post(form):
    """The hub's status for this form; 0 if it gave none."""

    async def exchange():
        reader, writer = await asyncio.open_connection(HUB.hostname, HUB.port or 80)
        body, token = urlencode(form), os.environ.get("WEBSUB_TOKEN")
        try:
            writer.write(
                (
                    f"POST {HUB.path or '/'}{'?' * bool(HUB.query)}{HUB.query} HTTP/1.1\r\nHost: {HUB.netloc}\r\n"
                    + (f"Authorization: Bearer {token}\r\n" if token else "")
                    + "Content-Type: application/x-www-form-urlencoded\r\nConnection: close\r\n"
                    + f"Content-Length: {len(body)}\r\n\r\n{body}"
                ).encode()
            )
            return int((await reader.readuntil(b"\r\n\r\n")).split()[1])
        finally:
            writer.close()

    try:
        return await asyncio.wait_for(exchange(), A.idle)
    except (OSError, EOFError, asyncio.TimeoutError):
        return 0


async def patiently(task, progress):
    """Runs task until it ends, time is up, or progress() stands still."""
    task, began = asyncio.ensure_future(task), now()
    seen, moved = progress(), began
    while not task.done() and now() - moved < A.idle and now() - began < A.max_seconds:
        await asyncio.wait([task], timeout=0.1)
        if progress() != seen:
            seen, moved = progress(), now()
    if task.done():
        return task.result()
    task.cancel()


async def request_all(mode):
    pairs = ((t, k) for t in range(A.topics) for k in range(A.callbacks))

    async def worker():
        for t, k in pairs:
            form = {
                "hub.mode": mode,
                "hub.topic": f"{base}/topic/{t}",
                "hub.lease_seconds": 3600,
                "hub.callback": f"{base}/callback/{t}/{k}",
                **({"hub.secret": SECRET} if A.secret else {}),
            }
            if (status := await post(form)) != 202:
                return f"{mode} answered {status or 'nothing'}"

    if refusals := list(filter(None, await asyncio.gather(*(worker() for _ in range(4))))):
        return refusals[0]
    while len(verified[mode]) < A.topics * A.callbacks:
        await asyncio.sleep(0.02)


async def publisher(t):
    mine = range(t, A.pings, A.topics)
    for i, n in enumerate(mine):
        if i >= A.window:  # an update that stays incomplete must not hold up the rest for ever
            heard_before = None
            while not complete[mine[i - A.window]].is_set() and heard_before != len(latencies):
                heard_before = len(latencies)
                await asyncio.wait([asyncio.ensure_future(complete[mine[i - A.window]].wait())], timeout=A.idle / 3)
        current[t], fetched[n], complete[n], heard[n] = n, asyncio.Event(), asyncio.Event(), set()
        sent[n], url = now(), f"{base}/topic/{t}"
        if not 200 <= await post({"hub.mode": "publish", "hub.url": url, "hub.topic": url}) < 300:
            tally["refused_pings"] += 1
            return
        await fetched[n].wait()
    for n in mine:
        await complete[n].wait()


async def publish_all():
    await asyncio.gather(*map(publisher, range(A.topics)))


async def main():
    global base
    server = await asyncio.get_running_loop().create_server(Receiver, "127.0.0.1", 0, backlog=4096)
    base = "http://127.0.0.1:%d/%s" % (server.sockets[0].getsockname()[1], RUN)
    began, wanted = now(), A.topics * A.callbacks
    refusal = await patiently(request_all("subscribe"), lambda: len(verified["subscribe"]))
    if refusal or len(verified["subscribe"]) < wanted:
        return refusal or f"only {len(verified['subscribe'])} of {wanted} subscriptions were verified"
    subscribing = now() - began
    await asyncio.sleep(2)  # the hub has yet to store the last ones

    tally["connections"], began, cpu = 0, now(), time.process_time()
    await patiently(publish_all(), lambda: (len(sent), len(latencies)))
    seconds, cpu = (last_delivery or now()) - began, time.process_time() - cpu
    await asyncio.sleep(0.3)  # for late duplicates
    latencies.sort()

    def ms(q):
        return round(1000 * latencies[min(len(latencies) - 1, int(q * len(latencies)))], 2) if latencies else None

    lost = len(sent) * A.callbacks - len(latencies)
    print(
        json.dumps(
            dict(
                pings=len(sent),
                pings_not_sent=A.pings - len(sent),
                callbacks=A.callbacks,
                topics=A.topics,
                delivered=len(latencies),
                lost=lost,
                deliveries_per_s=round(len(latencies) / seconds),
                p50_ms=ms(0.5),
                p99_ms=ms(0.99),
                seconds=round(seconds, 2),
                **tally,
                subscriptions_per_s=round(wanted / subscribing),
                bench_cpu=round(cpu / seconds, 2),
            )
        ),
        flush=True,
    )
    await patiently(request_all("unsubscribe"), lambda: len(verified["unsubscribe"]))
    return int(bool(lost or len(sent) < A.pings or tally["bad_signatures"] or tally["refused_pings"]))


sys.exit(asyncio.run(main()))
