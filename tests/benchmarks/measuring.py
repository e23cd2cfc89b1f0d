"""Measuring several contenders side by side."""

import os
import re
import statistics
import subprocess
import time
from pathlib import Path

from harness.gateway import TOKEN


def compare(title, figures, contenders, count=5):
    """They take turns, so that a slow minute falls on all of them. The first is the gateway."""
    rounds = [[measure() for measure in contenders.values()] for _ in range(count)]
    for figure in figures:
        series = [[report[figure] for report in reports] for reports in zip(*rounds)]
        medians = list(map(statistics.median, series))
        print(f"{title} ({figure}, median of {count})")
        for name, median, each in zip(contenders, medians, series):
            print(f"  {name:16}{median:8g}   from {min(each):g} to {max(each):g}   ratio {medians[0] / median:.2f}")


def wrk(url: str, script: str = "zaqar_post", token: str = TOKEN, seconds: int = 5, **variables: str) -> dict:
    command = ["wrk", "-t1", "-c64", f"-d{seconds}s", "--timeout=10s", "-s", f"benchmarks/{script}.lua", url]
    variables |= {"ZAQAR_TOKEN": token}
    summary = subprocess.check_output(command, env=os.environ | variables, text=True).splitlines()[-1]
    return {name: float(value) for name, value in re.findall(r"(\w+)=(\S+)", summary)}


def cpu_seconds(pid: int) -> float:
    """Reads the process's CPU clock, which is finer than the ticks in /proc."""
    return time.clock_gettime((~pid << 3) | 2)


def kilobytes(gateway, figure: str) -> int:
    return int(re.search(rf"{figure}:\s*(\d+)", Path(f"/proc/{gateway.process.pid}/status").read_text())[1])
