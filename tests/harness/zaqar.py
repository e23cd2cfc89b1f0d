"""A real Zaqar, and its own client."""

import contextlib
import json
import subprocess
import uuid

from zaqarclient.queues import client

from .gateway import ROOT, http

PROJECT = "work"


@contextlib.contextmanager
def server(*options):
    command = [ROOT / "tests/lab/zaqar", *options, "--", "sh", "-c", 'echo "$ZAQAR_URL"; exec cat']
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as lab:
        url = lab.stdout.readline().strip()
        assert url, "Zaqar did not start"
        yield url


def connect(url, token=None, project=PROJECT):
    options = {"os_project_id": project, "os_auth_token": token}
    return client.Client(
        url, version=2, conf={"auth_opts": {"backend": "keystone" if token else "noauth", "options": options}}
    )


def ask(url, method, path, body=None, project=PROJECT, **more):
    headers = {"Client-ID": str(uuid.uuid4()), "X-Project-Id": project, "Content-Type": "application/json"}
    headers |= {name.replace("_", "-"): value for name, value in more.items()}
    return http(f"{url}/v2/{path}", None if body is None else json.dumps(body).encode(), headers, method)


def post(queue, *bodies):
    return [href.rsplit("/")[-1] for href in queue.post([{"body": body, "ttl": 300} for body in bodies])["resources"]]


def bodies(messages):
    return [message.body for message in messages]
