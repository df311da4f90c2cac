"""Whether one state of a stream grew out of another, or the two are copies that have gone different ways.

A branch is a stretch of writes that cannot have been copied or rolled back in between: those of one `Stream`
object in one process, those that one run of Redis takes, or those of one writer that has found each of them
in the state before the next. A lineage is a version vector: it has an entry for the end of each branch.
"""

import struct

import xxhash

_ENTRY = struct.Struct("<Qqq")  # The branch; the stamp and the next index after its last write.
_MOST_BRANCHES = 4096


def record_write(lineage: bytes, branch: bytes, stamp: int, next_index: int) -> bytes:
    """The lineage after a write."""
    name = xxhash.xxh3_64_intdigest(branch)
    if lineage and _last(lineage)[0] == name:
        lineage = lineage[: -_ENTRY.size]
    else:
        lineage = b"".join(_ENTRY.pack(*entry) for entry in _ENTRY.iter_unpack(lineage) if entry[0] != name)
    return (lineage + _ENTRY.pack(name, stamp, next_index))[-_MOST_BRANCHES * _ENTRY.size :]


def includes(later: bytes, earlier: bytes) -> bool:
    """Whether the state with the lineage `later` is known to have had every write of `earlier`."""
    if not earlier:
        return True
    branch, stamp, _ = _last(earlier)
    return any(entry[0] == branch and entry[1] >= stamp for entry in _ENTRY.iter_unpack(later))


def shared_indices(one: bytes, other: bytes) -> int:
    """Below this, an index is known to mean the same item in both states."""
    ends = {branch: end for branch, _, end in _ENTRY.iter_unpack(other)}
    shared = (min(end, ends[branch]) for branch, _, end in _ENTRY.iter_unpack(one) if branch in ends)
    return max(shared, default=0)


def is_sound(lineage: bytes) -> bool:
    return len(lineage) % _ENTRY.size == 0 and len(lineage) <= _MOST_BRANCHES * _ENTRY.size


def _last(lineage: bytes) -> tuple[int, ...]:
    return _ENTRY.unpack(lineage[-_ENTRY.size :])
