"""What has ended is gone: from the store's files, from backups, and after a restore."""

import signal
import subprocess

import pytest

from harness import eventually
from harness.gateway import BINARY
from harness.service import RULES

BRIEF = RULES + '[channel.brief]\nretain = "1s"\n[channel.staff]\nsecure = true\nowners = ["frank"]'
MARK = b"past-its-time"


def files_holding(folder, words):
    return [file.name for file in folder.iterdir() if words in file.read_bytes()]


def post_brief_events(site):
    for number in range(50):
        site.publish("brief", f"{MARK.decode()} {number} " + "x" * 200 * number, key=f"{MARK.decode()} {number}")
        site.publish("kept", f"kept {number}")


def test_events_past_their_time_are_in_no_file_of_the_store_nor_in_a_backup(gateway, tmp_path):
    site, backup = gateway(rules=BRIEF).start(), tmp_path / "backup.db"
    post_brief_events(site)
    eventually(lambda: not files_holding(site.folder / "data", MARK), "the store's files to be rid of them")
    assert site.command("backup", backup).returncode == 0
    assert MARK not in backup.read_bytes() and b"kept 49" in backup.read_bytes()


def test_events_past_their_time_are_in_no_file_of_a_stream(gateway, nats, tmp_path):
    site = gateway(nats(size=1).table("a"), rules=BRIEF).start()
    post_brief_events(site)

    def holding(words):
        return [file for file in (tmp_path / "nats").rglob("*.blk") if words in file.read_bytes()]

    eventually(lambda: holding(b"kept 49") and not holding(MARK), "the stream's files to be rid of them")
    assert len(site.events("kept")) == 50


@pytest.mark.parametrize("in_cluster", [False, True])
def test_a_backup_leaves_out_what_ended_while_no_gateway_ran(gateway, nats, tmp_path, in_cluster):
    tables = [nats(size=1).table("a")] if in_cluster else []
    site, backup = gateway(*tables, rules=RULES).start(), tmp_path / "backup.db"
    post_brief_events(site)
    site.stop()
    site.configure(*tables, rules=BRIEF)

    def is_left_out():
        backup.unlink(missing_ok=True)
        assert site.command("backup", backup).returncode == 0
        return MARK not in backup.read_bytes()

    eventually(is_left_out, "a backup without them", patience=10)
    assert b"kept 49" in backup.read_bytes()


def test_a_deleted_private_channels_events_leave_the_files(gateway, people):
    site = gateway(rules=RULES).start()
    [frank] = people(site, "frank")
    frank("channel", "create", "plans", "--secure")
    site.publish("plans", MARK.decode())
    frank("channel", "delete", "plans")
    eventually(lambda: not files_holding(site.folder / "data", MARK), "the store's files to be rid of it")


def test_the_store_is_private_in_a_folder_that_was_made_beforehand(gateway):
    site = gateway()
    data = site.folder / "data"
    data.mkdir(0o755)
    site.start().publish("help", "hello")
    site.kill()
    for file in data.iterdir():
        assert file.stat().st_mode & 0o077 == 0 or file.stat().st_size == 0, file
        file.chmod(0o644)
    site.start()
    assert [file.name for file in data.glob("windrose.db*") if file.stat().st_mode & 0o077] == []


def test_doctor_names_old_copies_of_the_store(gateway, tmp_path):
    site, backup = gateway().start(), tmp_path / "backup.db"
    site.stop()
    assert "old copy" not in site.command("doctor").stdout
    for command in [("backup", backup), ("restore", backup, "--force"), ("backup", site.folder / "data/monday")]:
        assert site.command(*command).returncode == 0
    named = [line for line in site.command("doctor").stdout.splitlines() if "old copy" in line]
    assert len(named) == 2 and "data/monday" in named[0] and "windrose.db.replaced-" in named[1]


def test_doctor_names_the_attachments_of_old_stores(gateway, nats, people, tmp_path):
    site, backup = gateway().start(), tmp_path / "backup.db"
    [frank] = people(site, "frank")
    frank("publish", "help", "A file", "--attach", __file__)
    site.stop()

    def named():
        lines = site.command("doctor").stdout.splitlines()
        return [line.split(" holds ")[0].rsplit("/")[-1] for line in lines if "attachments of an old store" in line]

    assert named() == []
    for command in [("backup", backup), ("restore", backup, "--force")]:
        assert site.command(*command).returncode == 0
    [aside] = [folder.name for folder in (site.folder / "data").glob("*-files")]
    site.start().stop()
    assert named() == [aside]
    site.configure(nats(size=1).table("a"))
    assert sorted(named()) == ["files", aside]


