import contextlib

import pytest

from harness import unique, xmpp, zephyr
from harness.gateway import Gateway
from harness.person import Person


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def name():
    """For the channel, class, room and node of one test."""
    return unique("help")


@pytest.fixture
def gateway(tmp_path, cleanup):
    def make(*tables, **options):
        made = Gateway(tmp_path / unique("gateway"), *tables, **options)
        cleanup.callback(lambda: made.log_file.exists() and print(made.log_file.read_text()[-5000:]))
        cleanup.callback(made.kill)
        return made

    return make


@pytest.fixture
def listen(cleanup):
    return lambda *classes, **who: cleanup.enter_context(contextlib.closing(zephyr.Listener(*classes, **who)))


@pytest.fixture
def log_in(cleanup):
    return lambda user: cleanup.enter_context(contextlib.closing(xmpp.User(user)))


@pytest.fixture
def people():
    return lambda running, *names: [Person(running, name) for name in names]
