"""Puts a time limit on file operations, which hang on a dead NFS mount."""

from __future__ import annotations

from .threads import HiddenThread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

HUNG_SECONDS = 5.0


def call_with_timeout(
    action: Callable[[], Any], folder: object, seconds: float = HUNG_SECONDS
) -> Any:
    """Runs `action` on a thread, and returns or raises what it does.

    Raises a TimeoutError that names `folder` after `seconds`. A hung action keeps its thread.
    """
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
