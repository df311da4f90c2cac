"""Reading sets as users send them, and naming the place of a fault."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, ClassVar, NoReturn

import msgspec
import numpy as np
from numpy.typing import DTypeLike, NDArray

from corestream.arrays import Reals
from corestream.errors import InvalidInput, TooLarge
from corestream.geometry.flats import Geometry
from corestream.limits import MAX_MAGNITUDE, MAX_PADDED_NUMBERS
from corestream.validation.checks import check_range, item_array, real_array, shown
from corestream.work import Demand, reserve

_LISTS = (list, tuple, np.ndarray)


class Line(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    point: list[float]
    direction: list[float]


@dataclass(frozen=True)
class PointSetReader:
    key: str
    geometry: Geometry

    _noun: ClassVar[str] = "point"
    """What one element is called."""
    _parts: ClassVar[tuple[tuple[str, ...], ...]] = ((),)
    """The path from an element to each of its vectors."""

    @property
    def item_shape(self) -> tuple[int, ...]:
        size, dim = self.geometry.set_size, self.geometry.dim
        return (size, 2, dim) if self.geometry.lines else (size, dim)

    def values(self, data: Any) -> Reals:
        ragged = isinstance(data, list | tuple) or (getattr(data, "dtype", None) == "O" and data.ndim == 1)
        values = self._from_list(data) if ragged else self._from_array(item_array(self.key, data))
        rows = self.geometry.rows(values)
        if fault := _first_fault(rows):
            item, element = fault
            self._refuse_element(rows[item], item, element)
        return values

    def _padding(self, count: int, dtype: DTypeLike = np.float64) -> Reals:
        numbers = math.prod(self.item_shape)
        if count * numbers > MAX_PADDED_NUMBERS:
            raise TooLarge(
                f"{self.key} has {count} sets, each stored as {numbers} numbers; "
                f"send at most {MAX_PADDED_NUMBERS // numbers} sets in one batch"
            )
        reserve(Demand(memory=8 * count * numbers))
        return np.full((count, *self.item_shape), np.nan, dtype)

    def _from_array(self, array: Reals) -> Reals:
        size, *element_shape = self.item_shape
        if array.shape == (0,):
            return self._padding(0)
        if list(array.shape[2:]) != element_shape:
            raise InvalidInput(
                f"{self.key} has shape {array.shape}; the stream takes sets of m {self._noun}s, "
                f"in the shape (n, m, {', '.join(map(str, element_shape))})",
                code="wrong_width",
            )
        if array.shape[1] == size:
            return array
        values = self._padding(len(array), array.dtype)
        if len(array):
            self._check_length(0, array.shape[1])
            values[:, : array.shape[1]] = array
        return values

    def _from_list(self, sets: Sequence[Any]) -> Reals:
        size = self.geometry.set_size
        try:
            lengths = np.fromiter(map(len, sets), np.int64, len(sets))
            vectors = self._vectors(list(chain.from_iterable(sets)))
            widths = set(map(len, vectors))
            numbers = real_array(self.key, list(chain.from_iterable(vectors)))
        except (TypeError, InvalidInput):
            self._refuse_form(sets)
        if (
            ((lengths < 1) | (lengths > size)).any()
            or widths - {self.geometry.dim}
            or numbers.ndim > 1
            or not all(issubclass(kind, _LISTS) for kind in set(map(type, chain(sets, vectors))))
        ):
            self._refuse_form(sets)
        values = self._padding(len(sets))
        values[np.arange(size) < lengths[:, None]] = numbers.reshape(-1, *self.item_shape[1:])
        return values

    def _vectors(self, elements: list[Any]) -> list[Any]:
        """The vectors of the elements, in order, or a TypeError."""
        return elements

    def _check_length(self, item: int, length: int) -> None:
        if not length:
            raise InvalidInput(f"is empty; a set needs at least one {self._noun}", path=(self.key, item))
        if length > self.geometry.set_size:
            raise InvalidInput(
                f"has {length} {self._noun}s; the stream's set_size is {self.geometry.set_size}",
                path=(self.key, item),
            )

    def _refuse_form(self, sets: Sequence[Any]) -> NoReturn:
        """Finds the first thing that keeps `sets` from being read in bulk."""
        for i, item in enumerate(sets):
            if not _is_list(item):
                raise InvalidInput(
                    f"is {shown(item)}; it must be a list of {self._noun}s", path=(self.key, i)
                )
            self._check_length(i, len(item))
            for e, element in enumerate(item):
                path = (self.key, i, e)
                try:
                    vectors = self._vectors([element])
                except TypeError:
                    raise InvalidInput(
                        f"is {shown(element)}; it must have a point and a direction, and nothing else",
                        path=path,
                    ) from None
                for part, vector in zip(self._parts, vectors, strict=True):
                    _check_vector(path + part, vector, self.geometry.dim)
        raise InvalidInput(f"{self.key} must be a list of sets of {self._noun}s")

    def _refuse_element(self, rows: Reals, item: int, element: int) -> NoReturn:
        if np.isnan(rows).all():
            self._check_length(item, 0)
        path = (self.key, item, element)
        for part, vector in zip(self._parts, rows[element], strict=True):
            check_range(path + part, vector)
        raise InvalidInput("is all zeros; a line needs a direction", path=(*path, "direction"))


class LineSetReader(PointSetReader):
    _noun = "line"
    _parts = (("point",), ("direction",))

    def _vectors(self, elements: list[Any]) -> list[Any]:
        vectors: list[Any] = []
        for line in elements:
            if type(line) is Line:
                vectors += line.point, line.direction
            elif isinstance(line, Mapping) and line.keys() == {"point", "direction"}:
                vectors += line["point"], line["direction"]
            elif _is_list(line) and len(line) == 2:
                vectors += line[0], line[1]
            else:
                raise TypeError
        return vectors


def _is_list(value: Any) -> bool:
    return isinstance(value, _LISTS) and getattr(value, "ndim", 1) > 0


def _check_vector(path: tuple[str | int, ...], vector: Any, dim: int) -> None:
    if not _is_list(vector):
        raise InvalidInput(f"is {shown(vector)}; it must be a list of {dim} numbers", path=path)
    if len(vector) != dim:
        raise InvalidInput(
            f"has {len(vector)} values; the stream has {dim} columns", path=path, code="wrong_width"
        )
    if real_array(path, vector).ndim > 1:
        raise InvalidInput(f"is {shown(vector[0])}; it must be a number", path=(*path, 0))


def _first_fault(rows: Reals) -> tuple[int, int] | None:
    """The first item and element of `rows` (n, m, r, d) that is neither valid nor padding at a set's end.

    This is no kernel, because clients run it too.
    """
    _, _, r, d = rows.shape
    limit = np.float64(MAX_MAGNITUDE)  # Beside float32, a plain float would be rounded to infinity.
    in_range = rows.min(initial=0) >= -limit and rows.max(initial=0) <= limit
    if in_range and (r == 1 or rows[:, :, 1, 0].all()):  # Most batches need no count for each element.
        return None
    valid = _counts(np.abs(rows) <= limit) == r * d
    if r == 2:
        valid &= _counts(rows[:, :, 1:] != 0) > 0
    padding = _counts(np.isnan(rows)) == r * d
    padding[:, 0] = False
    faulty = ~(valid | padding)
    faulty[:, 1:] |= padding[:, :-1] & ~padding[:, 1:]
    if not faulty.any():
        return None
    item = int(faulty.any(1).argmax())
    return item, int(valid[item].argmin())


def _counts(flags: NDArray[np.bool_]) -> NDArray[np.int16]:
    """(n, m) the true flags of each element. Over such short axes, `sum` takes several times as long."""
    return np.asarray(np.einsum("nmrd->nm", flags, dtype=np.int16))
