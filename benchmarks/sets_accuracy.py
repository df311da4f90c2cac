"""Sets, lines and incomplete rows: the served coreset's error, the k-center bounds and the k-means fit."""

import numpy as np
from common import Table, geometric_mean, parser, streamed
from set_inputs import INPUTS

from corestream import Stream

K, COUNT, SIZES, QUERIES = 8, 100_000, (200, 2000), 40
METHODS = ("cells", "sensitivity", "uniform")


def filled(settings, items, **more):
    return streamed(items, **{name: value for name, value in settings.items() if name != "dim"}, k=K, **more)


def queries_for(settings, items, rng):
    """Half are fitted on 100 to 1,000 items. The rest have those centres, moved by up to their own spread."""
    queries = []
    for size in np.geomspace(100, 1000, QUERIES // 2).astype(int):
        small = Stream(**settings, k=K)
        small.add(items[rng.choice(len(items), size)])
        model = small.fit({"type": "kmeans", "n_init": 1}).model
        centers = np.array(model.centers)
        if model.colors and 0 not in model.colors:
            continue
        shaken = centers + rng.normal(size=centers.shape) * centers.std(0) * rng.random()
        queries += [model, model.model_copy(update={"centers": shaken.tolist()})]
    return queries


def distances(query, items, settings):
    """Each item's distance, under the same definition that evaluate uses."""
    return np.abs(query.model_copy(update={"loss": "distance"}).score_samples(items, settings))


def main():
    options = parser(__doc__, INPUTS).parse_args()
    accuracy, others = [], []
    for name in options.inputs:
        rng = np.random.default_rng(options.seed)
        settings, items = INPUTS[name](COUNT, rng)
        streams = {method: filled(settings, items, method=method, seed=options.seed) for method in METHODS}
        stream, queries = streams["cells"], queries_for(settings, items, rng)
        table = np.array([distances(query, items, stream.settings) for query in queries])
        for size in SIZES:
            coresets = [each.coreset(size) for each in streams.values()]
            errors = [
                np.abs(costs[:, coreset.indices] @ coreset.weights / costs.sum(1) - 1).max()
                for costs in (table**2, table)
                for coreset in coresets
            ]
            accuracy.append(
                (name, size, *errors[:3], min(errors[1:3]) / errors[0], min(errors[4:]) / errors[3])
            )

        bounds = [
            stream.evaluate({"type": "kcenter", "centers": q.centers, "colors": q.colors}) for q in queries
        ]
        lower, upper = np.array([(bound.lower, bound.upper) for bound in bounds]).T / table.max(1)
        whole = Stream(**settings, k=K, size=COUNT)
        whole.add(items)
        costs = [
            (distances(s.fit({"type": "kmeans"}).model, items, s.settings) ** 2).sum()
            for s in (stream, whole)
        ]
        others.append((name, lower.min(), np.median(upper), upper.max(), f"{costs[0] / costs[1]:.4f}"))
        assert lower.max() <= 1 <= upper.min(), "a bound on the radius does not hold"

    table = Table("input", "size", *METHODS, "gain", "gain, `distance` loss")
    for row in accuracy:
        table.row(*row)
    table.row("geometric mean", "", *geometric_mean([row[2:] for row in accuracy], 0))
    table = Table("input", "lower, worst", "upper, median", "upper, worst", "fit, over a fit on all items")
    for row in others:
        table.row(*row)


if __name__ == "__main__":
    main()
