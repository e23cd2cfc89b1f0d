"""A steady stream of numbered messages."""

import itertools
import threading
import time

from . import eventually


class Stream:
    """Calls `send` with each text in turn, in the background. `sent` has those for which it has returned."""

    def __init__(self, send, prefix="", pause=0.005):
        self.sent, self.error, self.stopping = [], None, False
        self.turn = threading.Lock()
        self.thread = threading.Thread(target=self._run, args=[send, prefix, pause], daemon=True)
        self.thread.start()

    def _run(self, send, prefix, pause):
        try:
            for number in itertools.takewhile(lambda _: not self.stopping, itertools.count()):
                with self.turn:
                    send(text := f"{prefix}{number:06}")
                    self.sent.append(text)
                time.sleep(pause)
        except BaseException as error:
            self.error = error

    def held(self):
        """Nothing is sent inside this context."""
        return self.turn

    def more(self, count=10):
        wanted = len(self.sent) + count
        eventually(lambda: self.error or len(self.sent) >= wanted, "the stream to go on")
        assert self.error is None, self.error

    def stop(self):
        self.stopping = True
        self.thread.join()
        assert self.error is None, self.error
        return self.sent
