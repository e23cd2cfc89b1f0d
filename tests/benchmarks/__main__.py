"""What `tests/bench` runs inside the labs."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from harness import realm, service, unique, websub, zephyr
from harness.cluster import Cluster, Publisher
from harness.gateway import BINARY, TOKEN, Gateway, http

from . import fanout, files, hooks, idle, overload, people, posting, search, templates, whole_site
from .measuring import compare, wrk


def pubsub(folder, cleanup):
    gateway = Gateway(folder, service.adapter(), rules=service.RULES)
    cleanup.callback(gateway.kill)
    gateway.start().wait_up()

    def load(domain, subscribers, publishes, *more):
        command = [
            "benchmarks/pubsub_bench.py",
            domain,
            f"-k{subscribers}",
            f"-p{publishes}",
            "--seconds=0",
            "--json",
            *more,
        ]
        return lambda: json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)

    one = {"windrose": load(service.DOMAIN, 1, 10_000), "ejabberd": load("pubsub.example.org", 1, 3000)}
    compare("1 subscriber", ["publishes_per_s"], one)
    many = {"windrose": load(service.DOMAIN, 50, 1000), "ejabberd": load("pubsub.example.org", 50, 1000)}
    ceilings = {f"{way} ceiling": load(service.SECOND_DOMAIN, 50, 1000, "--ceiling", way) for way in ("relay", "push")}
    compare("50 subscribers", ["notifications_per_s"], many | ceilings)


def notices(folder, _):
    def load(pid):
        report = zephyr.peer("alice", "bench", "-n4000", "-k20", f"--server-pid={pid}")
        assert report["delivered"] == 80_000 and report["sampled_wrong_verdict"] == 0, report
        return report

    def ours():
        gateway = Gateway(folder, zephyr.server_adapter(), rules=realm.imported_rules())
        with realm.served_by(gateway):
            return load(gateway.process.pid)

    def theirs():
        return load(int(Path(os.environ["ZEPHYR_LAB"], "zephyrd.pid").read_text()))

    figures = ["server_cpu_us_per_delivery", "delivered_per_s"]
    compare("4,000 signed notices to 20 ports", figures, {"windrose": ours, "zephyrd": theirs})


def cluster(folder, cleanup):
    nodes = Cluster(folder / "nats", cleanup)
    gateway, direct = Gateway(folder / "gateway", nodes.table("a")), Publisher(nodes)
    cleanup.callback(gateway.kill)
    gateway.start().wait_up()
    loads = [
        ("one channel", partial(wrk, gateway.api), False),
        ("100 channels, with keys", partial(wrk, gateway.api + posting.CHANNELS, "channel_post", KEYED="1"), True),
    ]
    for title, ours, keyed in loads:
        contenders = {"windrose": ours, "jetstream": partial(direct.load, keyed)}
        compare(f"64 at a time, {title}", ["requests_per_s"], contenders, 3)


def posts(folder, cleanup):
    gateway, node = Gateway(folder), Publisher(Cluster(folder / "nats", cleanup, size=1))
    cleanup.callback(gateway.kill)

    def ours():
        report = wrk(gateway.api)
        accepted.append(report["ok"])
        assert report["refused"] == 0, report
        return report

    accepted = []
    gateway.start()
    compare(
        "64 connections",
        ["requests_per_s", "p99_ms"],
        {"windrose": ours, "zaqar": lambda: wrk(os.environ["ZAQAR_URL"])},
    )
    compare("64 at a time", ["requests_per_s"], {"windrose": ours, "one jetstream": node.load}, 3)
    gateway.kill()
    audited = len(gateway.start().audit())
    print(f"{sum(accepted):.0f} posts were acknowledged; after a SIGKILL the audit river has {audited}")
    assert audited >= sum(accepted)


def posts_beside_baseline(folder, cleanup):
    """Each round starts on an empty store, so that both do the same work."""

    def posting(binary):
        def measure():
            gateway = Gateway(folder / unique("site"), binary=binary)
            cleanup.callback(gateway.kill)
            report = wrk(gateway.start().api)
            gateway.kill()
            assert report["refused"] == 0, report
            return report

        return measure

    contenders = {"windrose": posting(BINARY), "baseline": posting(os.environ["BASELINE_BINARY"])}
    compare("Plain posts, 64 connections", ["requests_per_s"], contenders, 9)


def deliveries(folder, cleanup):
    gateway = Gateway(folder, websub.adapter(), http=websub.reachable())
    cleanup.callback(gateway.kill)

    def load(hub, pings):
        command, variables = ["benchmarks/websub_bench.py", hub, "-k100", f"-p{pings}", "--secret"], {
            "WEBSUB_TOKEN": TOKEN
        }
        return lambda: json.loads(subprocess.check_output(command, env=os.environ | variables))

    hubs = {
        "windrose": load(gateway.start().api + "/websub/hub", 500),
        "flask-websub": load(websub.flask_hub(folder, cleanup), 20),
    }
    compare("100 signed callbacks a topic, none lost", ["deliveries_per_s", "p99_ms", "bench_cpu"], hubs)


def pages(folder, cleanup):
    sites = {}
    for name, channels, batches in [("large", 10_000, 1000), ("small", 100, 1)]:
        sites[name] = site = Gateway(folder / name, rules='[channel."/"]\npublish = ["frank"]\nsubscribe = ["anyone"]')
        cleanup.callback(site.kill)
        site.start()
        for number in range(channels):
            site.publish(f"tree/{number // 100}/{number}", "Hello")
        for _ in range(batches):
            assert site.call("busy", [{"text": "Out of toner on the second floor"}] * 1000).status == 201

    def opening(url):
        def measure():
            began = time.perf_counter()
            assert all(http(url).status == 200 for _ in range(50))
            return {"ms": round((time.perf_counter() - began) * 20, 2)}

        return measure

    for path in ["/", "/channels/busy", f"/channels/busy?through={10_500:016x}", "/?q=nothing"]:
        compare(path, ["ms"], {name: opening(site.api + path) for name, site in sites.items()})


BENCHMARKS = dict(pubsub=pubsub, zephyr=notices, zaqar=posts, websub=deliveries, console=pages, cluster=cluster)
BENCHMARKS |= dict(latency=whole_site.latency, memory=whole_site.memory, size=whole_site.size, growth=whole_site.growth)
BENCHMARKS |= dict(replies=whole_site.replies, posts=posts_beside_baseline, files=files.run)
BENCHMARKS |= dict(template=templates.run, people=partial(people.run, post_load=lambda site: wrk(site.api)))
BENCHMARKS |= dict(hook=partial(hooks.run, wrk=wrk), search=search.run)
BENCHMARKS |= dict(redis=posting.run, fanout=fanout.run, idle=idle.run, overload=overload.run)

if __name__ == "__main__":
    with contextlib.ExitStack() as stack:
        BENCHMARKS[sys.argv[1]](Path(stack.enter_context(tempfile.TemporaryDirectory())), stack)
