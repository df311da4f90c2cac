"""What a crash leaves among the embedded Redis's files, and Redis does not clear itself."""

from pathlib import Path

_BLOCK_BYTES = 65_536


def clear_leftovers(directory: Path) -> bool:
    """Call it while no Redis runs there. Returns whether a file had to be cut."""
    for abandoned in directory.glob("temp-rewriteaof-*.aof"):
        abandoned.unlink(missing_ok=True)
    return sum(map(_trim_trailing_zeros, directory.glob("appendonlydir/*.incr.aof"))) > 0


def _trim_trailing_zeros(path: Path) -> int:
    """Truncates the file after its last byte that is not zero, and returns the number of bytes cut.

    A power cut can leave zeros where a commit was being written, and Redis refuses to load those. Every
    whole command ends in a line break, so none is touched.
    """
    with open(path, "r+b") as file:
        size = end = path.stat().st_size
        while end:
            start = file.seek(max(end - _BLOCK_BYTES, 0))
            end = start + len(file.read(end - start).rstrip(b"\0"))
            if end > start:
                break
        if end < size:
            file.truncate(end)
    return size - end
