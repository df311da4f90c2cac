"""Topics and rows to label from embeddings, beside MiniBatchKMeans, faiss, SuperKMeans and farthest-first.

The stream and MiniBatchKMeans see each batch once. faiss and SuperKMeans hold all the rows, and draw their
own samples. Costs are mean squared distances on rows that no one saw.
It needs `pip install faiss-cpu superkmeans`.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import faiss
import numpy as np
from common import Table, best_seconds, streamed
from pyarrow import parquet
from sklearn.cluster import KMeans, MiniBatchKMeans
from sklearn.mixture import GaussianMixture
from superkmeans import SuperKMeans

from corestream import from_sklearn

BATCH = 10_000
HELD_OUT = 20_000
LABELLING_ROWS = 60_000
PICKS = 1000
# Past this many centres, the peers take minutes.
PEERS_UP_TO = 256


def generated(count, dim, rng):
    """Unit vectors about 3,000 themes of uneven weight, in 60 subjects, with a falling spectrum."""
    spectrum = (np.arange(dim, dtype=np.float32) + 10) ** -0.5
    subjects, themes, noise = (
        rng.standard_normal((n, dim), np.float32) * spectrum for n in (60, 3000, 50_000)
    )
    themes += subjects[rng.integers(len(subjects), size=len(themes))]
    mass = 1 / (30 + np.arange(len(themes)))
    rows = themes[rng.choice(len(themes), count, p=mass / mass.sum())]
    for start in range(0, count, BATCH):
        batch = rows[start : start + BATCH]
        batch += noise[rng.integers(len(noise), size=len(batch))]
        batch += noise[rng.integers(len(noise), size=len(batch))]
    return rows


def from_file(path, rng):
    """The rows under X of an npz file, or the first column of lists in a Parquet file, shuffled."""
    if path.suffix == ".npz":
        return rng.permutation(np.load(path)["X"]).astype(np.float32)
    table = parquet.read_table(path)
    lists = next(column for column in table.columns if hasattr(column.type, "value_type"))
    return rng.permutation(lists.combine_chunks().flatten().to_numpy().reshape(len(table), -1)).astype(
        np.float32
    )


def timed(action):
    start = time.perf_counter()
    return action(), time.perf_counter() - start


def squared_distances(rows, centers):
    return faiss.knn(rows, np.ascontiguousarray(centers, np.float32), 1)[0].astype(float)


def minibatch(rows, k):
    model = MiniBatchKMeans(k, n_init=1, random_state=0)
    for start in range(0, len(rows), BATCH):
        model.partial_fit(rows[start : start + BATCH])
    return model.cluster_centers_


def by_faiss(rows, k):
    model = faiss.Kmeans(rows.shape[1], k, seed=0)
    model.train(rows)
    return model.centroids


def by_superkmeans(rows, k):
    return SuperKMeans(k, rows.shape[1], hierarchical=False, seed=0).train(rows)


PEERS = {"MiniBatchKMeans": minibatch, "faiss": by_faiss, "SuperKMeans": by_superkmeans}


def topics(rows, held_out, ks):
    table = Table(
        "k", "stored, MB", "ingest, s", "fit, s", "cost", *(f"{name}, s and cost" for name in PEERS)
    )
    for k in ks:
        stream, ingest = timed(partial(streamed, rows, k=k))
        fitted, seconds = timed(partial(stream.fit, {"type": "kmeans"}))
        cost = squared_distances(held_out, fitted.model.centers).mean()
        runs = (timed(partial(peer, rows, k)) for peer in PEERS.values() if k <= PEERS_UP_TO)
        peers = [f"{taken:.3g}, {squared_distances(held_out, centers).mean():.4f}" for centers, taken in runs]
        table.row(k, len(stream.export()) / 1e6, ingest, seconds, f"{cost:.4f}", *peers or [""] * len(PEERS))


def farthest_first(rows):
    """For unit vectors, the nearest pick has the largest product."""
    picks = [0]
    products = np.full(len(rows), -np.inf, np.float32)
    for _ in range(PICKS - 1):
        np.maximum(products, rows @ rows[picks[-1]], out=products)
        picks.append(products.argmin())
    return rows[picks]


def labelling(rows, held_out, ks):
    rows = rows[:LABELLING_ROWS]
    table = Table(f"{PICKS:,} of {len(rows):,} rows", "seconds", "radius")
    ways = {
        "ingest and fit": lambda: streamed(rows, k=PICKS).fit({"type": "kcenter"}).model.centers,
        "farthest-first in NumPy": partial(farthest_first, rows),
    }
    for name, way in ways.items():
        centers, seconds = timed(way)
        table.row(name, seconds, f"{squared_distances(rows, centers).max() ** 0.5:.4f}")


def scoring(rows, held_out, ks):
    """Models from scikit-learn, applied to the held-out rows by both."""
    table = Table(f"on {len(held_out):,} rows", "ours, ms", "scikit-learn's")
    estimators = {
        "k-means, k = 256, `predict`": (KMeans(256, init="random", n_init=1, max_iter=1), "predict")
    }
    for name in ("diag", "tied"):
        mixture = GaussianMixture(
            32, covariance_type=name, init_params="random_from_data", max_iter=2, tol=1e9
        )
        estimators[f"{name} mixture, k = 32, `score_samples`"] = (mixture, "score_samples")
    for name, (estimator, method) in estimators.items():
        estimator.fit(rows[:4096])
        calls = (partial(getattr(model, method), held_out) for model in (from_sklearn(estimator), estimator))
        table.row(name, *(1000 * best_seconds(call, 2) for call in calls))


PARTS = {part.__name__: part for part in (topics, labelling, scoring)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="Parquet with a column of lists, or npz with X")
    parser.add_argument("--rows", type=int, default=1_000_000, help="to generate")
    parser.add_argument("--dim", type=int, default=384, help="to generate")
    parser.add_argument("-k", type=int, nargs="+", default=[32, 256, 1000])
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    rows = (
        from_file(options.file, rng) if options.file else generated(options.rows + HELD_OUT, options.dim, rng)
    )
    rows /= np.sqrt(np.einsum("nd,nd->n", rows, rows))[:, None]
    held_out, rows = np.split(rows, [min(HELD_OUT, len(rows) // 5)])
    for name in ("kmeans", "kcenter"):  # Loads the kernels.
        streamed(rows[:80_000]).fit({"type": name, "k": 8, "n_init": 1})
    for part in options.parts:
        PARTS[part](rows, held_out, options.k)


if __name__ == "__main__":
    main()
