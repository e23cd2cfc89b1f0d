"""What earlier versions stored must open, whole. A folder in `data/stored` never changes once it is released.

For a new format, add one from `tests`:  PYTHONPATH=. python3 e2e/test_formats.py data/stored/format-N
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from harness import zaqar
from harness.gateway import ROOT, TOKEN, Gateway, link
from harness.mail import WITHOUT_MTA, connect, letter
from harness.person import Person

RULES = """
    [channel."/"]
    publish = ["anyone"]
    subscribe = ["authenticated"]
    create = ["authenticated"]
    retain = "36500d"
    [channel.staff]
    secure = true
    owners = ["frank"]
"""
PAYLOAD = {"type": "application/json", "text": "[2]"}
TABLES = [WITHOUT_MTA, link("far", "api", ["help"], "http://127.0.0.1:9/api/v1/events/in", direction="out")]


def visible(site, alice):
    """All that people can ask for, less what changes with time."""

    def ask(path, token=TOKEN):
        answer = site.ask(token, "GET", path)
        assert answer.status == 200, answer
        return answer.json()

    return {
        "events": {channel: ask(f"events/{channel}", alice)["events"] for channel in ("help", "staff", "made")},
        "subscriptions": ask("subscriptions", alice),
        "channel": ask("channels/made", alice),
        "tokens": ask("tokens"),
        "backlog": [[it["id"], it["paused"], it["backlog"]] for it in ask("backlog")["destinations"] if it["paused"]],
        "queue": zaqar.ask(site.api, "GET", "queues/jobs", X_Auth_Token=TOKEN).json(),
    }


def holds(found, earlier):
    """Later versions may add keys."""
    if isinstance(earlier, dict):
        return all(key in found and holds(found[key], value) for key, value in earlier.items())
    if isinstance(earlier, list):
        return len(found) == len(earlier) and all(map(holds, found, earlier))
    return found == earlier


@pytest.mark.parametrize("folder", sorted(ROOT.glob("tests/data/stored/*")), ids=lambda it: it.name)
def test_a_stored_folder_opens_whole(gateway, folder):
    site, expected = gateway(*TABLES, rules=RULES), json.loads((folder / "expected.json").read_text())
    shutil.copytree(folder, site.folder / "data")
    found = visible(site.start(), expected["token"])
    assert holds(found, expected["visible"]), found
    site.publish("help", "new")
    assert site.channel("help").received()[-1] == "new"


def write(site, folder):
    frank, alice = Person(site.start(), "frank"), Person(site, "alice")
    frank("backlog", "pause", "far")
    frank("subscription", "approve", alice.subscribe("staff")["id"])
    alice("channel", "create", "made")
    site.publish("staff", "For those granted")
    site.publish("help/printers", "Out of toner ✓", subject="Über", tags=["urgent"], key="k", payload=PAYLOAD)
    connect(site).send_message(letter("dave@example.org", "help@l.example", "By mail", "Hello"))
    assert site.call("made", {"text": "Hers"}, alice.token).status == 201
    assert zaqar.ask(site.api, "PUT", "queues/jobs", {"owner": "ci"}, X_Auth_Token=TOKEN).status == 201
    expected = dict(token=alice.token, visible=visible(site, alice.token))
    folder.mkdir(parents=True)
    (folder / "expected.json").write_text(json.dumps(expected, indent=1, ensure_ascii=False) + "\n")
    assert site.command("backup", folder / "windrose.db").returncode == 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        try:
            write(writer := Gateway(Path(scratch), *TABLES, rules=RULES), Path(sys.argv[1]))
        finally:
            writer.kill()