def test_a_cluster_restore_that_is_killed_leaves_no_copy(gateway, nats, tmp_path):
    site, backup, working = gateway().start(), tmp_path / "backup.db", tmp_path / "working"
    site.publish("help", MARK.decode())
    site.stop()
    assert site.command("backup", backup).returncode == 0
    cluster = nats(size=1)
    site.configure(cluster.table("a"))
    (site.folder / "data").rename(tmp_path / "away")
    working.mkdir()
    command = [BINARY, "restore", backup, "--config", site.settings]
    with subprocess.Popen(command, cwd=working, env={"TMPDIR": working}, stderr=subprocess.DEVNULL) as restore:
        eventually(lambda: cluster.nodes[0].streams() or restore.poll() is not None, "it to reach the cluster", pause=0)
        restore.send_signal(signal.SIGKILL)
    assert list(working.iterdir()) == [] and not (site.folder / "data").exists()


class Ended:
    """A backup, after which a token and a grant were revoked, and a subscription and a channel ended."""

    def __init__(self, site, people, backup):
        self.site, self.backup = site, backup
        self.frank, self.alice, self.bob = frank, alice, bob = people(site, "frank", "alice", "bob")
        site.publish("staff", "secret")
        frank("subscription", "approve", bob.subscribe("staff")["id"])
        self.subscription = bob.subscribe("help")["id"]
        self.kept = bob.subscribe("news")["id"]
        frank("channel", "create", "plans", "--secure")
        assert site.command("backup", backup).returncode == 0
        frank("token", "revoke", alice.token_id)
        frank("channel", "revoke", "staff", "bob")
        frank("channel", "delete", "plans")
        bob("subscription", "remove", self.subscription)
        site.stop()

    def restore(self):
        restored = self.site.command("restore", self.backup, "--force")
        assert restored.returncode == 0, restored.stderr
        self.site.start()
        return restored.stdout


@pytest.mark.parametrize("in_cluster", [False, True])
def test_a_restore_revives_nothing_that_had_ended(gateway, nats, people, tmp_path, in_cluster):
    tables = [nats(size=1).table("a")] if in_cluster else []
    site = gateway(*tables, rules=BRIEF).start()
    ended = Ended(site, people, tmp_path / "backup.db")
    assert "Holds again" not in ended.restore()
    assert site.call("help", token=ended.alice.token).status == 401
    assert site.call("staff", token=ended.bob.token).status == 403
    assert site.call("plans", b"late", ended.bob.token).status == 403
    held = ended.bob("subscription", "list")["subscriptions"]
    assert [it["id"] for it in held if it["state"] == "active"] == [ended.kept]
    assert site.channel("staff").received() == ["secret"]


def test_a_cluster_restore_that_is_cut_short_revives_nothing_at_the_second_try(gateway, nats, people, tmp_path):
    cluster = nats(size=1)
    site = gateway(cluster.table("a"), rules=BRIEF).start()
    for _ in range(20):
        site.call("bulk", [{"text": "x" * 10_000}] * 50)
    ended = Ended(site, people, tmp_path / "backup.db")
    command = [BINARY, "restore", ended.backup, "--force", "--config", site.settings]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as restore:
        assert restore.stderr.read(9) == b"Restoring"
        restore.kill()
    assert "Holds again" not in ended.restore()
    assert site.call("help", token=ended.alice.token).status == 401
    assert len(site.events("bulk")) == 1000


def test_a_restore_over_an_unreadable_store_lists_what_holds_again(gateway, people, tmp_path):
    site = gateway(rules=BRIEF).start()
    ended = Ended(site, people, tmp_path / "backup.db")
    (site.folder / "data/windrose.db").write_bytes(b"damaged" * 1000)
    listed = "\n".join(line for line in ended.restore().splitlines() if line.startswith("Holds again"))
    assert all(
        it in listed for it in [ended.alice.token_id, "grant of bob for staff", "channel plans", ended.subscription]
    ), listed
