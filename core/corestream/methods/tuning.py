"""The tuning of `cells`. `benchmarks/ablation.py` measures what each term earns."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    # Embed and stratify points.
    raw_share: float = 0.6
    """A squared distance is this × the raw one + (1 - this) × the standardised one."""
    cell_rows: int = 6
    """There is a cell for each this × (d + 3) sampled rows, as it is raked on at least d + 3 features."""
    max_cells: int = 256
    """At most 256, as a label has 8 bits."""
    components: int = 10
    """The most that a pilot mixture has."""
    extra_pilots: float = 6
    """There are 1 + this × the square of the share of the rows that is kept. A pilot can miss a thin
    component, and a merge would then lose the strays of all the leaves below it."""

    # Score. The sensitivity is a weighted mean of terms that each sum to 1 over the items. w is the weight.
    weight: float = 1
    """w."""
    cost: float = 2
    """w × the squared distance from the mean of the item's cell, in raw units."""
    leverage: float = 1
    """w × (1 + the squared Mahalanobis distance from the mean of the item's cell). This bounds the item's
    share of the cell's squared distance to any one hyperplane, which is what a thin Gaussian measures."""
    cell_power: float = 0.25
    """A cell's part of that term grows as its weight to this power. 1 treats items alike, and 0 cells."""
    rarity: float = 1
    """For points: w / the weight of all rows that cost the pilot mixture as much, to a power of two, or more.
    One extreme outlier hides the leverage of a hundred mild ones, but not their rarity."""
    pairs: float = 3
    """For points: the rarity of the row's combinations of flags and counts (`points/pairs.py`)."""
    pilot_cost: float = 4
    """For sets: w × the item's largest share of any pilot query's cost."""

    # Sample.
    extremes: float = 0.016
    """For points: this share of a node is kept for certain by each of four rankings: the leverage, and
    the costs of the pilot mixture and of two rough k-means. It serves `outliers`, and is no gain for sums."""
    samples_per_leaf: float = 3
    """A node's k-d order is as fine as this many sampled items."""
    landmarks: int = 6
    """Sets are ordered by their distances to this many of the cells' centres, and as many random ones."""

    # Calibrate.
    rows_per_feature: float = 2.5
    """A cell needs this many sampled items for each feature after the first."""
    max_quadratic_columns: int = 12
    """With more coordinates, their squares and products are not features."""
    ridge: float = 0.5
    """The penalty on a cell's feature is about this × the features of its tier / the sampled items."""
    pilot_ridge: float = 0.05
    """For sets: the penalty on the cost of each pilot query."""

    # The pool of points' served coreset.
    kmeans_queries: int = 200
    mixture_queries: int = 160
    pool_work: float = 3e5
    """A family that would take more multiply-adds for each row has fewer queries, of fewer parts."""
