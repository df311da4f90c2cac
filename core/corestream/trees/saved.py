"""Saving and removing models and monitors. They are parts of the stream, and are committed as nodes are."""

from collections.abc import Iterable
from dataclasses import dataclass

from corestream.errors import DamagedData, InvalidInput, NotSaved, TooLarge, shown
from corestream.limits import MAX_SAVED, MAX_SAVED_BYTES, MAX_SAVED_TOTAL_BYTES
from corestream.results import ModelInfo, Receipt, SavedInfo
from corestream.trees.forest import Forest
from corestream.trees.head import OWN
from corestream.trees.parts import WriteBuffer, fetch
from corestream.trees.saved_parts import Saved, SavedEntry, SavedIndex, Sort
from corestream.trees.transaction import Transaction
from corestream.validation.names import checked_name

_NAMES_SHOWN = 12
# The index holds every description, and is rewritten with each change.
_MOST_DESCRIPTION_BYTES = 2**18
_DESCRIPTIONS: dict[Sort, type[SavedInfo]] = {"model": ModelInfo, "monitor": SavedInfo}


def saved_index(forest: Forest) -> SavedIndex:
    return fetch(forest.source, SavedIndex, [forest.head.saved])[0] if forest.head.saved else SavedIndex()


def saved_entry(forest: Forest, sort: Sort, name: object) -> SavedEntry:
    """Raises NotSaved if there is none."""
    index = saved_index(forest)
    if (entry := index.find(sort, checked_name(sort, name))) is None:
        names = [each.name for each in index.of(sort)]
        listed = ", ".join(names[:_NAMES_SHOWN]) + (" and more" if len(names) > _NAMES_SHOWN else "")
        raise NotSaved(
            f"the stream has no {sort} named {shown(name)}; it has {listed or 'none'}", code=f"unknown_{sort}"
        )
    return entry


def load_saved(forest: Forest, entry: SavedEntry) -> Saved:
    return fetch(forest.source, Saved, [entry.key], cache=False)[0]


def put_saved(write_buffer: WriteBuffer, record: Saved) -> SavedEntry:
    return SavedEntry(
        record.sort, record.name, write_buffer.put(OWN, record), record.size, record.description
    )


@dataclass(frozen=True, eq=False)
class Save:
    """Its receipt's `accepted` is 1 if the name was free, and 0 if it replaced something."""

    entry: SavedEntry
    made: WriteBuffer

    def apply(self, transaction: Transaction) -> Receipt:
        index = saved_index(transaction)
        replaced = index.find(self.entry.sort, self.entry.name)
        others = [entry for entry in index.entries if entry is not replaced]
        _check_room(others, self.entry)
        transaction.write_buffer.made.update(self.made.made)
        _replace_index(transaction, index, [*others, self.entry])
        return transaction.receipt(int(replaced is None), changed=False)


def save_for(record: Saved) -> Save:
    """Checks and encodes the record, which does not depend on what the stream holds."""
    check_saved(record)
    made = WriteBuffer()
    return Save(put_saved(made, record), made)


def check_saved(record: Saved) -> None:
    """Checks what a listing relies on. The body is checked whenever it is parsed."""
    checked_name(record.sort, record.name)
    if record.size > (most := MAX_SAVED_BYTES[record.sort]):
        raise TooLarge(f"the {record.sort} takes {record.size:,} bytes as JSON; the limit is {most:,}")
    if len(record.description) > _MOST_DESCRIPTION_BYTES:
        raise TooLarge(
            f"the {record.sort}'s columns and filter take more than {_MOST_DESCRIPTION_BYTES:,} bytes"
        )
    try:
        description = _DESCRIPTIONS[record.sort].model_validate_json(record.description)
    except ValueError:
        description = None
    if description is None or description.name != record.name or len(record.percentiles) % 32:
        raise DamagedData(f"the {record.sort} {record.name} is malformed")


@dataclass(frozen=True)
class Unsave:
    sort: Sort
    name: str

    def apply(self, transaction: Transaction) -> Receipt:
        removed = saved_entry(transaction, self.sort, self.name)
        index = saved_index(transaction)
        _replace_index(transaction, index, [entry for entry in index.entries if entry != removed])
        return transaction.receipt(0, changed=False)


def adopt_saved(transaction: Transaction, arriving: Iterable[SavedEntry]) -> None:
    """Takes those of a merge whose names are free. One that has no room is left out, and stops nothing."""
    index = saved_index(transaction)
    entries = list(index.entries)
    for entry in arriving:
        if index.find(entry.sort, entry.name) is None:
            try:
                _check_room(entries, entry)
            except InvalidInput:
                continue
            entries.append(entry)
    if len(entries) > len(index.entries):
        _replace_index(transaction, index, entries)


def _check_room(others: list[SavedEntry], entry: SavedEntry) -> None:
    sort = entry.sort
    if sum(each.sort == sort for each in others) >= MAX_SAVED[sort]:
        raise TooLarge(
            f"the stream has {MAX_SAVED[sort]} {sort}s, which is the limit", remedy="delete or replace one"
        )
    if (total := entry.size + sum(each.size for each in others)) > MAX_SAVED_TOTAL_BYTES:
        raise TooLarge(
            f"the stream's models and monitors would take {total:,} bytes; "
            f"the limit is {MAX_SAVED_TOTAL_BYTES:,}",
            remedy="delete a model",
        )


def _replace_index(transaction: Transaction, old: SavedIndex, entries: list[SavedEntry]) -> None:
    new = SavedIndex(tuple(sorted(entries, key=lambda entry: (entry.sort, entry.name))))
    key = transaction.write_buffer.put(OWN, new) if entries else ""
    transaction.replace_parts(_keys(transaction.head.saved, old), _keys(key, new))
    transaction.update(saved=key, monitors=len(new.of("monitor")))


def _keys(key: str, index: SavedIndex) -> set[str]:
    return {key, *(entry.key for entry in index.entries)} - {""}
