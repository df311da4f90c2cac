"""What a fit chooses for itself: k for planted clusters, the targets of rays, and standardized columns."""

import time

import numpy as np
from common import Table, parser, rows_of, streamed
from scenes import scene
from sklearn.cluster import KMeans

SCENES = {
    "20 targets, cameras all around": {"targets": 20},
    "20 targets, five fixed cameras": {"targets": 20, "cameras": "fixed"},
    "50 targets, a camera moving sideways, 20% strays": {
        "targets": 50,
        "cameras": "sideways",
        "noise": 2e-4,
        "clutter": 0.2,
    },
    "30 targets, a camera moving forward, sliding tracks": {
        "targets": 30,
        "cameras": "forward",
        "noise": 2e-5,
        "slide": 5,
    },
    "12 targets, two decoys, 30% strays": {"targets": 12, "decoys": 2, "clutter": 0.3},
    "15 targets, 200,000 rays": {"targets": 15, "rays": 200_000},
    "a plane, 8 targets, 20% strays": {"targets": 8, "dim": 2, "clutter": 0.2},
    "a plane, 10 targets, five fixed cameras, 30% strays": {
        "targets": 10,
        "dim": 2,
        "cameras": "fixed",
        "clutter": 0.3,
    },
}
REPEATS = 3
PLANTINGS = 20


def planted(rng, gap):
    """2 to 15 round clusters of uneven weight in 1 to 30 columns, the nearest `gap` deviations apart."""
    k = rng.integers(2, 16)
    middles = rng.random((k, rng.choice([1, 2, 3, 5, 10, 30])))
    middles *= gap / np.sort(np.linalg.norm(middles[:, None] - middles, axis=2), 1)[:, 1].min()
    shares = rng.uniform(1, 4, k)
    rows = middles[rng.choice(k, 4000, p=shares / shares.sum())]
    return rows + rng.normal(size=rows.shape), k


def clusters(options):
    table = Table("least gap, in deviations", "right k", "one off", "further off")
    rng = np.random.default_rng(options.seed)
    for gap in (6, 4, 3, 0):
        errors = []
        for _ in range(PLANTINGS):
            rows, k = planted(rng, gap)
            fit = streamed(rows).fit({"type": "kmeans", "k": {"max": 20}, "n_init": 1})
            errors.append(min(abs(len(fit.clusters) - (k if gap else 1)), 2))
        table.row(gap or "one cluster", *np.bincount(errors, minlength=3))


def search(lines, truth, most, seed):
    """The targets that have a centre within 2% of their range, the centres, and the seconds."""
    stream = streamed(lines, kind="line_sets", set_size=lines.shape[1])
    start = time.process_time()
    centers = stream.fit({"type": "kmeans", "k": {"min": 5, "max": most}, "seed": seed}).model.centers
    seconds = time.process_time() - start
    ranges = np.linalg.norm(truth[:, None] - lines[:500, 0, 0], axis=2).mean(1)
    misses = np.linalg.norm(truth[:, None] - centers, axis=2).min(1)
    return np.count_nonzero(misses < 0.02 * ranges), len(centers), seconds


def targets(options):
    table = Table("scene", "found", "centres", "seconds")

    def show(name, results):
        found, centers, seconds = zip(*results, strict=True)
        table.row(name, *(", ".join(map(str, each)) for each in (found, centers)), np.median(seconds))

    seeds = range(options.seed, options.seed + REPEATS)
    for name, settings in SCENES.items():
        show(name, [search(*scene(100 + seed, **settings), 60, seed) for seed in seeds])
    for path in sorted(options.data.glob("rays_*.npz")) if options.data else ():
        file = np.load(path)
        lines = np.stack([file["points"], file["directions"]], 1)[:, None]
        most = 60 if len(file["truth"]) < 60 else 100
        show(
            f"{path.stem}: {len(file['truth'])} targets",
            [search(lines, file["truth"], most, seed) for seed in seeds],
        )


def units(options):
    table = Table(
        "input",
        "cost over scikit-learn's",
        "error of `cost`",
        "interval holds",
        "k-center's `upper` over the truth",
    )
    for name in options.names:
        rows = rows_of(name, options)
        rows = rows / np.maximum(rows.std(0), 1e-9) * np.geomspace(1e-3, 1e3, rows.shape[1])
        stream = streamed(rows)
        fit = stream.fit({"type": "kmeans", "k": 10, "standardize": True})
        true = -fit.model.score_samples(rows).sum()
        best = KMeans(10, n_init=3, random_state=0).fit(rows / fit.model.column_scales).inertia_
        cover = stream.fit({"type": "kcenter", "k": 10, "standardize": True, "n_init": 2})
        radius = -cover.model.score_samples(rows).min()
        assert cover.lower <= radius <= cover.upper
        holds = "exact" if fit.bound == "exact" else "yes" if fit.lower <= true <= fit.upper else "no"
        table.row(name, f"{true / best:.3f}", f"{fit.cost / true - 1:+.2%}", holds, cover.upper / radius)


if __name__ == "__main__":
    arguments = parser(__doc__, ["clusters", "targets", "units"])
    arguments.add_argument("--names", nargs="+", default=["clusters", "traffic"], help="the inputs of units")
    options = arguments.parse_args()
    for part in options.inputs:
        {"clusters": clusters, "targets": targets, "units": units}[part](options)
