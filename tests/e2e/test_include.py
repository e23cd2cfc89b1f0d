"""Settings that a tool can write."""

import pytest

from harness.service import RULES

STAFF = '[channel.staff]\nsubscribe = ["group:staff"]\n'


@pytest.fixture
def site(gateway):
    """`site.write` saves a file beside the settings, which include all in `conf.d`."""
    made = gateway(STAFF, rules=RULES)
    made.settings.write_text('include = ["conf.d/*.toml"]\n' + made.settings.read_text())
    (made.folder / "conf.d").mkdir()
    made.write = lambda name, text: (made.folder / "conf.d" / name).write_bytes(text.encode())
    return made


def test_a_reload_takes_included_files_even_if_that_empties_a_group(site, people):
    site.write("people.toml", '\ufeff[principal.alice]\r\ngroups = ["staff"]\r\n')
    site.write(".people.toml", "half writ")
    frank, alice = people(site.start(), "frank", "alice")
    assert site.call("staff", token=alice.token).status == 204
    site.write("people.toml", "[principal.alice]\n")
    site.reload()
    assert site.call("staff", token=alice.token).status == 403
    assert "`group:staff`, which nobody defines" in frank.sees("status")
    assert "nobody is in the group" in frank.is_refused("channel", "create", "lab", "--subscribe", "group:typo")


@pytest.mark.parametrize(
    "text, words",
    [
        ("\n[principal.bob]\ngroup = []", "conf.d/more.toml:3: principal.bob.group: unknown key"),
        ("\n[channel.staff]", "conf.d/more.toml:2: channel.staff: this stands at"),
        ("[principal.alice]", "conf.d/more.toml:1: principal.alice: this stands at"),
        ('include = ["other.toml"]', "conf.d/more.toml:1: include: only"),
        ("\n\n[principal.bob", "conf.d/more.toml:3"),
    ],
)
def test_a_mistake_is_named_by_its_own_file_and_line(site, text, words):
    site.write("a.toml", "[principal.alice]")
    site.write("more.toml", text)
    result = site.command("check")
    assert result.returncode == 78 and words in result.stderr, result.stderr


@pytest.mark.parametrize("missing", ["conf.d/people.toml", "confd/*.toml"])
def test_a_file_or_a_folder_that_is_named_must_be_there(site, missing):
    site.settings.write_text(site.settings.read_text().replace("conf.d/*.toml", missing))
    result = site.command("check")
    assert result.returncode == 78 and missing in result.stderr
