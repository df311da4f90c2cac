"""The in-process store."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from corestream.data.items import Items, joined
from corestream.trees.codec import Part
from corestream.trees.forest import Change
from corestream.trees.head import Head


@dataclass(eq=False)
class Memory:
    head: Head
    stored: Mapping[str, Part] = field(default_factory=dict)
    """Replaced and never changed, so that readers can hold on to it."""
    chunks: list[Items] = field(default_factory=list)

    def parts(self, keys: Sequence[str], keep: bool = True) -> Sequence[Part]:
        return [self.stored[key] for key in keys]

    def pending(self) -> Sequence[Items]:
        self.chunks = [joined(self.chunks)] if self.chunks else []
        return self.chunks

    def frozen(self) -> "Memory":
        """A copy that later changes do not reach."""
        return Memory(self.head, self.stored, list(self.pending()))

    def apply(self, change: Change) -> None:
        self.head = change.head
        if change.made or change.dropped:
            stored = {**self.stored, **{key: made.part for key, made in change.made.items()}}
            for key in change.dropped:
                del stored[key]
            self.stored = stored
        if change.flushed:
            self.chunks = []
        if change.appended is not None:
            self.chunks.append(change.appended.copied())  # The caller may reuse its buffer.
