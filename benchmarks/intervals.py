"""How often 95% intervals hold, and how wide they are, for given queries and for fitted models."""

import numpy as np
from common import Table, parser, rows_of, streamed
from set_inputs import INPUTS

from corestream import Stream
from corestream.methods import METHODS

DEFAULTS = ["towns", "walk", "planes", "ledger", "clusters", *INPUTS]


def types_for(settings):
    return ["kmeans"] if "kind" in settings else ["kmeans", "gmm", "hyperplanes", "kernel_kmeans"]


def queries_for(items, settings, count, rng):
    """Models with 2 to 12 parts, each fitted on a few hundred or thousand random items."""
    types = types_for(settings)
    for i in range(count):
        stream = Stream(**settings)
        stream.add(rng.choice(items, int(rng.choice([300, 1000, 3000]))))
        request = {"type": types[i % len(types)], "k": int(rng.integers(2, 13)), "n_init": 1}
        if request["type"] == "gmm":
            request["variance_floor"] = 10 ** rng.uniform(-7, -2)
        if settings.get("colored"):  # A centre of the first colour can serve every set.
            request |= {"init": rng.choice(items[:, 0], request["k"]), "colors": np.arange(request["k"]) % 3}
        yield stream.fit(request).model


def true_cost(model, items, stream):
    return -model.score_samples(items, stream.settings).sum()


def outcome(model, reply, truth):
    """The model's type, whether the interval holds, and the error over the interval's reach on that side."""
    reach = reply.upper - reply.cost if truth > reply.cost else reply.cost - reply.lower
    return model.type, reply.lower <= truth <= reply.upper, abs(truth - reply.cost) / (reach or np.inf)


def figures(outcomes):
    """The share that holds, and the factor by which intervals could shrink and still hold 95% of the time."""
    if not outcomes:
        return "", ""
    held, errors = np.transpose([each[1:] for each in outcomes])
    return f"{held.mean():.1%} of {len(held)}", 1 / np.quantile(errors, 0.95)


def main():
    arguments = parser(__doc__, DEFAULTS)
    arguments.add_argument("--method", default="cells")
    arguments.add_argument("--items", type=int, default=70_000)
    arguments.add_argument("--size", type=int, default=250)
    arguments.add_argument("--streams", type=int, default=6)
    options = arguments.parse_args()
    table = Table("input", "queries held", "width over needed", "fits held", "width over needed")
    all_given, all_fitted = [], []
    for name in options.inputs:
        rng = np.random.default_rng(options.seed)
        if name in INPUTS:
            settings, items = INPUTS[name](options.items, rng)
        else:
            items = rows_of(name, options, options.items)
            settings = {"dim": items.shape[1]}
        if options.method not in METHODS[settings.get("kind", "points")]:
            continue
        queries, truths, given, fitted = list(queries_for(items, settings, 16, rng)), [], [], []
        others = {key: value for key, value in settings.items() if key != "dim"}
        for seed in range(options.streams):
            stream = streamed(items, size=options.size, method=options.method, seed=seed, **others)
            truths = truths or [true_cost(query, items, stream) for query in queries]
            given += [
                outcome(query, stream.evaluate(query), truth)
                for query, truth in zip(queries, truths, strict=True)
            ]
            for kind, k in zip(types_for(settings) * 4, np.roll([3, 6, 10, 20], seed), strict=False):
                fit = stream.fit({"type": kind, "k": int(k), "n_init": 2, "seed": seed})
                fitted.append(outcome(fit.model, fit, true_cost(fit.model, items, stream)))
        table.row(name, *figures(given), *figures(fitted))
        all_given += given
        all_fitted += fitted
    for kind in sorted({each[0] for each in all_given}):
        given, fitted = ([each for each in some if each[0] == kind] for some in (all_given, all_fitted))
        table.row(f"all of type `{kind}`", *figures(given), *figures(fitted))
    table.row("all", *figures(all_given), *figures(all_fitted))


if __name__ == "__main__":
    main()
