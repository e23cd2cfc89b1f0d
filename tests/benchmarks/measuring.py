"""Measuring several contenders side by side."""

import statistics


def compare(title, figures, contenders, count=5):
    """They take turns, so that a slow minute falls on all of them. The first is the gateway."""
    rounds = [[measure() for measure in contenders.values()] for _ in range(count)]
    for figure in figures:
        series = [[report[figure] for report in reports] for reports in zip(*rounds)]
        medians = list(map(statistics.median, series))
        print(f"{title} ({figure}, median of {count})")
        for name, median, each in zip(contenders, medians, series):
            print(f"  {name:16}{median:8g}   from {min(each):g} to {max(each):g}   ratio {medians[0] / median:.2f}")
