"""The working copy of a stream in which writes are made, and the change that a store then commits."""

import math
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from corestream.data.items import Items, by_bucket, joined
from corestream.methods.schedule import WeightedBudget
from corestream.methods.scheme import Scheme
from corestream.results import Receipt
from corestream.trees.aging import compaction_bucket, expiry_bucket, has_current_totals
from corestream.trees.budget import push_within_budget
from corestream.trees.clock import Reading, trusted_time
from corestream.trees.deletion_log import prune_log
from corestream.trees.forest import Forest, manifest_pages
from corestream.trees.head import OWN, Head, Manifest, Tree
from corestream.trees.parts import NewPart, Source, WriteBuffer
from corestream.trees.segments import add_to_trees
from corestream.trees.tree import Leaf, keys_in, push_leaf, split_into_leaves
from corestream.trees.windows import bucket_at, span_of

# With more trees in the head, updating the manifest once costs less than storing them with every write.
_MOST_TREES_IN_HEAD = 32
# Each write adds a chunk to the buffer, whose framing takes about _CHUNK_BYTES. The buffer is rewritten as
# one chunk when chunks > _FEW_CHUNKS + _FRAMING_SHARE × (bytes of its items) / _CHUNK_BYTES.
_CHUNK_BYTES = 200
_FRAMING_SHARE = 1 / 8
_FEW_CHUNKS = 4


class Change(msgspec.Struct, frozen=True):
    """What a store must write, all at once, to move from one head to the next."""

    head: Head
    made: dict[str, NewPart]
    """The new parts, by key."""
    adopted: tuple[str, ...]
    """The keys of further new parts, which the store already has on its stage."""
    dropped: tuple[str, ...]
    """The keys of the parts to remove."""
    flushed: bool
    """Whether the stored buffer must be emptied."""
    appended: Items | None
    """Items to add to the buffer, after any emptying."""
    receipts: tuple[Receipt, ...]
    """One for each write."""


