"""Searches of ten million messages beside the same of ten thousand. SEARCH_MESSAGES sets the larger number."""

import json
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

from harness import eventually
from harness.gateway import TOKEN, Gateway

from .measuring import compare

LARGE, SMALL = int(os.environ.get("SEARCH_MESSAGES", 10_000_000)), 10_000
CHANNELS = [f"team{number // 10}/room{number % 10}" for number in range(1000)]
# They share no subtree, so that no one term of the index stands for them.
OPEN_TO_ALICE = CHANNELS[::100]
ALICE = "alice-0123456789abcdef"
RULES = f'[principal.alice]\ntoken = "{ALICE}"\n[channel."/"]\npublish = ["frank"]\nsubscribe = ["frank"]\n'
RULES += "".join(f'[channel."{it}"]\nsubscribe = ["frank", "alice"]\n' for it in OPEN_TO_ALICE)
RARE = 5
# The title, the word, and how many hits a page has.
SEARCHES = [("A rare word", "xylophone", RARE), ("A common word", "toner", 20), ("An absent word", "zeppelin", 0)]


def batch(size: int, seed: int) -> bytes:
    chance = random.Random(seed)
    texts = (f"Out of toner in w{chance.randrange(50_000)} says w{chance.randrange(500)}" for _ in range(size))
    return json.dumps([{"text": text} for text in texts]).encode()


def fill(site: Gateway, count: int) -> None:
    """The newest ten thousand are alike in both sites. The rare word is spread over the whole log."""
    large, small = [batch(1000, seed) for seed in range(97)], batch(10, 0)
    bodies = [large[number % len(large)] for number in range((count - SMALL) // 1000)]
    posts = [(CHANNELS[number % len(CHANNELS)], body) for number, body in enumerate(bodies)]
    posts += [(channel, small) for channel in CHANNELS]

    def post(channel_and_body) -> None:
        assert site.call(*channel_and_body, headers={"Content-Type": "application/json"}).status == 201

    with ThreadPoolExecutor(3) as posting:
        for part in range(RARE):
            site.publish(OPEN_TO_ALICE[part], "A xylophone")
            list(posting.map(post, posts[part * len(posts) // RARE : (part + 1) * len(posts) // RARE]))


def searching(site: Gateway, token: str, word: str, hits: int):
    def measure() -> dict:
        connection = HTTPConnection(urlsplit(site.api).netloc)
        began = time.perf_counter()
        for _ in range(50):
            connection.request("GET", f"/api/v1/search?q={word}", headers={"Authorization": f"Bearer {token}"})
            answer = json.load(connection.getresponse())
            assert len(answer["events"]) == hits and "behind" not in answer, answer
        return {"ms": round((time.perf_counter() - began) * 20, 3)}

    return measure


def run(folder: Path, cleanup) -> None:
    sites = {}
    for count in (LARGE, SMALL):
        sites[f"{count:,}"] = site = Gateway(folder / str(count), rules=RULES)
        cleanup.callback(site.kill)
        began = time.monotonic()
        fill(site.start(), count)
        filled = time.monotonic()
        eventually(lambda: "behind" not in site.ask(TOKEN, "GET", "search?q=a").json(), "the index", patience=1800)
        size = sum(file.stat().st_size for file in (site.folder / "data").glob("search.db*"))
        print(f"{count:,} messages took {filled - began:.0f} s to post, and {time.monotonic() - filled:.0f} s more")
        print(f"  to index; the index has {size / count:.0f} bytes for each", flush=True)
    for reader, token in [("every channel", TOKEN), ("a hundredth of the channels", ALICE)]:
        for title, word, hits in SEARCHES:
            contenders = {name: searching(site, token, word, hits) for name, site in sites.items()}
            compare(f"{title}, for a reader of {reader}", ["ms"], contenders)
