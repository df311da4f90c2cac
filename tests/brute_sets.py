"""Small inputs of each kind that is not points, and their costs by brute force."""

from dataclasses import dataclass

import numpy as np

KINDS = ("line_sets", "point_sets", "colored", "incomplete_points")
LEVELS = np.array([-6.0, 0.0, 1.0, 7.0])


@dataclass
class Case:
    settings: dict
    values: np.ndarray

    def query(self, rng, k=4, **fields):
        """Random centres, with colours and weights if the stream has colours."""
        query = {"type": "kmeans", "centers": rng.normal(0, 5, (k, self.settings["dim"])).tolist(), **fields}
        if self.settings.get("colored"):
            query["colors"] = [0, *rng.integers(3, size=k - 1).tolist()]
            query["center_weights"] = rng.choice([0.5, 1, 3], k).tolist()
        return query

    def distances(self, query):
        """(centres, items), infinite where a centre may not serve an item."""
        if self.settings["kind"] == "line_sets":
            anchors, directions = self.values[:, :, 0].copy(), self.values[:, :, 1]
            directions = directions / np.linalg.norm(directions, axis=2, keepdims=True)
        rows = []
        for j, center in enumerate(np.array(query["centers"])):
            if self.settings["kind"] == "incomplete_points":
                unknown = np.zeros(len(center))
                if "levels" in self.settings:
                    unknown[0] = np.abs(LEVELS - center[0]).min()
                offsets = np.where(np.isnan(self.values), unknown, self.values - center)[:, None]
            elif self.settings["kind"] == "line_sets":
                offsets = anchors - center
                offsets -= directions * np.einsum("isd,isd->is", offsets, directions)[..., None]
            else:
                offsets = self.values - center
            # As (elements, items), which is quicker to reduce. fmin turns a missing one's NaN into infinity.
            each = np.fmin(np.sqrt(np.einsum("isd,isd->si", offsets, offsets, order="C")), np.inf)
            rows.append(each[query["colors"][j]] if query.get("colors") else each.min(0))
        return np.array(rows)

    def losses(self, query):
        """(centres, items)."""
        distances, scale = self.distances(query), query.get("scale") or 1
        match "distance" if query["type"] == "kcenter" else query.get("loss", "squared"):
            case "squared":
                losses = distances**2
            case "distance":
                losses = distances
            case "huber":
                losses = np.where(distances <= scale, distances**2 / 2, scale * (distances - scale / 2))
            case "tukey":
                ratio = np.minimum(distances / scale, 1)
                losses = np.where(np.isinf(distances), np.inf, scale**2 / 6 * (1 - (1 - ratio**2) ** 3))
        return losses * np.array(query.get("center_weights") or [1])[:, None]

    def cost(self, query, weights=1):
        each = self.losses(query).min(0)
        return each.max() if query["type"] == "kcenter" else (weights * each).sum()


def case(kind, n, rng, dim=3):
    """Items about five targets. Sets have one to three elements, and the first of each is on target."""
    points = rng.normal(0, 5, (n, 3, dim))
    points[:, 0] = rng.normal(0, 5, (5, dim))[rng.integers(5, size=n)] + rng.normal(0, 0.3, (n, dim))
    if kind == "incomplete_points":
        table = points[:, 0].copy()
        table[:, 0] = LEVELS[np.abs(table[:, :1] - LEVELS).argmin(1)]
        table[rng.random(table.shape) < 0.3] = np.nan
        return Case({"kind": kind, "dim": dim, "levels": {"0": LEVELS.tolist()}}, table)
    points[np.arange(3) >= rng.integers(1, 4, (n, 1))] = np.nan
    settings = {"kind": "point_sets", "dim": dim, "set_size": 3, "colored": kind == "colored"}
    if kind != "line_sets":
        return Case(settings, points)
    cameras = rng.normal(0, 20, points.shape) + 0 * points
    return Case(settings | {"kind": kind}, np.stack([cameras, points - cameras], 2))
