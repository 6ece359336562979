"""Adds to Python 3.9 and 3.10 the parts of 3.11's standard library that node-side code uses.

Only the copy that is sent to a node calls `install`, so no job's process is ever changed.
"""

import builtins
import collections
import dataclasses
import datetime
import enum
import fcntl
import itertools
import struct
import sys
import termios
from collections.abc import Iterable, Iterator
from typing import Any

# What needs 3.11 in full. With no NumPy or pandas, the analysis cannot start.
NOT_BACKPORTED = ("numpy", "pandas", "telemetry.demo", "telemetry.traces")

_zip, _dataclass = zip, dataclasses.dataclass


class StrEnum(str, enum.Enum):
    __str__ = str.__str__

    @staticmethod
    def _generate_next_value_(name: str, *_: Any, **__: Any) -> str:
        return name.lower()


def pairwise(values: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    earlier, later = itertools.tee(values)
    next(later, None)
    return _zip(earlier, later)


def zip_with_strict(*columns: Iterable[Any], strict: bool = False) -> Iterator[tuple[Any, ...]]:
    return _zip_equally_long(columns) if strict else _zip(*columns)


def _zip_equally_long(columns: Iterable[Iterable[Any]]) -> Iterator[tuple[Any, ...]]:
    missing = object()
    for row in itertools.zip_longest(*columns, fillvalue=missing):
        if any(value is missing for value in row):
            raise ValueError("zip() arguments differ in length")
        yield row


def dataclass(cls: Any = None, *, slots: bool = False, kw_only: bool = False, **flags: Any) -> Any:
    """Takes `kw_only`, and ignores `slots`, which only saves memory."""

    def make(cls: Any) -> Any:
        if kw_only:
            cls.__init__, flags["init"] = _init_from_keywords, False
        return _dataclass(cls, **flags)

    return make(cls) if cls else make


def _init_from_keywords(self: Any, **values: Any) -> None:
    for field in dataclasses.fields(self):
        if field.default_factory is not dataclasses.MISSING and field.name not in values:
            values[field.name] = field.default_factory()
        if (value := values.pop(field.name, field.default)) is dataclasses.MISSING:
            raise TypeError(f"{type(self).__name__} needs {field.name}")
        object.__setattr__(self, field.name, value)
    if values:
        raise TypeError(f"{type(self).__name__} takes no {', '.join(values)}")
    if hasattr(self, "__post_init__"):
        self.__post_init__()


def tcgetwinsize(terminal: int) -> tuple[int, ...]:
    return struct.unpack("4H", _window_size(terminal, termios.TIOCGWINSZ, 0, 0))[:2]


def tcsetwinsize(terminal: int, size: tuple[int, int]) -> None:
    _window_size(terminal, termios.TIOCSWINSZ, *size)


def _window_size(terminal: int, request: int, rows: int, columns: int) -> bytes:
    try:
        return fcntl.ioctl(terminal, request, struct.pack("4H", rows, columns, 0, 0))
    except OSError as error:
        raise termios.error(*error.args) from None


def install() -> None:
    if sys.version_info >= (3, 11):
        return
    import tomli

    sys.modules["tomllib"] = tomli
    sys.modules.update(dict.fromkeys(NOT_BACKPORTED))  # Importing one raises ModuleNotFoundError.
    datetime.UTC = datetime.timezone.utc
    enum.StrEnum = StrEnum  # type: ignore[misc]
    termios.tcgetwinsize, termios.tcsetwinsize = tcgetwinsize, tcsetwinsize
    if sys.version_info < (3, 10):
        builtins.zip = zip_with_strict
        collections.Counter.total = lambda counter: sum(counter.values())
        dataclasses.dataclass = dataclass
        itertools.pairwise = pairwise
