"""Items as the bytes of a request, and coresets from the bytes of a reply."""

import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import msgspec
import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from corestream import Coreset, InvalidInput
from corestream.arrays import Floats, Objects
from corestream.kinds import Kind
from corestream.validation import checked_ids, checked_weights
from corestream_client.session import Buffer

NPY = "application/x-npy"
NPZ = "application/x-npz"

# Long enough that a commit's cost is small beside its rows', and short enough to repeat without regret.
PART_NUMBERS = 2**22


@dataclass(frozen=True, eq=False)
class Rows:
    """Checked items, with those of weight 0."""

    kind: Kind
    values: NDArray[Any]
    weights: Floats | None = None
    ids: Objects | None = None

    def __len__(self) -> int:
        return len(self.values)

    @property
    def per_part(self) -> int:
        """The most items to send at once."""
        return max(1, PART_NUMBERS // math.prod(self.kind.item_shape))

    def part(self, start: int, end: int) -> "Rows":
        arrays = {name: each[start:end] for name, each in vars(self).items() if isinstance(each, np.ndarray)}
        return replace(self, **cast(Any, arrays))

    def body(self) -> tuple[str, Sequence[Buffer]]:
        """The media type and the bytes. Equal rows give equal bytes, as a repeated key requires."""
        values, file = np.ascontiguousarray(self.values), io.BytesIO()
        if self.weights is None and self.ids is None:
            npy.write_array_header_1_0(file, npy.header_data_from_array_1_0(values))
            return NPY, [file.getvalue(), values.reshape(-1).view(np.uint8).data]
        arrays: dict[str, Any] = {self.kind.key: values}
        if self.weights is not None:
            arrays["weights"] = self.weights
        if self.ids is not None:
            arrays["ids_json"] = np.frombuffer(msgspec.json.encode(self.ids.tolist()), np.uint8)
        np.savez(file, **arrays)
        return NPZ, [file.getbuffer()]


def checked_rows(kind: Kind, items: Any, weights: Any = None, ids: Any = None) -> Rows:
    """All of the input is checked before any is sent, so that a fault in a late part stores nothing."""
    if type(items) in (np.ndarray, np.memmap) and items.ndim > 1 and items.dtype.kind in "fiu":
        _check_by_parts(Rows(kind, items))
        values = items
    else:
        values = kind.values(items)
    count = len(values)
    return Rows(
        kind, values, None if weights is None else checked_weights(weights, count), checked_ids(ids, count)
    )


def _check_by_parts(rows: Rows) -> None:
    """The array goes as it is, so one that is narrow or lies on disk is never copied whole."""
    for start in range(0, len(rows) or 1, rows.per_part):
        try:
            rows.kind.values(rows.values[start : start + rows.per_part])
        except InvalidInput as error:
            raise renumbered(error, start) from None


def renumbered(error: InvalidInput, start: int) -> InvalidInput:
    """An error about a part, with the item's number in the whole. The part begins at item `start`."""
    return type(error)(re.sub(r"^(\w+)\[(\d+)", lambda at: f"{at[1]}[{int(at[2]) + start}", str(error)))


def read_coreset(body: bytes, kind: Kind) -> Coreset:
    with np.load(io.BytesIO(body), allow_pickle=False) as arrays:
        ids = arrays["ids"].tolist() if "ids" in arrays else None
        return Coreset(
            **{name: arrays[name].item() for name in ("version", "count", "total_weight", "exact")},
            key=kind.key,
            values=arrays[kind.key],
            weights=arrays["weights"],
            indices=arrays["indices"],
            ids=msgspec.json.decode(arrays["ids_json"].data) if "ids_json" in arrays else ids,
        )
