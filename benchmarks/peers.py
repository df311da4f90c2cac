"""The other summaries that a user could pick. Each takes all rows and returns (points, weights)."""

import subprocess
import sys
import venv
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import CACHE
from sklearn.cluster import kmeans_plusplus
from sklearn.metrics import pairwise_distances_argmin


def _importance_sample(rows, importance, size, rng):
    chance = importance / importance.sum()
    picks, repeats = np.unique(rng.choice(len(rows), size, p=chance), return_counts=True)
    weights = repeats / chance[picks]
    return rows[picks], weights * (len(rows) / weights.sum())


def uniform(rows, size, k, rng):
    return rng.choice(rows, size, replace=False), np.full(size, len(rows) / size)


def lightweight(rows, size, k, rng):
    """Lightweight coresets (Bachem, Lucic and Krause, 2018)."""
    spread = np.square(rows - rows.mean(0)).sum(1)
    return _importance_sample(rows, spread + spread.mean(), size, rng)


def lucic(rows, size, k, rng):
    """Sensitivity sampling for mixtures (Lucic, Faulkner, Krause and Feldman, 2018)."""
    centred = rows - rows.mean(0)
    centers = kmeans_plusplus(centred, k, random_state=rng.integers(2**31), n_local_trials=1)[0]
    cluster = pairwise_distances_argmin(centred, centers)
    cost = np.square(centred - centers[cluster]).sum(1)
    factor = 16 * (np.log2(k) + 2)
    per_cluster = (2 * factor * np.bincount(cluster, cost) + 4 * cost.sum()) / np.bincount(cluster).clip(1)
    return _importance_sample(rows, factor * cost + per_cluster[cluster], size, rng)


SAMPLERS = {"uniform": uniform, "lightweight": lightweight, "Lucic": lucic}

_BICO_PROGRAM = """
import sys, time, bico, numpy
folder, size, k = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
rows, tree = numpy.load(folder + "/rows.npy"), bico.BICO(n_clusters=k, summary_size=size, random_state=0)
began = time.perf_counter()
for batch in numpy.array_split(rows, max(1, len(rows) // 100_000)):
    tree.partial_fit(batch)
took = time.perf_counter() - began
tree.partial_fit()
numpy.savez(folder + "/summary.npz", tree.coreset_points_, tree.coreset_weights_, took)
"""


def bico(rows, size, k):
    """BICO (Fichtenberger et al., 2013): its centroids, their weights, and the seconds that ingest took.

    Its licence is the GPL and it needs NumPy 1, so it is installed apart, on first use.
    """
    home = CACHE / "bico"
    if not any(home.glob("lib/*/site-packages/bico")):
        venv.create(home, with_pip=True)
        subprocess.run([home / "bin/pip", "install", "--quiet", "bico==0.1.5"], check=True, stdout=sys.stderr)
    with TemporaryDirectory() as folder:
        np.save(Path(folder, "rows.npy"), rows)
        command = [home / "bin/python", "-c", _BICO_PROGRAM, folder, str(size), str(k)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        with np.load(Path(folder, "summary.npz")) as summary:
            return tuple(summary.values())
