"""Steps: the runs of buckets that are measured together."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from corestream.arrays import Ints
from corestream.drift.rows import Rows, joined_rows
from corestream.errors import InvalidInput
from corestream.work import checkpoint

# A reference's variation is estimated from at least this many stretches of it.
FEWEST_STEPS = 8
FEWEST_ROWS = 100
# Buckets are joined until a step has this many rows on average, and a side has at most _MOST_STEPS.
_ROWS_PER_STEP = 24
_MOST_STEPS = 512
# Steps × groups × columns of one side. Each takes about 200 bytes at the peak.
_MOST_CELLS = 500_000


@dataclass(frozen=True, eq=False)
class StoredSide:
    """The reference or the current side, as it is stored."""

    buckets: Ints
    """Those that may have rows, in order."""
    load: Callable[[Sequence[int]], Iterator[tuple[int, Rows]]]
    """Gives the rows of the wanted buckets, last first, and leaves out those that have none."""
    open_bucket: int | None = None
    """The bucket that is still being filled."""


def require_reference(steps: int, rows: float) -> None:
    if steps < FEWEST_STEPS or rows < FEWEST_ROWS:
        raise InvalidInput(
            f"the reference is too short to show how it varies: it has {rows:.0f} rows in {steps} buckets, "
            f"and needs at least {FEWEST_ROWS} rows in {FEWEST_STEPS}",
            remedy="give it a longer range, or use a window with shorter buckets",
            code="short_reference",
        )


def step_width(reference: StoredSide, current: StoredSide, reference_rows: float, cells_per_step: int) -> int:
    """The fewest buckets that give steps enough rows and bound their number, if the reference allows."""
    most = min(_MOST_STEPS, _MOST_CELLS // cells_per_step)
    width = 1
    while True:
        steps = _count_steps(reference, width)
        is_fine = (
            max(steps, _count_steps(current, width)) <= most and reference_rows >= _ROWS_PER_STEP * steps
        )
        wider = width + 1 + width // 4
        if is_fine or _count_steps(reference, wider) < 2 * FEWEST_STEPS:
            return width
        width = wider


def load_steps(side: StoredSide, width: int) -> Iterator[tuple[int, int, Rows]]:
    """Each step's first bucket, the bucket after its last, and its rows, from the last step back."""
    first = int(side.buckets[0])
    stop = int(side.buckets[-1]) + 1
    for step, parts in groupby(side.load(side.buckets.tolist()), lambda part: (part[0] - stop) // width):
        checkpoint()
        start = stop + step * width
        yield max(start, first), start + width, joined_rows([rows for _, rows in parts])


def _count_steps(side: StoredSide, width: int) -> int:
    return len(np.unique((side.buckets - side.buckets[-1] - 1) // width))
