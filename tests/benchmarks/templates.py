"""What a template adds to the CPU of a delivery."""

from pathlib import Path

from harness import eventually, unique
from harness.gateway import TOKEN, Gateway, link

from .measuring import compare, cpu_seconds
from .nginx import start_nginx

EVENTS = 10_000
TEMPLATE = "{{ channel }} [{{ tags | join(', ') }}] {{ sender }}: {{ text }} {{ url }}"


def run(folder: Path, cleanup) -> None:
    url = start_nginx(folder, cleanup, "keepalive_requests 1000000; return 204;")

    def delivering(**keys):
        table = link("chat", "api", ["ops"], url, format="slack", **keys)
        return lambda: delivery_cpu(Gateway(folder / unique("site"), table), cleanup)

    contenders = {"template": delivering(template=TEMPLATE), "none": delivering()}
    compare("A delivery to a plain webhook", ["cpu_us"], contenders, 7)


def delivery_cpu(site: Gateway, cleanup) -> dict:
    """The link is paused while the events are posted, so that only their delivery is measured."""
    cleanup.callback(site.kill)
    site.start()
    steer = {"WINDROSE_URL": site.api, "WINDROSE_TOKEN": TOKEN}
    site.command("backlog", "pause", "chat", **steer).check_returncode()
    for batch in range(EVENTS // 1000):
        events = [{"text": f"{batch} {number} " + "x" * 256, "tags": ["disk"]} for number in range(1000)]
        assert site.call("ops", events).status == 201
    before = cpu_seconds(site.process.pid)
    site.command("backlog", "resume", "chat", **steer).check_returncode()
    eventually(
        lambda: site.metric("windrose_deliveries_total", adapter="api", outcome="delivered") == EVENTS, "all", pause=0.5
    )
    used = cpu_seconds(site.process.pid) - before
    site.kill()
    return {"cpu_us": round(used / EVENTS * 1e6, 1)}
