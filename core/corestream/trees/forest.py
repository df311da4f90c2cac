"""All the trees of one state of a stream, as its head and its manifest list them."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from corestream.methods.scheme import Scheme
from corestream.trees.head import OWN, Head, LoggedDeletions, Manifest, Origin, Place, Tree
from corestream.trees.parts import Source, fetch

# A manifest has a page for each aligned run of this many buckets. A commit stores only those that changed.
_BUCKETS_PER_PAGE = 32


class Forest:
    """The manifest is read only when it is needed, which a write to the newest tree does not."""

    def __init__(self, scheme: Scheme, head: Head, source: Source) -> None:
        self.scheme = scheme
        self.head = head
        self.source = source
        self._in_head = {tree.place: tree for tree in head.trees}

    @cached_property
    def manifest(self) -> dict[str, Manifest]:
        """The manifest and its pages, by key."""
        if not self.head.manifest:
            return {}
        (root,) = fetch(self.source, Manifest, [self.head.manifest])
        pages = fetch(self.source, Manifest, root.pages)
        return {self.head.manifest: root, **dict(zip(root.pages, pages, strict=True))}

    @cached_property
    def origins(self) -> dict[str, Origin]:
        """By identity, in the order in which they were first merged."""
        return {origin.identity: origin for page in self.manifest.values() for origin in page.origins}

    @cached_property
    def deletion_log(self) -> dict[tuple[int, str], LoggedDeletions]:
        """By bucket and origin."""
        entries = (entry for page in self.manifest.values() for entry in page.deletion_log)
        return {(entry.bucket, entry.origin): entry for entry in entries}

    @cached_property
    def _in_manifest(self) -> dict[Place, Tree]:
        return {tree.place: tree for page in self.manifest.values() for tree in page.trees}

    def tree(self, place: Place) -> Tree:
        """An empty one if the stream has none there."""
        return self._in_head.get(place) or self._in_manifest.get(place) or Tree(*place)

    def trees(self) -> list[Tree]:
        """By bucket, then by origin with the stream's own last."""
        ranks = {identity: rank for rank, identity in enumerate([*self.origins, OWN])}
        every = (self._in_manifest | self._in_head).values()
        return sorted(every, key=lambda tree: (tree.bucket, ranks[tree.origin], tree.from_buffer))


def manifest_pages(
    trees: Iterable[Tree], origins: Iterable[Origin], deletion_log: Iterable[LoggedDeletions]
) -> list[Manifest]:
    """One page for the origins, if there are any, and one for each run of buckets that has something."""
    runs: defaultdict[int, tuple[list[Tree], list[LoggedDeletions]]] = defaultdict(lambda: ([], []))
    for tree in trees:
        runs[tree.bucket // _BUCKETS_PER_PAGE][0].append(tree)
    for entry in deletion_log:
        runs[entry.bucket // _BUCKETS_PER_PAGE][1].append(entry)
    pages = [Manifest(origins=tuple(origins))]
    pages += [Manifest(tuple(runs[run][0]), deletion_log=tuple(runs[run][1])) for run in sorted(runs)]
    return [page for page in pages if page != Manifest()]
