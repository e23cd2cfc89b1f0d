"""Things that should cost nothing for each event: waiting readers, old dead letters and quiet channels."""

import contextlib
import http.client
import json
import time
from pathlib import Path

from harness import crowd, eventually, unique
from harness.gateway import OPEN_RULES, TOKEN, Gateway
from harness.webhook import ALLOW_LOOPBACK

from .measuring import compare, cpu_seconds


class Client:
    """One connection that is kept open."""

    def __init__(self, site: Gateway):
        self.line = http.client.HTTPConnection(site.api.removeprefix("http://"))

    def post(self, path: str, body) -> None:
        headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
        self.line.request("POST", f"/api/v1/{path}", json.dumps(body), headers)
        answer = self.line.getresponse()
        said = answer.read()
        assert answer.status == 201, said


def cpu_us(site: Gateway, count: int, act) -> dict:
    client, before = Client(site), cpu_seconds(site.process.pid)
    for number in range(count):
        act(client, number)
    return {"cpu_us": round((cpu_seconds(site.process.pid) - before) / count * 1e6, 1)}


def start(folder: Path, cleanup, *tables: str, **options) -> Gateway:
    site = Gateway(folder / unique("site"), *tables, **options)
    cleanup.callback(site.kill)
    return site.start()


def long_polls(folder: Path, cleanup) -> None:
    site = start(folder, cleanup)

    def beside(polls: int):
        def measure():
            with contextlib.ExitStack() as waiting:
                for number in range(polls):
                    url = f"{site.api}/api/v1/events/quiet/{number}?after=now&wait=50"
                    crowd.ask_without_reading(url, waiting, f"Authorization: Bearer {TOKEN}")
                time.sleep(0.5)
                return cpu_us(site, 2000, lambda client, _: client.post("events/busy", {"text": "Hello"}))

        return measure

    compare("A post", ["cpu_us"], {"1,000 long polls": beside(1000), "none": beside(0)})


def dead_letters(folder: Path, cleanup) -> None:
    def trimming(letters: int):
        rules = OPEN_RULES + '[channel.brief]\nretain = "1s"'
        site = start(folder, cleanup, *crowd.subscribers(100), rules=rules, http=ALLOW_LOOPBACK)
        if letters:
            crowd.Webhooks(cleanup, status=400).subscribe(site, ["refused"] * 100)
            assert site.call("refused", [{"text": "Hello"}] * (letters // 100)).status == 201
            eventually(lambda: site.metric("windrose_dead_letters") == letters, "the dead letters", 300, pause=1)

        def post(client, _):
            client.post("events/brief", {"text": "Hello"})
            time.sleep(0.05)

        return lambda: cpu_us(site, 60, post)

    compare(
        "A post that is trimmed a second later", ["cpu_us"], {"100,000 dead": trimming(100_000), "none": trimming(0)}
    )


def retains(folder: Path, cleanup) -> None:
    def creating(earlier: int):
        site = start(folder, cleanup, rules=OPEN_RULES + 'create = ["authenticated"]')

        def create(client, _):
            client.post(f"channels/kept/{unique('c')}", {"retain": "1d"})

        cpu_us(site, earlier, create)
        return lambda: cpu_us(site, 190, create)

    compare(
        "Creating a channel with a `retain`",
        ["cpu_us"],
        {"after 99,000": creating(99_000), "after 1,000": creating(1000)},
    )


def run(folder: Path, cleanup) -> None:
    for benchmark in (long_polls, dead_letters, retains):
        with contextlib.ExitStack() as own_cleanup:
            benchmark(folder, own_cleanup)
