"""Reads the scalars in a TensorBoard event file: TFRecord frames around protocol buffers.

This is the only reader that needs packages, and a bare node never imports it.
"""

import struct
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import google_crc32c

from telemetry.importers.text import RefusedError

MAX_RECORD_BYTES = 128 << 20
MAX_TAG_BYTES = 200
HEADER = struct.Struct("<QI")  # A record's length, and the checksum of that length.
STRUCT_CODES = {1: "<f", 2: "<d", 3: "<i", 9: "<q", 19: "<e"}  # By TensorFlow's DataType.
# The fields that we read of TensorFlow's event.proto, summary.proto and tensor.proto. The packages
# that ship those are large, or import PyTorch.
SCHEMA = """
name: "event.proto"
message_type {
  name: "Event"
  field { name: "wall_time" number: 1 type: TYPE_DOUBLE }
  field { name: "step" number: 2 type: TYPE_UINT64 }
  field { name: "summary" number: 5 type_name: "Summary" }
}
message_type {
  name: "Summary"
  field { name: "value" number: 1 type_name: "Value" label: LABEL_REPEATED }
}
message_type {
  name: "Value"
  field { name: "tag" number: 1 type: TYPE_BYTES }
  field { name: "simple_value" number: 2 type: TYPE_FLOAT }
  field { name: "tensor" number: 8 type_name: "Tensor" }
}
message_type {
  name: "Tensor"
  field { name: "dtype" number: 1 type: TYPE_INT32 }
  field { name: "tensor_content" number: 4 type: TYPE_BYTES }
  field { name: "float_val" number: 5 type: TYPE_FLOAT label: LABEL_REPEATED }
  field { name: "double_val" number: 6 type: TYPE_DOUBLE label: LABEL_REPEATED }
}
"""


class Scalar(NamedTuple):
    time: float
    step: int
    tag: str
    value: float


def checksum(data: bytes) -> int:
    """Returns the masked CRC-32C that TFRecord uses."""
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def is_frame(header: bytes) -> bool:
    """Returns whether these bytes are the header of a TFRecord frame."""
    return len(header) == HEADER.size and HEADER.unpack(header)[1] == checksum(header[:8])


def scalars(read: Callable[[int], bytes], on_damage: Callable[[], None]) -> Iterator[Scalar]:
    """Yields a file's scalars, and calls `on_damage` for each record that it skips.

    It stops at a damaged frame header, because nothing marks where the next frame starts.
    """
    from google.protobuf.message import DecodeError

    parse = _event_class().FromString
    while header := read(HEADER.size):
        if not is_frame(header):
            on_damage()
            return
        if (length := HEADER.unpack(header)[0]) > MAX_RECORD_BYTES:
            raise RefusedError(f"it has a record of more than {MAX_RECORD_BYTES >> 20} MiB")
        record, expected = read(length), int.from_bytes(read(4), "little")
        if len(record) < length or checksum(record) != expected:
            on_damage()
            continue
        try:
            event = parse(record)
        except DecodeError:
            on_damage()
            continue
        for each in event.summary.value:
            if each.tag and (number := _number(each)) is not None:
                tag = each.tag[:MAX_TAG_BYTES].decode(errors="replace")
                yield Scalar(event.wall_time, event.step, tag, number)


@cache
def _event_class() -> Any:
    """Builds the message class. protobuf is imported here, as most imports never need it."""
    from google.protobuf import descriptor_pb2, message_factory, text_format

    schema = text_format.Parse(SCHEMA, descriptor_pb2.FileDescriptorProto())
    return message_factory.GetMessages([schema])["Event"]


def _number(value: Any) -> float | None:
    """Returns a summary value's scalar, which TensorFlow 2 writes as a tensor of one number."""
    if value.HasField("simple_value"):
        return float(value.simple_value)
    tensor = value.tensor
    code = STRUCT_CODES.get(tensor.dtype)
    if code and len(tensor.tensor_content) == struct.calcsize(code):
        return float(struct.unpack(code, tensor.tensor_content)[0])
    numbers = tensor.float_val or tensor.double_val
    return float(numbers[0]) if len(numbers) == 1 else None
