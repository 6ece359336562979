"""Gives up on a folder that hangs, as a dead NFS mount does."""

from __future__ import annotations

from .threads import HiddenThread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

HUNG_SECONDS = 5.0


def patiently(action: Callable[[], Any], folder: object, seconds: float = HUNG_SECONDS) -> Any:
    """What `action` returns or raises, or TimeoutError. A hung action keeps its thread."""
    results: list[Any] = []
    errors: list[Exception] = []

    def act() -> None:
        try:
            results.append(action())
        except Exception as error:
            errors.append(error)

    if not HiddenThread(act).join(seconds):
        raise TimeoutError(f"{folder} does not answer")
    if errors:
        raise errors[0]
    return results[0]
