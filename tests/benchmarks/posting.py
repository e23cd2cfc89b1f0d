"""Synced posts beside the servers that sync too."""

import os
import shutil
import subprocess
from pathlib import Path

from harness import eventually, unique
from harness.gateway import TOKEN, Gateway
from harness.machine import free_port
from harness.mail import listens

from .measuring import compare, wrk

CHANNELS = "/api/v1/events/bench/"
# ntfy's tokens have a form of their own.
NTFY_TOKEN = "tk_" + "b" * 29
NTFY_SETTINGS = """
listen-http: "127.0.0.1:{port}"
log-level: warn
cache-file: "{folder}/cache.db"
cache-startup-queries: "pragma journal_mode = WAL; pragma synchronous = full;"
auth-file: "{folder}/auth.db"
auth-default-access: deny-all
auth-users: ["frank:$2a$10$YLiO8U21sX1uhZamTLJXHuxgVC0Z/GKISibrKCLohPgtG7yIxSk4C:admin"]
auth-tokens: ["frank:{token}"]
visitor-request-limit-exempt-hosts: "127.0.0.1"
"""


def serve(command: list, port: int) -> subprocess.Popen:
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    eventually(lambda: listens(port), command[0])
    return server


def run(folder: Path, cleanup) -> None:
    """Each round starts on an empty store."""

    def new_folder() -> Path:
        shutil.rmtree(folder / "rounds", ignore_errors=True)
        (made := folder / "rounds" / unique("round")).mkdir(parents=True)
        return made

    def ours(path: str, **variables):
        def measure():
            site = Gateway(new_folder())
            cleanup.callback(site.kill)
            report = wrk(site.start().api + path, "channel_post", **variables)
            site.kill()
            assert report["refused"] == 0, report
            return report

        return measure

    def redis():
        port = free_port()
        syncing = ["--appendonly", "yes", "--appendfsync", "always", "--save", ""]
        server = serve(
            ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--dir", new_folder(), *syncing], port
        )
        cleanup.callback(server.kill)
        subprocess.run(
            ["redis-cli", "-p", str(port), "config", "set", "requirepass", TOKEN], check=True, capture_output=True
        )
        load = f"redis-benchmark -p {port} -a {TOKEN} -c 64 -n 300000 -r 100 --csv XADD bench:__rand_int__ * text"
        summary = subprocess.check_output([*load.split(), "x" * 256], text=True).splitlines()[-1]
        server.kill(), server.wait()
        return {"requests_per_s": float(summary.split(",")[1].strip('"'))}

    def ntfy():
        port, place = free_port(), new_folder()
        (place / "server.yml").write_text(NTFY_SETTINGS.format(port=port, folder=place, token=NTFY_TOKEN))
        server = serve([shutil.which("ntfy"), "serve", "--config", place / "server.yml"], port)
        cleanup.callback(server.kill)
        report = wrk(f"http://127.0.0.1:{port}/bench", "channel_post", token=NTFY_TOKEN, PLAIN="1")
        server.kill(), server.wait()
        # It refuses a few when its database is busy. Those do not count.
        assert report["refused"] < report["ok"] / 20, report
        return report

    title, figures = "64 connections, 100 channels", ["requests_per_s"]
    compare(title, figures, {"windrose": ours(CHANNELS), "redis": redis})
    compare(title, figures, {"with keys": ours(CHANNELS, KEYED="1"), "without": ours(CHANNELS)})
    if shutil.which("ntfy"):
        compare(title, figures, {"windrose": ours("/ntfy/bench", PLAIN="1"), "ntfy": ntfy}, 3)
    else:
        print(f"There is no ntfy in {os.environ['PATH']}, so it is not compared with.")
