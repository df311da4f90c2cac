"""The store of a stream that lives in this process."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from corestream.data.items import Items, joined
from corestream.trees.codec import Part
from corestream.trees.head import Head
from corestream.trees.transaction import Change


@dataclass(eq=False)
class MemoryStore:
    head: Head
    stored: Mapping[str, Part] = field(default_factory=dict)
    """The parts by key. The mapping is replaced and never changed, so that readers can hold on to it."""
    chunks: list[Items] = field(default_factory=list)
    """The buffer."""

    def parts(self, keys: Sequence[str], cache: bool = True) -> Sequence[Part]:
        return [self.stored[key] for key in keys]

    def buffer(self) -> Sequence[Items]:
        self.chunks = [joined(self.chunks)] if self.chunks else []
        return self.chunks

    def frozen(self) -> "MemoryStore":
        """A copy that later changes do not reach."""
        return MemoryStore(self.head, self.stored, list(self.buffer()))

    def apply(self, change: Change) -> None:
        self.head = change.head
        if change.made or change.dropped:
            stored = {**self.stored, **{key: new.part for key, new in change.made.items()}}
            for key in change.dropped:
                del stored[key]
            self.stored = stored
        if change.flushed:
            self.chunks = []
        if change.appended is not None:
            self.chunks.append(change.appended.copied())  # The caller may reuse its array.
