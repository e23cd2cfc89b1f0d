"""A hook's posts a second, beside the native API's."""

import hmac
import json

from harness.gateway import TOKEN, Gateway

from .measuring import compare

SECRET, TEXT = "bench-0123456789abcdef", "x" * 256
TEMPLATE = '{% set tags = ["firing"] %}{% set key = data.job %}{{ data.job }}: {{ data.text }}'
# Most of a real push is the description of its repository.
REPOSITORY = {f"page_{number}_url": f"https://git.example/repos/acme/site/page/{number}" for number in range(100)}
PUSH = {
    "ref": "refs/heads/main",
    "compare": "https://git.example/acme/site/compare/1a...2b",
    "commits": [{"id": "1a" * 20, "message": "Mend the build\n\n" + TEXT}] * 3,
    "repository": REPOSITORY | {"full_name": "acme/site"},
    "sender": {"login": "alice"},
}


def run(folder, cleanup, wrk):
    kinds = {"slack": 'format = "slack"', "github": 'format = "github"', "any": f"template = {json.dumps(TEMPLATE)}"}
    common = f'channel = "bench"\nprincipal = "frank"\nsecret = "{SECRET}"'
    site = Gateway(folder, *(f"[hook.{name}]\n{common}\n{kind}" for name, kind in kinds.items()))
    cleanup.callback(site.kill)
    site.start()

    def load(path, body, *headers):
        def measure():
            lines = "\n".join(["Content-Type: application/json", *headers])
            report = wrk(site.api + path, "fixed_post", BODY=json.dumps(body), HEADERS=lines)
            assert report["refused"] == 0, report
            return report

        return measure

    def native(body, *headers):
        return load("/api/v1/events/bench", body, f"Authorization: Bearer {TOKEN}", *headers)

    for name in ["slack", "any"]:
        hook = load(f"/hooks/{name}/{SECRET}", {"job": "db", "text": TEXT})
        contenders = {f"hook {name}": hook, "native": native({"text": TEXT})}
        compare("256 bytes of text, 64 connections", ["requests_per_s"], contenders, 3)

    push = json.dumps(PUSH)
    signature = "X-Hub-Signature-256: sha256=" + hmac.new(SECRET.encode(), push.encode(), "sha256").hexdigest()
    event = {"text": TEXT, "payload": {"type": "application/json", "text": push}}
    contenders = {
        "hook github": load("/hooks/github", PUSH, signature, "X-GitHub-Event: push", "X-GitHub-Delivery: {count}"),
        "native": native(event, "Idempotency-Key: {count}"),
    }
    compare(f"A payload of {len(push)} bytes with an id, 64 connections", ["requests_per_s"], contenders, 3)
