"""The pytest plugin behind the `peers` marker. It tells `tests/run` what each test needs, and holds the test to that.

    peers(zephyr=["krb5", "plain"], xmpp=["prosody", "ejabberd"])

A test runs once for each combination. With `paired=True` it runs only for the first of each list, and then the second.
A test's own marker replaces its file's, and a test with none gets neither lab.
"""

import itertools
import json
import os
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pytest

FLAVOURS, SERVERS = ("krb5", "plain"), ("prosody", "ejabberd")
# The names of each lab's variables and commands start so.
PREFIXES = {"zephyr": ("ZEPHYR_", "KRB5", "zephyr-", "kadmin", "kinit"), "xmpp": ("XMPP_",)}


class Labs(NamedTuple):
    """A Zephyr flavour and an XMPP server. A lab that is not started has an empty name."""

    zephyr: str
    xmpp: str

    def __str__(self) -> str:
        return " ".join(filter(None, self)) or "no peers"


def combine(zephyr: Sequence[str] = (), xmpp: Sequence[str] = (), paired: bool = False) -> list[Labs]:
    if not (set(zephyr) <= set(FLAVOURS) and set(xmpp) <= set(SERVERS)):
        raise ValueError(f"zephyr takes a list from {FLAVOURS}, and xmpp takes one from {SERVERS}")
    pairs = zip(zephyr, xmpp, strict=True) if paired else itertools.product(zephyr or [""], xmpp or [""])
    return [Labs(*pair) for pair in pairs] or [Labs("", "")]


def declared(test: pytest.Item) -> list[Labs]:
    marker = test.get_closest_marker("peers")
    try:
        return combine(*marker.args, **marker.kwargs) if marker else combine()
    except (TypeError, ValueError) as error:
        raise pytest.UsageError(f"{test.nodeid} has a wrong peers marker: {error}") from None


def undeclared(test: pytest.Item) -> list[str]:
    return [kind for kind, name in declared(test)[0]._asdict().items() if not name]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--write-needs", type=Path, help="write what each selected test needs to this JSON file")
    parser.addoption("--batch", type=Path, help="run only the tests that this JSON file lists")


def batch(config: pytest.Config) -> set[str]:
    return set(json.loads(config.option.batch.read_text())) if config.option.batch else set()


def pytest_configure(config: pytest.Config) -> None:
    if wanted := batch(config):
        config.args = sorted({str(config.rootpath / test.split("::")[0]) for test in wanted})


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if wanted := batch(config):
        items[:] = [test for test in items if test.nodeid in wanted]
        if missing := wanted - {test.nodeid for test in items}:
            raise pytest.UsageError(f"these tests were not found again inside the labs: {sorted(missing)}")


def pytest_collection_finish(session: pytest.Session) -> None:
    if file := session.config.option.write_needs:
        needs = [(test.nodeid, declared(test), bool(test.get_closest_marker("heavy"))) for test in session.items]
        file.write_text(json.dumps(needs))


def pytest_runtest_setup(item: pytest.Item) -> None:
    if "LAB_ISOLATED" not in os.environ:
        pytest.fail("Tests change mounts, firewalls and /etc/hosts, so they run only in a lab. Use tests/run.", False)
    running, wanted = Labs(os.environ.get("ZEPHYR_FLAVOUR", ""), os.environ.get("XMPP_SERVER", "")), declared(item)
    if not any(set(labs) - {""} <= set(running) for labs in wanted):
        pytest.fail(f"This test needs {' or '.join(map(str, wanted))}, but has {running}. Use tests/run.", False)


@pytest.fixture(autouse=True)
def only_declared_peers(request: pytest.FixtureRequest) -> Generator[None, None, None]:
    """Someone who starts the labs by hand may start more than the test declares."""
    with pytest.MonkeyPatch.context() as patch:
        for kind in undeclared(request.node):
            for variable in [it for it in os.environ if it.startswith(PREFIXES[kind])]:
                patch.delenv(variable)
        yield


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
    """A peer is reached only through its lab's variables and commands, so missing one shows an undeclared use."""
    report = (yield).get_result()
    error = call.excinfo.value if call.excinfo else None
    if isinstance(error, (KeyError, FileNotFoundError)):
        missing = str(error.filename if isinstance(error, FileNotFoundError) else next(iter(error.args), ""))
        for kind in undeclared(item):
            if missing.startswith(PREFIXES[kind]):
                advice = f"Undeclared peer: the test uses {missing}. Add {kind}=[...] to its pytest.mark.peers."
                report.longrepr = f"{advice}\n\n{report.longrepr}"
