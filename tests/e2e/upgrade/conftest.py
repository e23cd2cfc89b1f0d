"""What `tests/upgrade` runs. No file here is named `test_*`, so `tests/run` collects none by itself."""

import pytest

from harness import websub
from harness.gateway import released_binary

pytest.register_assert_rewrite("harness.upgrade")


@pytest.fixture(params=["sqlite", "nats"])
def store(request, nats):
    return nats(size=1).table("a") if request.param == "nats" else ""


@pytest.fixture
def released(gateway, store):
    """Starts a gateway of 0.1, at an address that outlasts it."""

    def start(*tables, **options):
        site = gateway(store, *tables, http=websub.reachable(), binary=released_binary(), **options).start()
        if store:
            # In a cluster it restarts its adapters once it is ready, and can lose what it is asked meanwhile.
            # A reload waits for that to end.
            site.reload()
        return site

    return start
