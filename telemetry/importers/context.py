"""What all the readers of one file share."""

from collections import deque
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import Any


@dataclass
class Context:
    written: float  # When the file last changed.
    zone: tzinfo | None = None
    pattern: str | None = None
    columns: tuple[str, ...] = ()
    began: float | None = None  # The first time with a date that it prints.
    arrival: float | None = None  # Of the lines in hand, if they are read as they are printed.
    is_head: bool = True  # The lines in hand are near the start of the file, or of an attempt.
    has_restarted: bool = False  # In the lines in hand.
    is_past: bool = False  # The lines in hand are too old to count, but for their facts.
    earlier: deque[str] = field(default_factory=lambda: deque(maxlen=8))  # Blocks of text.
    facts: dict[str, Any] = field(default_factory=dict)  # Those that any format may print.
