"""False alarms and planted changes in `drift`, beside a test of each column; and the time of a report.

With --series, it reports instead on a real table day by day: a Parquet or CSV file with a column of times.
"""

import argparse
from dataclasses import dataclass

import numpy as np
from common import Table, best_seconds
from scipy.signal import lfilter
from scipy.stats import ks_2samp

from corestream import Stream

HOUR = 3600
START = 1_900_022_400
HOURS = 168
REFERENCE = 96
MACHINES = 12


@dataclass
class Week:
    rows: np.ndarray
    hours: np.ndarray
    machines: np.ndarray

    def stream(self, **settings):
        stream = Stream(
            dim=self.rows.shape[1],
            tags=["machine"],
            window={"bucket_seconds": HOUR, "keep_buckets": HOURS + 1},
            clock=lambda: START + HOUR * HOURS,
            **settings,
        )
        stream.add(self.rows, tags={"machine": self.machines}, time=START + HOUR * self.hours)
        return stream


def week(rng, noise, wander, per_hour=240, d=6, machines=MACHINES):
    """`noise(shape)` gives the rows, and `wander(shape)` each hour's offset."""
    counts = rng.poisson(per_hour, HOURS)
    hours = np.repeat(np.arange(HOURS), counts)
    senders = rng.integers(machines, size=len(hours))
    rows = noise((len(hours), d)) + wander((HOURS, d))[hours] + rng.normal(0, 0.3, (machines, d))[senders]
    return Week(rows, hours, senders)


def backgrounds(rng):
    """Ways in which a stream varies with no change, as functions that make a week of it."""
    normal = rng.standard_normal
    hour_of_day = np.arange(HOURS)[:, None] % 24

    def memory(shape):
        return lfilter([0.01], [1, -0.9], normal(shape), axis=0)

    def shifts(shape):
        return ((hour_of_day >= 8) & (hour_of_day < 17)) * normal(shape[1]) + 0.03 * normal(shape)

    def topics(shape):
        return 0.8 * normal((30, shape[1]))[rng.integers(30, size=shape[0])] + 0.6 * normal(shape)

    return {
        "steady": lambda: week(rng, normal, np.zeros),
        "wander": lambda: week(rng, normal, memory),
        "random walk": lambda: week(rng, normal, lambda shape: 0.01 * normal(shape).cumsum(0)),
        "day shift": lambda: week(rng, normal, shifts),
        "heavy tails": lambda: week(
            rng, lambda shape: 0.7 * rng.standard_t(3, shape), lambda shape: 0.02 * rng.standard_t(4, shape)
        ),
        "counts": lambda: week(rng, lambda shape: rng.poisson(1, shape), np.zeros),
        "128 columns": lambda: week(rng, topics, np.zeros, d=128),
    }


def plant(change, made, rng):
    """Changes the week from some hour on, and returns that hour."""
    onset = rng.integers(REFERENCE + 2, HOURS - 36)
    after = made.hours >= onset
    rows = made.rows
    if change == "level":
        rows[after, 0] += 0.6
    elif change == "spread":
        rows[after, 0] *= 1.5
    elif change == "correlation":
        rows[after, 0] = 0.87 * rows[after, 0] + 0.5 * rows[after, 1] - 0.37 * rows[~after, :2].mean()
    elif change == "new cluster":
        chosen = after & (rng.random(len(rows)) < 0.02)
        rows[chosen] = 0.3 * rows[chosen] + 7 * np.linalg.qr(rng.normal(size=(rows.shape[1], 1)))[0].T * (
            (rows.shape[1] / 6) ** 0.5 / 1.3
        )
    elif change == "one machine":
        rows[after & (made.machines == 3), :: max(rows.shape[1] // 32, 2)] += 1.5
    return onset


def report_on(stream):
    edge = START + HOUR * REFERENCE
    return stream.drift(reference={"until": edge}, current={"since": edge}, by="machine")


def by_columns(made):
    """The usual monitor: Kolmogorov and Smirnov's test on each column, at 5% over all of them."""
    then = made.hours < REFERENCE
    return ks_2samp(made.rows[then], made.rows[~then]).pvalue.min() < 0.05 / made.rows.shape[1]


def rates(runs, rng):
    changes = ("none", "level", "spread", "correlation", "new cluster", "one machine")
    table = Table("background", *changes, "onset within 3 hours", "none, by columns")
    for name, make in backgrounds(rng).items():
        alarms = {change: [] for change in changes}
        onsets = []
        peer = []
        for change in changes:
            for _ in range(4 * runs if change == "none" else runs):
                made = make()
                onset = plant(change, made, rng)
                found = report_on(made.stream())
                alarms[change].append(found.drifted)
                if change == "none":
                    peer.append(by_columns(made))
                elif found.drifted:
                    onsets.append(abs(found.onset - START - HOUR * onset) <= 3 * HOUR)
        table.row(name, *(f"{np.mean(each):.0%}" for each in (*alarms.values(), onsets, peer)))


def speed(rng):
    table = Table("rows an hour", "columns", "report, s", "trend of a mixture, s", "ratio")
    for per_hour, d in ((1500, 8), (20_000, 8), (1500, 64)):
        stream = week(rng, rng.standard_normal, np.zeros, per_hour, d, machines=50).stream()
        # A repeated trend is answered from a cache, so each run has a model of its own.
        models = [
            stream.fit({"type": "gmm", "k": 5, "seed": i, "n_init": 1}, since="-2h").model for i in range(3)
        ]
        trend = best_seconds(lambda stream=stream, models=models: stream.trend(models.pop()))
        report = best_seconds(lambda stream=stream: report_on(stream))
        table.row(per_hour, d, report, trend, report / trend)


def series(path, time_column, reference_days):
    """Each day against the days before it."""
    import pandas as pd

    frame = (pd.read_parquet if path.endswith(".parquet") else pd.read_csv)(path)
    times = pd.to_datetime(frame.pop(time_column), utc=True)
    rows = frame.select_dtypes("number")
    stream = Stream(
        columns=list(rows),
        kind="incomplete_points",
        window={"bucket_seconds": 86_400, "keep_buckets": 5000},
        clock=times.max().timestamp,
    )
    stream.add(rows, time=times.dt.tz_localize(None).to_numpy())
    table = Table("day", "score", "change", "column", "shift")
    days = pd.date_range(times.min().floor("D"), times.max().floor("D"))[reference_days:]
    for day in days:
        found = stream.drift(
            reference={"since": day - pd.Timedelta(days=reference_days), "until": day},
            current={"since": day, "until": day + pd.Timedelta(days=1)},
        )
        if found.drifted:
            table.row(day.date(), found.score, found.change, found.columns[0].name, found.columns[0].shift)
    print(f"\n{len(days)} days were judged.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["rates", "speed"], help="rates or speed")
    parser.add_argument(
        "--runs", type=int, default=10, help="for each change; four times as many without one"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--series", nargs=2, metavar=("FILE", "TIME_COLUMN"))
    parser.add_argument("--reference-days", type=int, default=28)
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    if options.series:
        series(*options.series, options.reference_days)
        return
    if "rates" in options.parts:
        rates(options.runs, rng)
    if "speed" in options.parts:
        speed(rng)


if __name__ == "__main__":
    main()