class Transaction(Forest):
    """A forest that writes change. It tracks which parts come and go, and when maintenance is next due."""

    def __init__(self, scheme: Scheme, head: Head, source: Source, reading: Reading) -> None:
        self.write_buffer = WriteBuffer(source)
        super().__init__(scheme, head, self.write_buffer)
        self.now = reading.now
        self.trusted_time = trusted_time(head, reading)
        self.trusted_bucket = bucket_at(scheme.settings.window, self.trusted_time)
        self._added: set[str] = set()
        self._dropped: set[str] = set()
        self._appended: list[Items] = []
        self._flushed = False
        self._manifest_is_stale = False

    def update(self, **fields: int | float | bytes | str) -> None:
        """Sets fields of the head."""
        self.head = replace(self.head, **fields)

    def advance_stamp(self) -> None:
        """Notes that the stream's own items have changed."""
        self.update(stamp=max(self.head.stamp + 1, int(self.now * 1e6)))

    def put(self, tree: Tree) -> None:
        """Adds or replaces a tree. The caller updates the head's totals, or calls `recount`."""
        old = self.tree(tree.place)
        if (old.entries, old.leaf_index, old.segments) != (tree.entries, tree.leaf_index, tree.segments):
            self.replace_parts(keys_in(self.source, old), keys_in(self.source, tree))
        self._in_head[tree.place] = tree
        if (window := self.scheme.settings.window) is not None:
            # Compaction waits for the next bucket, so that it does not depend on how writes are grouped.
            compaction = max(compaction_bucket(self.scheme, tree), self.trusted_bucket + 1)
            if (due := min(compaction, expiry_bucket(window, tree))) < self.head.due:
                self.update(due=due)

    def remove(self, tree: Tree) -> None:
        """Removes a tree that has no items in the buffer. The caller calls `recount`."""
        self.replace_parts(keys_in(self.source, self.tree(tree.place)), set())
        self._in_head.pop(tree.place, None)
        self._in_manifest.pop(tree.place, None)

    def recount(self) -> None:
        """Sums the totals afresh, as subtraction would lose light items beside heavy ones.

        It also has the manifest rewritten, so it must follow any change of `origins` or `deletion_log`.
        """
        trees = self.trees()
        self._manifest_is_stale = True
        self.update(count=sum(t.count for t in trees), total_weight=math.fsum(t.weight for t in trees))

    def buffered_items(self) -> Items:
        """The buffer must not be empty."""
        return joined([*([] if self._flushed else self.source.buffer()), *self._appended])

    def append_to_buffer(self, items: Items) -> None:
        """The caller updates `buffered` in the items' trees."""
        self._appended.append(items)
        self.update(buffered=self.head.buffered + len(items))

    def take_buffer(self) -> Items:
        """Empties the buffer, and returns its items. The caller updates `buffered` in their trees."""
        items = self.buffered_items()
        self._appended = []
        self._flushed = True
        self.update(buffered=0, chunks=0)
        return items

    def flush_buffer(self, fewest_to_reduce: int) -> None:
        """Moves every buffered item to the tree of its bucket."""
        items = self.take_buffer()
        if self.scheme.settings.window is None:
            tree = replace(self.tree((0, OWN, False)), buffered=0)
            self.push_leaves(tree, split_into_leaves(self.scheme, items))
        else:
            self.add_to_own_trees(dict(by_bucket(items)), fewest_to_reduce, were_buffered=True)

    def push_leaves(self, tree: Tree, leaves: Sequence[Leaf], offset: int = 0) -> None:
        """Stores leaves which the tree's totals already count. `offset` is added to their indices."""
        push = push_within_budget if isinstance(self.scheme.schedule, WeightedBudget) else push_leaf
        for leaf in leaves:
            tree = push(self.scheme, self.write_buffer, tree, leaf, offset)
            self.put(tree)  # After each leaf, which frees the nodes that its carry has merged.

    def add_to_own_trees(
        self, items: dict[int, Items], fewest_to_reduce: int, were_buffered: bool = False
    ) -> None:
        """Stores items, given by bucket, which the totals of their trees already count."""
        trees = [self.tree((bucket, OWN, False)) for bucket in items]
        additions = [(tree, items[tree.bucket]) for tree in trees]
        for tree in add_to_trees(self.scheme, self.write_buffer, additions, fewest_to_reduce):
            self.put(replace(tree, buffered=0) if were_buffered else tree)

    def receipt(self, accepted: int, changed: bool = True) -> Receipt:
        """Ends a write. One that has `changed` the stream gets the next version."""
        self.update(version=self.head.version + changed)
        window = self.scheme.settings.window
        count = self.head.count
        if not has_current_totals(window, self.head, self.now):
            live = span_of(window, self.now)
            count = sum(tree.count for tree in self.trees() if tree.bucket in live)
        return Receipt(version=self.head.version, accepted=accepted, count=count)

    def finish(self, receipts: Sequence[Receipt]) -> Change:
        if self._manifest_is_stale or len(self._in_head) > _MOST_TREES_IN_HEAD:
            self._write_manifest()
        if self._appended:
            self._count_chunk()
        made = self.write_buffer.made
        return Change(
            replace(self.head, trees=tuple(self._in_head.values())),
            {key: new for key, new in made.items() if key in self._added},
            tuple(self._added - made.keys()),
            tuple(sorted(self._dropped)),
            self._flushed,
            joined(self._appended) if self._appended else None,
            tuple(receipts),
        )

    def _count_chunk(self) -> None:
        """Counts the chunk that this commit appends, and rewrites the buffer if it has too many."""
        allowed_framing = _FRAMING_SHARE * self.head.buffered * self.scheme.item_bytes
        if self.head.chunks >= _FEW_CHUNKS + allowed_framing / _CHUNK_BYTES:
            self.append_to_buffer(self.take_buffer())
        self.update(chunks=self.head.chunks + 1)

    def _write_manifest(self) -> None:
        """Moves every tree to the manifest, except the stream's own newest, which most writes go to."""
        trees = self.trees()
        newest = [tree for tree in trees if tree.origin == OWN][-1:]
        held = {(tree.bucket, tree.origin or self.head.identity) for tree in trees}
        pages = manifest_pages(
            (tree for tree in trees if tree not in newest),
            self.origins.values(),
            prune_log(self.deletion_log.values(), held, self.trusted_bucket),
        )
        keys = [self.write_buffer.put(OWN, page) for page in pages]
        if len(keys) > 1:
            keys.append(self.write_buffer.put(OWN, Manifest(pages=tuple(keys))))
        self.replace_parts(set(self.manifest), set(keys))
        self.head = replace(self.head, manifest=keys[-1] if keys else "")
        self._in_head = {tree.place: tree for tree in newest}

    def replace_parts(self, old: set[str], new: set[str]) -> None:
        """Notes that the parts with the keys `new` take the place of those with the keys `old`."""
        removed = old - new
        never_stored = removed & self._added
        restored = (new - old) & self._dropped
        for key in never_stored:
            self.write_buffer.made.pop(key, None)
        self._added -= never_stored
        self._added |= new - old - restored
        self._dropped -= restored
        self._dropped |= removed - never_stored
