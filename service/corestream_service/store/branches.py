"""The branch of a stream's lineage that a commit extends. It must be new after any rollback of Redis.

Redis's replication id serves, as it is new after every start and failover. Where a server hides it, this
process writes on a branch of its own, and keeps that only while the stream still has its last commit.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from corestream.engine.runtime import Cache
from corestream.engine.storage import Head, includes
from corestream_service.config import MEGABYTE
from corestream_service.store.state import State, new_token
from corestream_service.store.trees import Outdated

_OWN = b"process "


class Branches:
    def __init__(self) -> None:
        self._last_commits: Cache[bytes, tuple[bytes, bytes]] = Cache(32 * MEGABYTE)
        """By the stream's identity: this process's own branch, and the lineage after its last commit."""

    def choose(self, state: State, replication_id: bytes) -> bytes:
        if replication_id:
            return replication_id + state.name.encode()
        if last_commit := self._last_commits.get(state.identity):
            branch, lineage = last_commit
            if includes(state.head.lineage, lineage):
                return branch
        return _OWN + new_token()

    @contextmanager
    def committing(self, state: State, branch: bytes, head: Head) -> Iterator[None]:
        """Surrounds the commit that replaces the state's head with this one."""
        try:
            yield
        except Outdated:  # It was not applied, so the last commit is still the same.
            raise
        except BaseException:  # It may have been applied, and a later rollback of it would go unnoticed.
            self._last_commits.pop(state.identity)
            raise
        if branch.startswith(_OWN) and head.lineage != state.head.lineage:
            self._last_commits.put(state.identity, (branch, head.lineage), len(head.lineage))
