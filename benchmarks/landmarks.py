"""Kernel k-means: the cost on held-out rows against the number of landmarks, as in the Nyström poster."""

import math

import numpy as np
from common import parser, rows_of, streamed

COUNTS = (10, 20, 40, 80, 160, 320, 640, 1280)


def main():
    options = parser(__doc__, ["embeddings"]).parse_args()
    for name in options.inputs:
        rows = np.random.default_rng(options.seed).permutation(rows_of(name, options, 60_000))
        test, train = np.split(rows, [len(rows) // 6])
        stream, root = streamed(train, seed=options.seed), math.isqrt(len(train) - 1) + 1
        request = {"type": "kernel_kmeans", "k": 10, "seed": options.seed}
        request["gamma"] = stream.fit(request).model.gamma
        costs = {
            count: -stream.fit(request | {"n_landmarks": count}).model.score_samples(test).mean()
            for count in sorted({*COUNTS, root})
        }
        least, most = min(costs.values()), max(costs.values())
        print(f"\n{name}: {len(train):,} rows, gamma {request['gamma']:.3g}\n\nlandmarks  test cost")
        for count, cost in costs.items():
            bar = "█" * (1 + round(50 * (cost - least) / (most - least or 1)))
            print(f"{count:9}  {cost:9.4f}  {bar}{'  ← √n' if count == root else ''}")


if __name__ == "__main__":
    main()
