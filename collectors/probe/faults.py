"""A fault of the probe costs one warning, never the job."""

from __future__ import annotations

import os

_said: set[str] = set()


def warn(message: str) -> None:
    """Straight to the descriptor, as the job may replace sys.stderr or make warnings fatal."""
    if message not in _said:
        _said.add(message)
        try:
            os.write(2, f"telemetry: {message}\n".encode(errors="replace"))
        except OSError:
            return
