"""What `tests/bench` runs inside the labs."""

import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from . import service
from .gateway import Gateway

ROUNDS = 5


def compare(title, figure, contenders):
    """They take turns, so that a slow minute falls on all of them. The first is the gateway."""
    rounds = [[measure()[figure] for measure in contenders.values()] for _ in range(ROUNDS)]
    medians = [statistics.median(figures) for figures in zip(*rounds)]
    print(f"{title} ({figure}, median of {ROUNDS})")
    for name, median, figures in zip(contenders, medians, zip(*rounds)):
        print(f"  {name:16}{median:8g}   from {min(figures):g} to {max(figures):g}   ratio {medians[0] / median:.2f}")


def pubsub(folder, cleanup):
    gateway = Gateway(folder, service.adapter(), rules=service.RULES)
    cleanup.callback(gateway.kill)
    gateway.start().wait_up()

    def load(domain, subscribers, publishes, *more):
        command = ["lab/pubsub_bench.py", domain, f"-k{subscribers}", f"-p{publishes}", "--seconds=0", "--json", *more]
        return lambda: json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)

    one = {"windrose": load(service.DOMAIN, 1, 10_000), "ejabberd": load("pubsub.example.org", 1, 3000)}
    compare("1 subscriber", "publishes_per_s", one)
    many = {"windrose": load(service.DOMAIN, 50, 1000), "ejabberd": load("pubsub.example.org", 50, 1000)}
    ceilings = {f"{way} ceiling": load(service.SECOND_DOMAIN, 50, 1000, "--ceiling", way) for way in ("relay", "push")}
    compare("50 subscribers", "notifications_per_s", many | ceilings)


if __name__ == "__main__":
    with contextlib.ExitStack() as stack:
        {"pubsub": pubsub}[sys.argv[1]](Path(stack.enter_context(tempfile.TemporaryDirectory())), stack)
