"""Models fitted on the summary and judged on all the rows, beside scikit-learn's fitted on all the rows."""

import time
import warnings
from functools import partial

import numpy as np
from common import Table, cached, parser, rows_of, streamed
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture

from corestream import Stream

K = 10


def timed(action, *arguments):
    start = time.process_time()
    return action(*arguments), time.process_time() - start


def scikit_learn(rows, runs):
    """The medians of its k-means cost, its mixture's score, and the seconds that the mixture took."""
    results = []
    with warnings.catch_warnings(action="ignore"):
        for seed in range(runs):
            mixture, seconds = timed(GaussianMixture(K, random_state=seed).fit, rows)
            results.append([KMeans(K, random_state=seed).fit(rows).inertia_, mixture.score(rows), seconds])
    return np.median(results, 0)


def farthest_first_radius(rows):
    gaps = cdist(rows, rows[:1])[:, 0]
    for _ in range(K - 1):
        gaps = np.minimum(gaps, cdist(rows, rows[[gaps.argmax()]])[:, 0])
    return gaps.max()


def plain_em(stream, start):
    """EM from `start` that takes the retained rows for the whole stream, and so does not generalise."""
    kept = stream.snapshot().items()
    whole = Stream(dim=stream.settings.dim, size=len(kept))
    whole.add(kept.values, kept.weights)
    return whole.fit({"type": "gmm", "init": start}).model


def main():
    arguments = parser(__doc__, ["towns", "cube", "prices", "planes", "clusters"])
    arguments.add_argument("--rows", type=int, default=200_000, help="of each generated input")
    arguments.add_argument("--runs", type=int, default=1, help="of scikit-learn, whose median counts")
    options = arguments.parse_args()
    table = Table(
        "input",
        "rows",
        "retained",
        "k-means cost ratio",
        "k-center radius ratio",
        "mixture, nats lost",
        "the same, plain EM",
        "our seconds",
        "scikit-learn's seconds",
    )
    for name in options.inputs:
        rows = rows_of(name, options, options.rows)
        stream = streamed(rows, seed=options.seed)
        peer = partial(scikit_learn, rows, options.runs)
        inertia, score, theirs = cached(f"fits-{options.runs}", rows, peer)
        means, cover, mixture = (stream.fit({"type": kind}).model for kind in ("kmeans", "kcenter", "gmm"))
        table.row(
            name,
            f"{len(rows):,} × {rows.shape[1]}",
            f"{len(stream.snapshot().items()):,}",
            -means.score_samples(rows).sum() / inertia,
            -cover.score_samples(rows).min() / farthest_first_radius(rows),
            score - mixture.score_samples(rows).mean(),
            score - plain_em(stream, mixture).score_samples(rows).mean(),
            timed(stream.fit, {"type": "gmm"})[1],
            theirs,
        )


if __name__ == "__main__":
    main()
