"""The real Alertmanager, with one webhook."""

import json
import re
import subprocess

from . import eventually
from .gateway import http


class Alertmanager:
    def __init__(self, folder, cleanup, url, token):
        folder.mkdir()
        receiver = {"url": url, "http_config": {"authorization": {"credentials": token}}}
        route = {"receiver": "windrose", "group_by": ["alertname"], "group_wait": "1s", "group_interval": "1s"}
        (folder / "alertmanager.yml").write_text(
            json.dumps({"route": route, "receivers": [{"name": "windrose", "webhook_configs": [receiver]}]})
        )
        options = [
            "--config.file=alertmanager.yml",
            "--storage.path=.",
            "--web.listen-address=127.0.0.1:0",
            "--cluster.listen-address=",
            f"--web.external-url=http://{folder.name}.example.org",
        ]
        with (folder / "log").open("w") as log:
            process = cleanup.enter_context(
                subprocess.Popen(["prometheus-alertmanager", *options], cwd=folder, stderr=log)
            )
        cleanup.callback(process.kill)
        [self.address] = eventually(
            lambda: re.findall(r'"Listening on" address=(\S+)', (folder / "log").read_text()), "Alertmanager"
        )

    def __call__(self, *alerts):
        """Fires or ends alerts, as Prometheus does."""
        body, headers = json.dumps(alerts).encode(), {"Content-Type": "application/json"}
        assert http(f"http://{self.address}/api/v2/alerts", body, headers).status == 200

    def sent(self):
        metrics = http(f"http://{self.address}/metrics").body
        return int(re.findall(rb'latency_seconds_count{integration="webhook"} (\d+)', metrics)[0])
