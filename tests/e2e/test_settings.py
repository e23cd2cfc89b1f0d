"""`windrose check`, and what it says about each kind of mistake."""

import os
import subprocess

import pytest

from harness.gateway import BINARY, ROOT

EXAMPLE = (ROOT / "config/linked-rooms.toml").read_text()


@pytest.fixture
def check(tmp_path):
    def run(settings, command="check", **variables):
        (tmp_path / "site.toml").write_bytes(settings.encode())
        arguments = [BINARY, command, "--config", "site.toml"]
        return subprocess.run(arguments, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True)

    return run


def test_the_example_passes_without_its_files_and_leaves_nothing_behind(check, tmp_path):
    assert check(EXAMPLE).returncode == 0
    assert [path.name for path in tmp_path.iterdir()] == ["site.toml"]


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")], ids=["plain", "windows"])
@pytest.mark.parametrize(
    "right, wrong, key, cause",
    [
        ("data_dir =", "datadir =", "datadir", "unknown key"),
        ("[identity]", "[identitty]", "identitty", "unknown key"),
        ('listen = "127.0.0.1:9464"', "listen = 9464", "metrics.listen", "expected"),
        ("keytab =", "keytabb =", "adapter.campus.keytabb", "unknown key"),
        ('type = "xmpp-client"', 'type = "xmpp"', "adapter.bot.type", "xmpp-client"),
        ('adapter = "campus"', 'adapter = "realm"', "link.classes.adapter", "there is no [adapter.realm]"),
        ('remote = "{channel}"', 'remot = "{channel}"', "link.classes.remot", "unknown key"),
        ('channels = ["help", "ops"]', 'channels = "help"', "link.classes.channels", "expected a list"),
        ("?join", "", "link.rooms.remote", "xmpp:ROOM@SERVICE?join"),
        ('retain = "7d"', 'retain = "soon"', 'channel."/".retain', "7d"),
    ],
)
def test_a_mistake_is_named_by_file_line_and_key(check, saved, right, wrong, key, cause):
    line = EXAMPLE[: EXAMPLE.index(right)].count("\n") + 1
    for command in ("check", "run"):
        result = check(saved(EXAMPLE.replace(right, wrong, 1)), command)
        assert result.returncode == 78
        assert f"site.toml:{line}: {key}: " in result.stderr and cause in result.stderr


@pytest.mark.parametrize("value", ["12345678901234567890", "hunter2hunter2hunter2", '"hunter2 hunter2 hunter2"'])
def test_a_refused_secret_is_not_shown(check, value):
    result = check(f"[principal.a]\ntoken = {value}\n")
    assert result.returncode == 78 and "site.toml:2" in result.stderr and value.strip('"') not in result.stderr


def test_variables_override_the_file_and_are_checked_too(check):
    without_password = EXAMPLE.replace("password_file =", "#")
    assert check(without_password).returncode == 78
    assert check(without_password, WINDROSE_ADAPTER__BOT__PASSWORD="007").returncode == 0
    for variable in ("WINDROSE_HTTP__LISTEN", "WINDROSE_HTTP__LISTN", "WINDROSE_HTP__LISTEN"):
        result = check(EXAMPLE, **{variable: "nonsense"})
        assert result.returncode == 78 and variable in result.stderr
