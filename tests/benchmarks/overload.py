"""What a flood takes of the disk, and what those who do not read take of the memory."""

import contextlib
import json
import os
import threading
import time
from pathlib import Path

from harness import crowd, unique
from harness.gateway import TOKEN, Gateway
from harness.visitor import Visitor
from harness.webhook import ALLOW_LOOPBACK

from .measuring import kilobytes, wrk

LARGE = "x" * 1_000_000
CHANNELS = [f"large/{number}" for number in range(300)]


def flood(site: Gateway, cleanup) -> None:
    site.configure('[store]\nmax_size = "10MB"')
    site.start()
    for number in range(100):
        site.publish("help", f"Message {number}")
    sizes, is_over = [], threading.Event()

    def watch():
        while not is_over.wait(0.02):
            sizes.append(
                sum(file.stat().st_size for file in os.scandir(site.folder / "data") if "windrose" in file.name)
            )

    threading.Thread(target=watch, daemon=True).start()
    headers = f"Authorization: Bearer {TOKEN}\nContent-Type: application/json"
    body = json.dumps([{"text": "x" * 100}] * 1000)
    report = wrk(site.api + "/api/v1/events/bulk", "fixed_post", seconds=8, BODY=body, HEADERS=headers)
    is_over.set()
    print(f"A flood of arrays into 10 MB: {max(sizes) / 1e6:.1f} MB on the disk at most")
    print(f"  {report['ok']:.0f} arrays were taken; {len(site.events('help'))} of 100 other messages are left")


def peak(site: Gateway, title: str, act) -> None:
    before = kilobytes(site, "VmRSS")
    Path(f"/proc/{site.process.pid}/clear_refs").write_text("5")
    act()
    time.sleep(2)
    print(f"{title}: {(kilobytes(site, 'VmHWM') - before) / 1000:.0f} MB more at the peak")


def fill(site: Gateway, channels: list) -> list:
    return [site.publish(channel, LARGE)["cursor"] for channel in channels]


def is_served(site: Gateway, cleanup) -> None:
    reader = crowd.open_stream(site, cleanup, "other")
    crowd.read_until(reader, b"\r\n\r\n")
    site.publish("other", LARGE + "the end")
    crowd.read_until(reader, b"the end")


def streams(site: Gateway, cleanup) -> None:
    site.start()

    def on_one_channel():
        for _ in CHANNELS:
            crowd.open_stream(site, cleanup, "large", small_buffer=True)
        fill(site, CHANNELS)

    def each_elsewhere():
        for event in site.events("large", limit=1)[:-8]:
            crowd.open_stream(site, cleanup, "large", event["cursor"], small_buffer=True)

    peak(site, "300 streams that do not read events of 1 MB", on_one_channel)
    peak(site, "The same, each at another event", each_elsewhere)
    is_served(site, cleanup)


def pages(site: Gateway, cleanup) -> None:
    session = "Cookie: " + Visitor(site.start().api).sign_in(TOKEN).headers["Cookie"]
    ids = [site.publish("large", LARGE)["id"] for _ in range(8)]

    def opening():
        for number in range(300):
            crowd.ask_without_reading(f"{site.api}/events/{ids[number % 8]}", cleanup, session, small_buffer=True)
            crowd.ask_without_reading(f"{site.api}/live?as=frank&channel=large&after={0:016x}", cleanup, session)
        fill(site, ["large"] * 20)

    peak(site, "300 pages of the console that do not read", opening)
    is_served(site, cleanup)


def webhooks(site: Gateway, cleanup) -> None:
    site.configure(*crowd.subscribers(200))
    hanging, answering = crowd.Webhooks(cleanup, status=None), crowd.Webhooks(cleanup)
    hanging.subscribe(site.start(), ["large"] * 200)
    answering.subscribe(site, ["large"])

    def posting():
        fill(site, ["large"] * 20)
        answering.wait_for(20)
        # Each has then timed out, and is tried again from the disk.
        time.sleep(35)
        fill(site, ["large"])
        answering.wait_for(21, patience=5)

    peak(site, "200 hanging webhooks, with events of 1 MB", posting)


def run(folder: Path, _) -> None:
    for benchmark in (flood, streams, pages, webhooks):
        with contextlib.ExitStack() as cleanup:
            site = Gateway(folder / unique("site"), http=ALLOW_LOOPBACK)
            cleanup.callback(site.kill)
            benchmark(site, cleanup)
