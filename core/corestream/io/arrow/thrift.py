"""Thrift's compact protocol, as far as Parquet's footer and page headers need it."""

from typing import Any

I32 = 5
I64 = 6
LIST = 9
STRUCT = 12

_BOOLEANS = (1, 2)
_BYTE = 3
_BINARY = 8
_FIXED_BYTES = {_BYTE: 1, 7: 8}  # 7 is a double.
_INTEGER_BITS = {4: 16, I32: 32, I64: 64}
_DEEPEST = 12

Struct = dict[tuple[int, int], Any]
"""Values by their field's number and type, since Thrift passes over a field of an unexpected type."""


class Reader:
    """Damaged data raises LookupError. Only integers, structs and lists of those get values."""

    def __init__(self, data: memoryview, position: int, most_values: int) -> None:
        """`most_values` bounds the work for one record."""
        self._data = data
        self.position = position
        self._most_values = most_values
        self._values = 0

    def record(self) -> Struct:
        """The struct that begins at `position`."""
        self._values = 0
        return self._struct(None, _DEEPEST)

    def _struct(self, fields: Struct | None, depth: int) -> Struct:
        fields = fields or {}
        number = 0
        while self._values < self._most_values:
            self._values += 1
            step, type = divmod(self._byte(), 16)
            if not type:
                return fields
            number = number + step if step else self._integer(16)
            if type == STRUCT and depth:  # A struct that is given twice is read into the same record.
                fields[number, type] = self._struct(fields.get((number, type)), depth - 1)
            elif type not in _BOOLEANS:  # Their value is their type.
                fields[number, type] = self._value(type, depth)
        raise LookupError

    def _value(self, type: int, depth: int) -> Any:
        if type in _INTEGER_BITS:
            return self._integer(_INTEGER_BITS[type])
        if type == STRUCT and depth:
            return self._struct(None, depth - 1)
        if type == LIST and depth:
            length, element = divmod(self._byte(), 16)
            length = self._varint() if length == 15 else length
            self._values += length
            if self._values > self._most_values:
                raise LookupError
            return [self._value(_BYTE if element in _BOOLEANS else element, depth - 1) for _ in range(length)]
        size = self._varint() if type == _BINARY else _FIXED_BYTES[type]
        self.position += size
        return None

    def _byte(self) -> int:
        self.position += 1
        return self._data[self.position - 1]

    def _varint(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = self._byte()
            value |= (byte & 127) << shift
            if byte < 128:
                return value
        raise LookupError

    def _integer(self, bits: int) -> int:
        zigzag = self._varint()
        if zigzag >> bits:
            raise LookupError
        return (zigzag >> 1) ^ -(zigzag & 1)
