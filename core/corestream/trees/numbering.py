"""The indices that merged items get. New ones follow all that exist, and those given earlier stay."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from corestream.trees.head import Origin

Run = tuple[int, int, int]
"""(first index at the origin, first index here, length)"""

# An origin that is merged again and again, between others, gains a run each time. Past this many, all its
# items move to one new run, so that the manifest does not grow with the number of merges.
MOST_RUNS = 256


def own_runs(next_index: int, others: Iterable[Origin]) -> tuple[Run, ...]:
    """The indices that belong to no other origin."""
    taken = sorted((here, length) for origin in others for _, here, length in origin.runs)
    runs = tuple((start, start, length) for start, length in _gaps(taken, 0, next_index))
    return runs if len(runs) <= MOST_RUNS else ((0, 0, next_index),)


def assign_indices(
    arriving: Sequence[Origin], held: Mapping[str, Origin], next_index: int
) -> tuple[dict[str, tuple[Run, ...]], int]:
    """The runs of each arriving origin here, and the next free index. New items keep their order."""
    runs = {
        each.identity: list(held[each.identity].runs) if each.identity in held else [] for each in arriving
    }
    new = [  # (index in the export, origin, index at the origin, length) of each run that is not yet held
        (sent + start - there, origin.identity, start, gap)
        for origin in arriving
        for there, sent, length in origin.runs
        for start, gap in _gaps([(run[0], run[2]) for run in runs[origin.identity]], there, there + length)
    ]
    for _, identity, start, length in sorted(new):
        runs[identity].append((start, next_index, length))
        next_index += length
    result = {}
    for identity, own in runs.items():
        result[identity] = fewest = _coalesced(own)
        if len(fewest) > MOST_RUNS:
            extent = fewest[-1][0] + fewest[-1][2]
            result[identity] = ((0, next_index, extent),)
            next_index += extent
    return result, next_index


def _gaps(taken: Sequence[tuple[int, int]], start: int, stop: int) -> Iterator[tuple[int, int]]:
    """(start, length) of the parts of a range that lie outside the sorted ranges `taken`."""
    for first, length in [*taken, (stop, 0)]:
        if start < min(first, stop):
            yield start, min(first, stop) - start
        start = max(start, first + length)


def _coalesced(runs: Sequence[Run]) -> tuple[Run, ...]:
    fewer: list[Run] = []
    for there, here, length in sorted(runs):
        if fewer and there - fewer[-1][0] == here - fewer[-1][1] == fewer[-1][2]:
            fewer[-1] = (*fewer[-1][:2], fewer[-1][2] + length)
        else:
            fewer.append((there, here, length))
    return tuple(fewer)
