"""The state that all the readers of one file share."""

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
    arrival: float | None = None  # When the current block arrived, if it is read live.
    is_head: bool = True  # The current block is near the start of the file, or of an attempt.
    has_restarted: bool = False  # The job restarted within the current block.
    is_facts_only: bool = False  # The current block is old: take its facts, but no steps.
    earlier: deque[str] = field(default_factory=lambda: deque(maxlen=16))  # Blocks of text.
    facts: dict[str, Any] = field(default_factory=dict)  # Those that any format may print.
