"""What `tests/run` runs: it groups the end-to-end tests by the labs that they need, and runs three batches at once."""

import argparse
import collections
import itertools
import json
import subprocess
import sys
import tempfile
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import NamedTuple

from .peers import FLAVOURS, SERVERS, Labs

TESTS = Path(__file__).resolve().parents[1]
PYTEST = [sys.executable, "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short"]
# Most of the time goes on waiting for peers, so lanes run side by side.
LANES = 3
# Each batch starts its labs anew, so batches are large. Small ones without peers come last, and even out the lanes.
BATCH_SIZE, SMALL_BATCH_SIZE = 80, 40


class Batch(NamedTuple):
    labs: Labs
    is_heavy: bool
    tests: list[str]

    def claims(self) -> set[str]:
        """Two batches with the same claim never run at once, because they would starve the tests that keep time."""
        return ({"heavy"} if self.is_heavy else set()) | ({self.labs.xmpp} & {"ejabberd"})


def say(prefix: object, line: str) -> None:
    sys.stdout.write(f"[{prefix}] {line.rstrip()}\n")
    sys.stdout.flush()


def collect(arguments: list[str], peers: set[str], folder: Path) -> tuple[list[Batch], int]:
    """Returns one batch for each group, and pytest's status. A file that cannot be imported hides no other."""
    file = folder / "needs.json"
    command = [*PYTEST, "-qq", "--collect-only", "--continue-on-collection-errors", f"--write-needs={file}", *arguments]
    result = subprocess.run(command, cwd=TESTS / "e2e", stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode:
        for line in result.stdout.strip().splitlines():
            say("collect", line)
    groups = collections.defaultdict(list)
    for test, needs, is_heavy in json.loads(file.read_text()) if file.exists() else []:
        for labs in needs:
            if set(labs) - {""} <= peers:
                groups[Labs(*labs), is_heavy].append(test)
    return [Batch(*key, tests) for key, tests in groups.items()], result.returncode


def split(group: Batch) -> list[Batch]:
    """A file's tests stay together, since they may share a fixture that is slow to start."""
    size = BATCH_SIZE if any(group.labs) or group.is_heavy else SMALL_BATCH_SIZE
    parts: list[list[str]] = [[]]
    for _, of_file in itertools.groupby(group.tests, lambda test: test.split("::")[0]):
        tests = list(of_file)
        if parts[-1] and len(parts[-1]) + len(tests) > size:
            parts.append([])
        parts[-1] += tests
    return [group._replace(tests=part) for part in parts]


def run(batch: Batch, arguments: list[str], file: Path) -> int:
    file.write_text(json.dumps(batch.tests))
    zephyr, xmpp = batch.labs
    labs = [TESTS / "lab/zephyr", f"--{zephyr}", "--"] if zephyr else [TESTS / "lab/isolate", "--"]
    labs += [TESTS / "lab/xmpp", f"--{xmpp}", "--"] if xmpp else []
    # The labs must end even if this process is killed outright.
    command = ["setpriv", "--pdeathsig", "TERM", *labs, *PYTEST, f"--batch={file}", *arguments]
    streams = dict(stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    with subprocess.Popen(command, cwd=TESTS / "e2e", errors="replace", **streams) as process:
        for line in process.stdout:
            say(batch.labs, line)
    return process.returncode


def run_all(batches: list[Batch], arguments: list[str], folder: Path) -> list[Batch]:
    """Returns those that failed. A failure hides no later one."""
    # Batches that must take turns start first, and then the slowest kinds, so that no long batch starts last.
    waiting = sorted(batches, key=lambda it: (-len(it.claims()), not it.labs.zephyr, not any(it.labs), -len(it.tests)))
    running: dict[Future[int], Batch] = {}
    failed = []
    with ThreadPoolExecutor(LANES) as lanes:
        while waiting or running:
            taken = {claim for batch in running.values() for claim in batch.claims()}
            ready = next((batch for batch in waiting if not batch.claims() & taken), None)
            if ready and len(running) < LANES:
                waiting.remove(ready)
                running[lanes.submit(run, ready, arguments, folder / f"{len(waiting)}.json")] = ready
                continue
            for ended in wait(running, return_when=FIRST_COMPLETED).done:
                batch = running.pop(ended)
                if ended.result():
                    failed.append(batch)
    return failed


def main() -> int:
    known = FLAVOURS + SERVERS
    parser = argparse.ArgumentParser("tests/run", epilog="Other arguments go to pytest.", allow_abbrev=False)
    parser.add_argument("--peers", default=",".join(known), help="the only peers to start (default: %(default)s)")
    options, arguments = parser.parse_known_args()
    peers = set(options.peers.split(",")) - {""}
    if not peers <= set(known):
        parser.error(f"--peers takes some of {','.join(known)}")
    arguments = [argument.removeprefix("tests/e2e/") for argument in arguments]

    with tempfile.TemporaryDirectory() as folder:
        groups, status = collect(arguments, peers, Path(folder))
        batches = [batch for group in groups for batch in split(group)]
        failed = run_all(batches, arguments, Path(folder))
    for batch in failed:
        say(batch.labs, "a batch failed: " + " ".join(sorted({test.split("::")[0] for test in batch.tests})))
    if status or not batches:
        say("collect", "collection failed" if batches else "no test was run")
    return 1 if failed or status or not batches else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
