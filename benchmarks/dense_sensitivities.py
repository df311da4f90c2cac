"""How the line-set paper's sensitivities compare with the true ones, found by brute force on small inputs."""

import numpy as np
from common import Table, parser
from paper_sets import colored_pairs, flats_of, line_pairs
from scipy.stats import spearmanr
from set_inputs import addresses, sightings

from corestream.geometry.crossings import candidate_centers
from corestream.geometry.flats import Sites
from corestream.methods.dense import dense_sensitivities, practical_constants
from corestream.methods.dense.anchors import proved_constants

COUNT, QUERIES, ROUND = 1000, 100_000, 2000


def largest_shares(flats, k, rng):
    """Each set's largest share of a query's cost: a lower bound on its sensitivity that more queries raise.

    Centres are crossings of the sets, moved by 0.001 to 100 times the spread of the data.
    """
    shares, spread = np.zeros(len(flats)), np.nanstd(flats.rows[:, :, 0])
    for _ in range(QUERIES // ROUND):
        near = candidate_centers(flats, np.ones(len(flats)), ROUND * k, rng)
        moves = rng.normal(size=near.points.shape) * spread * 10 ** rng.uniform(-3, 2, (len(near), 1))
        costs = flats.squared(Sites(near.points + moves, near.colors), k)
        shares = np.maximum(shares, (costs / costs.sum(1, keepdims=True)).max(0))
    return shares


def main():
    rng = np.random.default_rng(parser(__doc__).parse_args().seed)
    table = Table(
        "input", "k", "true total", "total, proof's constants", "total, practical",
        "largest true ÷ practical", "median", "rank correlation",
    )  # fmt: skip
    for make in (line_pairs, sightings, colored_pairs, addresses):
        flats, ones = flats_of(*make(COUNT, rng)), np.ones(COUNT)
        for k in (1, 2, 4):
            true = largest_shares(flats, k, rng)
            proved, practical = (
                dense_sensitivities(flats, ones, constants, rng).sensitivity
                for constants in (proved_constants(k), practical_constants(flats.geometry))
            )
            ratios, agreement = true / practical, spearmanr(true, practical).statistic
            totals = (true.sum(), proved.sum(), practical.sum())
            table.row(make.__name__, k, *totals, ratios.max(), np.median(ratios), agreement)


if __name__ == "__main__":
    main()
