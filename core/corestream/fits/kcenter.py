"""k-center, with centres that are real items."""

from typing import Literal

import numpy as np

from corestream.fits.base import Fit, Found, Job, too_few_items
from corestream.numerics.balls import covering_balls
from corestream.queries import KCenterQuery


class KCenterFit(Fit):
    """Real items such that no item is far from the nearest of them."""

    type: Literal["kcenter"] = "kcenter"

    def search(self, job: Job) -> Found:
        values = job.items.values
        job.work.spend(values.size * job.k)
        rows, _ = covering_balls(values, np.zeros(len(values)), job.k)
        return Found(KCenterQuery(centers=values[rows].tolist()), notes=too_few_items(job.k, len(rows)))
