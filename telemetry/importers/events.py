"""Reads the scalars in a TensorBoard event file: TFRecord frames around protocol buffers."""

import struct
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from telemetry.importers.text import RefusedError

LONGEST_RECORD = 128 << 20
LONGEST_CHECKED = 512  # The checksum is slow in Python, and larger records are rarely scalars.
HEADER = struct.Struct("<QI")
# Field numbers in event.proto, summary.proto and tensor.proto.
WALL_TIME, STEP, SUMMARY = 1, 2, 5
TAG, SIMPLE_VALUE, TENSOR = 1, 2, 8
DTYPE, CONTENT, FLOAT_VALUES, DOUBLE_VALUES = 1, 4, 5, 6
CODES = {1: "<f", 2: "<d", 3: "<i", 9: "<q", 19: "<e"}  # By DataType.


class Scalar(NamedTuple):
    time: float
    step: int
    tag: str
    value: float


def _crc_of_byte(crc: int) -> int:
    for _ in range(8):
        crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc


CRC_TABLE = [_crc_of_byte(byte) for byte in range(256)]


def checksum(data: bytes) -> int:
    """CRC-32C, masked as TFRecord has it."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc = CRC_TABLE[(crc ^ byte) & 0xFF] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@lru_cache(maxsize=1024)
def is_frame(header: bytes) -> bool:
    return len(header) == HEADER.size and HEADER.unpack(header)[1] == checksum(header[:8])


def scalars(read: Callable[[int], bytes], on_damage: Callable[[], None]) -> Iterator[Scalar]:
    """Up to the first frame that is torn, as nothing marks the next one."""
    while header := read(HEADER.size):
        if not is_frame(header):
            on_damage()
            return
        if (length := HEADER.unpack(header)[0]) > LONGEST_RECORD:
            raise RefusedError(f"it has a record of more than {LONGEST_RECORD >> 20} MiB")
        record, check = read(length), int.from_bytes(read(4), "little")
        try:
            if len(record) < length or (length <= LONGEST_CHECKED and checksum(record) != check):
                raise ValueError(length)
            yield from _scalars_in(memoryview(record))
        except (ValueError, IndexError, TypeError, struct.error):
            on_damage()


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        value |= (data[at] & 0x7F) << shift
        at += 1
        if data[at - 1] < 0x80:
            return value, at
    raise ValueError(at)


def _fields(data: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Each field's number and bytes."""
    at = 0
    while at < len(data):
        key, at = _varint(data, at)
        if key & 7 == 2:
            length, at = _varint(data, at)
        else:
            length = _varint(data, at)[1] - at if key & 7 == 0 else 8 if key & 7 == 1 else 4
        yield key >> 3, data[at : at + length]
        at += length


def _scalars_in(record: memoryview) -> Iterator[Scalar]:
    event = dict(_fields(record))
    if SUMMARY not in event or WALL_TIME not in event:
        return
    (time,) = struct.unpack("<d", event[WALL_TIME])
    step = _varint(event[STEP], 0)[0] if STEP in event else 0
    for _, each in _fields(event[SUMMARY]):
        fields = dict(_fields(each))
        if TAG in fields and (value := _value(fields)) is not None:
            yield Scalar(time, step, str(fields[TAG][:200], "utf-8", "replace"), value)


def _value(fields: dict[int, memoryview]) -> float | None:
    """TensorFlow 2 writes a scalar as a tensor of one number."""
    if SIMPLE_VALUE in fields:
        return float(struct.unpack("<f", fields[SIMPLE_VALUE])[0])
    if TENSOR in fields and len(fields[TENSOR]) < 64:
        tensor = dict(_fields(fields[TENSOR]))
        code = CODES.get(tensor[DTYPE][0]) if DTYPE in tensor else None
        data = next((tensor[n] for n in (CONTENT, FLOAT_VALUES, DOUBLE_VALUES) if n in tensor), b"")
        if code and len(data) == struct.calcsize(code):
            return float(struct.unpack(code, data)[0])
    return None
