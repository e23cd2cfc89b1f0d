"""What the tests and the demo drive the gateway and its peers with."""

import itertools
import os
import time

PATIENCE = int(os.environ.get("TEST_PATIENCE", 60))
_serial = itertools.count()


def eventually(probe, what, patience=PATIENCE, pause=0.02):
    """The first true result of `probe`."""
    deadline = time.monotonic() + patience
    while not (result := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what() if callable(what) else what}"
        time.sleep(pause)
    return result


def unique(prefix):
    """A name that no other test has used in this lab."""
    return f"{prefix}{os.getpid()}x{next(_serial)}"


class Collector:
    """Things that arrive in the background."""

    def received(self):
        raise NotImplementedError

    def wait_for(self, count):
        eventually(lambda: len(self.received()) >= count, lambda: f"{count} messages; got {self.received()!r:.2000}")
        return self.received()

    def until(self, last):
        """All that came before the text that ends with `last`.

        Order is kept, so this shows that nothing came twice without waiting to see.
        """

        def position():
            return next((n for n, text in enumerate(self.received(), 1) if text.endswith(last)), None)

        count = eventually(position, lambda: f"{last!r}; got {self.received()!r:.2000}") - 1
        return self.received()[:count]
