"""A stream's stored records, and the pure steps that change them. The caller stores the result."""

from corestream.data.items import Batch, Items, joined
from corestream.data.node import Node
from corestream.methods.cells.points.frame import MAX_COLUMNS
from corestream.methods.schedule import WeightedBudget, takes_first_pass
from corestream.methods.scheme import Scheme, scheme_for
from corestream.trees.aging import has_current_totals, is_maintenance_due
from corestream.trees.clock import WatchedClock
from corestream.trees.codec import (
    MAGIC,
    ExportedBookmark,
    Part,
    Read,
    checksum_of,
    decode_head,
    decode_items,
    decode_part,
    decode_settings,
    encode_head,
    encode_items,
    encode_settings,
    label_for,
)
from corestream.trees.deletion import Deletion, deletion_for
from corestream.trees.exports import RecordOrKey, export_records, load_record
from corestream.trees.forest import Forest
from corestream.trees.head import Head, IdPage
from corestream.trees.ingest import Prepared, prepare
from corestream.trees.lineage import includes
from corestream.trees.merging import Merge, merge_for
from corestream.trees.parts import bytes_in_memory
from corestream.trees.saved import Save, Unsave, save_for, saved_entry, saved_index
from corestream.trees.saved_parts import Saved, SavedEntry
from corestream.trees.step import Idle, Write, step
from corestream.trees.transaction import Change, Transaction
from corestream.trees.windows import Span, kept_span, span_of

__all__ = [
    "MAGIC",
    "MAX_COLUMNS",
    "Batch",
    "Change",
    "Deletion",
    "ExportedBookmark",
    "Forest",
    "Head",
    "IdPage",
    "Idle",
    "Items",
    "Merge",
    "Node",
    "Part",
    "Prepared",
    "Read",
    "RecordOrKey",
    "Save",
    "Saved",
    "SavedEntry",
    "Scheme",
    "Span",
    "Transaction",
    "Unsave",
    "WatchedClock",
    "WeightedBudget",
    "Write",
    "bytes_in_memory",
    "checksum_of",
    "decode_head",
    "decode_items",
    "decode_part",
    "decode_settings",
    "deletion_for",
    "encode_head",
    "encode_items",
    "encode_settings",
    "export_records",
    "has_current_totals",
    "includes",
    "is_maintenance_due",
    "joined",
    "kept_span",
    "label_for",
    "load_record",
    "merge_for",
    "prepare",
    "save_for",
    "saved_entry",
    "saved_index",
    "scheme_for",
    "span_of",
    "step",
    "takes_first_pass",
]
