"""All the trees of a stream, and the working copy of them in which a write is made."""

import math
from collections.abc import Sequence
from functools import cached_property

import msgspec
from msgspec.structs import replace

from corestream.data.items import Items, by_bucket, joined
from corestream.methods.scheme import Scheme
from corestream.results import Receipt
from corestream.trees.head import OWN, Head, Origin, Place, Shelf, Tree
from corestream.trees.parts import Made, Source, Workshop, fetched
from corestream.trees.tree import Leaf, keys_in, pushed

# With more trees in the head, rewriting the shelf once costs less than carrying them through every write.
_MOST_IN_HEAD = 64


class Forest:
    """One state of a stream. The shelf is read only when it is needed."""

    def __init__(self, scheme: Scheme, head: Head, source: Source) -> None:
        self.scheme, self.head, self.source = scheme, head, source
        self._recent = {tree.place: tree for tree in head.trees}

    @cached_property
    def _shelf(self) -> Shelf:
        return fetched(self.source, Shelf, [self.head.shelf])[0] if self.head.shelf else Shelf()

    @cached_property
    def _shelved(self) -> dict[Place, Tree]:
        return {tree.place: tree for tree in self._shelf.trees}

    @cached_property
    def origins(self) -> dict[str, Origin]:
        """In the order in which they first came."""
        return {origin.identity: origin for origin in self._shelf.origins}

    def tree(self, place: Place) -> Tree:
        return self._recent.get(place) or self._shelved.get(place) or Tree(*place)

    def trees(self) -> list[Tree]:
        """By bucket, then by origin with the stream's own last."""
        ranks = {identity: rank for rank, identity in enumerate([*self.origins, OWN])}
        every = (self._shelved | self._recent).values()
        return sorted(every, key=lambda tree: (tree.bucket, ranks[tree.origin], tree.loose))


class Change(msgspec.Struct, frozen=True):
    """What a store must write, all at once, to move from one head to the next."""

    head: Head
    made: dict[str, Made]
    adopted: tuple[str, ...]
    """The keys of new parts that the store has on its stage."""
    dropped: tuple[str, ...]
    flushed: bool
    """Whether the stored pending items must be removed."""
    appended: Items | None
    """Items to add to the pending ones, after any flush."""
    receipts: tuple[Receipt, ...]
    """One for each write."""


class Draft(Forest):
    """The working state of one step. It keeps account of the parts that come and go, and of the totals."""

    def __init__(self, scheme: Scheme, head: Head, source: Source, now: float) -> None:
        self.shop, self.now = Workshop(source), now
        super().__init__(scheme, head, self.shop)
        self._added: set[str] = set()
        self._dropped: set[str] = set()
        self._appended: list[Items] = []
        self._flushed = self._rearranged = False

    def update(self, **fields: int | float) -> None:
        self.head = replace(self.head, **fields)

    def stamp(self) -> None:
        """Notes that the stream's own items have changed."""
        self.update(stamp=max(self.head.stamp + 1, int(self.now * 1e6)))

    def put(self, tree: Tree) -> None:
        """Call `recount` too, unless the head's totals are kept right in another way."""
        old = self.tree(tree.place)
        if (old.entries, old.ledger) != (tree.entries, tree.ledger):
            self._swap(keys_in(self.shop, old), keys_in(self.shop, tree))
        self._recent[tree.place] = tree

    def remove(self, tree: Tree) -> None:
        """The tree must have no pending items. Call `recount` too."""
        self._swap(keys_in(self.shop, self.tree(tree.place)), set())
        self._recent.pop(tree.place, None)
        self._shelved.pop(tree.place, None)

    def recount(self) -> None:
        """Sums the totals afresh, as subtraction would lose light items beside heavy ones."""
        trees, self._rearranged = self.trees(), True
        self.update(count=sum(t.count for t in trees), total_weight=math.fsum(t.weight for t in trees))

    def hold(self, items: Items) -> None:
        """Adds pending items, which their trees' `waiting` must count already."""
        self._appended.append(items)
        self.update(pending=self.head.pending + len(items))

    def pending(self) -> Items:
        """There must be some."""
        return joined([*([] if self._flushed else self.shop.pending()), *self._appended])

    def clear_pending(self) -> None:
        self._appended, self._flushed = [], True
        self.update(pending=0)

    def flush(self) -> None:
        """Makes the pending items of each bucket a leaf of its tree."""
        for bucket, items in by_bucket(self.pending()):
            tree = replace(self.tree((bucket, OWN, False)), waiting=0)
            self.put(pushed(self.scheme, self.shop, tree, Leaf(items)))
        self.clear_pending()

    def receipt(self, accepted: int, changed: bool = True) -> Receipt:
        self.update(version=self.head.version + changed)
        return Receipt(version=self.head.version, accepted=accepted, count=self.head.count)

    def change(self, receipts: Sequence[Receipt]) -> Change:
        if self._rearranged or len(self._recent) > _MOST_IN_HEAD:
            self._reshelve()
        return Change(
            replace(self.head, trees=tuple(self._recent.values())),
            {key: made for key, made in self.shop.made.items() if key in self._added},
            tuple(self._added - self.shop.made.keys()),
            tuple(sorted(self._dropped)),
            self._flushed,
            joined(self._appended) if self._appended else None,
            tuple(receipts),
        )

    def _reshelve(self) -> None:
        """Leaves only the stream's own newest tree in the head."""
        trees = self.trees()
        newest = [tree for tree in trees if tree.origin == OWN][-1:]
        shelf = Shelf(tuple(tree for tree in trees if tree not in newest), tuple(self.origins.values()))
        key = self.shop.put(OWN, shelf) if shelf != Shelf() else ""
        self._swap({self.head.shelf} - {""}, {key} - {""})
        self.head, self._recent = replace(self.head, shelf=key), {tree.place: tree for tree in newest}

    def _swap(self, old: set[str], new: set[str]) -> None:
        gone, come = old - new, new - old
        short_lived, back = gone & self._added, come & self._dropped
        for key in short_lived:
            self.shop.made.pop(key, None)
        self._added -= short_lived
        self._added |= come - back
        self._dropped -= back
        self._dropped |= gone - short_lived
