"""Error of the served coreset of points, beside three samplers and BICO at the same size."""

import numpy as np
from common import Table, cached, geometric_mean, parser, rows_of, streamed
from inputs import GENERATORS
from judge import Judge
from peers import SAMPLERS, bico

K, SIZES, RUNS = 10, (200, 2000), 5
# So that no one input decides the mean.
LARGEST_GAIN = 30


def peer_errors(rows, seed):
    """The judge, and for each size the errors of the best sampler and of BICO."""
    rng = np.random.default_rng(seed)
    judge, errors = Judge(rows, K, rng), {}
    for size in SIZES:
        runs = [[judge.errors(*sample(rows, size, K, rng)) for _ in range(5)] for sample in SAMPLERS.values()]
        errors[size] = np.median(runs, 1).min(0), judge.errors(*bico(rows, size, K)[:2])
    return judge, errors


def judged(rows, seed):
    return cached(f"accuracy-{seed}", rows, lambda: peer_errors(rows, seed))


def main():
    arguments = parser(__doc__, GENERATORS)
    arguments.add_argument("--method", default="cells")
    options, gains = arguments.parse_args(), []
    table = Table(
        "input", "size", "k-means: ours", "best sampler", "BICO", "mixture: ours", "best sampler", "BICO"
    )
    for name in options.inputs:
        rows = rows_of(name, options)
        judge, peers = judged(rows, options.seed)
        streams = [streamed(rows, method=options.method, seed=options.seed + run) for run in range(RUNS)]
        for size in SIZES:
            coresets = [stream.coreset(size) for stream in streams]
            ours = np.median([judge.errors(coreset.points, coreset.weights) for coreset in coresets], 0)
            table.row(name, size, *np.column_stack([ours, *peers[size]]).ravel())
            gains.append(np.minimum(peers[size] / ours, LARGEST_GAIN))
    table = Table("times lower error than", "k-means", "mixture", "worst case")
    for peer, gain in zip(("the best sampler", "BICO"), np.swapaxes(gains, 0, 1), strict=True):
        table.row(peer, *geometric_mean(gain, 0), gain.min())


if __name__ == "__main__":
    main()
