"""Whether one state of a stream grew out of another, or the two are copies that have gone different ways.

A branch is a stretch of writes that cannot have been copied or rolled back in between: those of one `Stream`
object in one process, those that one run of Redis takes, or those of one writer that has found each of them
in the state before the next. A lineage is a version vector: it has a mark for the end of each branch.
"""

import struct

import xxhash

_MARK = struct.Struct("<Qqq")  # The branch; the stamp and the next index after its last write.
_MOST_MARKS = 4096


def marked(lineage: bytes, branch: bytes, stamp: int, next_index: int) -> bytes:
    """The lineage after a write."""
    name = xxhash.xxh3_64_intdigest(branch)
    if lineage and _last(lineage)[0] == name:
        lineage = lineage[: -_MARK.size]
    else:
        lineage = b"".join(_MARK.pack(*mark) for mark in _MARK.iter_unpack(lineage) if mark[0] != name)
    return (lineage + _MARK.pack(name, stamp, next_index))[-_MOST_MARKS * _MARK.size :]


def includes(later: bytes, earlier: bytes) -> bool:
    """Whether the first state is known to have had every write of the second."""
    if not earlier:
        return True
    branch, stamp, _ = _last(earlier)
    return any(mark[0] == branch and mark[1] >= stamp for mark in _MARK.iter_unpack(later))


def shared_indices(one: bytes, other: bytes) -> int:
    """Below this, an index is known to mean the same item in both states."""
    ends = {branch: end for branch, _, end in _MARK.iter_unpack(other)}
    shared = (min(end, ends[branch]) for branch, _, end in _MARK.iter_unpack(one) if branch in ends)
    return max(shared, default=0)


def is_sound(lineage: bytes) -> bool:
    return len(lineage) % _MARK.size == 0 and len(lineage) <= _MOST_MARKS * _MARK.size


def _last(lineage: bytes) -> tuple[int, ...]:
    return _MARK.unpack(lineage[-_MARK.size :])
