"""Hooks the functions with which a PyTorch job writes a checkpoint."""

from __future__ import annotations

import os
from typing import Any, Callable

from .checkpoints import saving
from .imports import after_import
from .patches import Arguments, Around, Keywords, Patcher, Timing, argument
from .phase_timer import PhaseTimer
from .timeline import Timeline


class CheckpointHooks:
    """Times saves on the training thread. Of other threads' saves, only the files are listed."""

    def __init__(self, timeline: Timeline, patcher: Patcher, may_time: Callable[[], bool]) -> None:
        self._timeline, self._patcher, self._may_time = timeline, patcher, may_time

    def install(self, torch: Any) -> None:
        wrap = self._patcher.wrap
        wrap(torch.serialization, "save", self._to("f"))
        torch.save = torch.serialization.save  # One object, so that it still pickles.
        for name in ("fsync", "fdatasync"):
            wrap(os, name, self._around_flush)
        after_import("torch.distributed.checkpoint", self._hook_distributed)
        after_import("safetensors.torch", lambda it: wrap(it, "save_file", self._to("filename")))

    def _hook_distributed(self, module: Any) -> None:
        for owner, name, around in (
            (module, "save", self._around_distributed),
            (module, "async_save", self._around_staging),
            (module.FileSystemWriter, "finish", self._around_last_write),
        ):
            if hasattr(owner, name):
                self._patcher.wrap(owner, name, around)

    def _to(self, name: str) -> Around:
        return lambda arguments, keywords: saving(
            self._timeline, argument(arguments, keywords, 1, name), self._may_time()
        )

    def _around_distributed(self, _: Arguments, keywords: Keywords) -> Timing:
        writer = keywords.get("storage_writer")
        folder = keywords.get("checkpoint_id") or getattr(writer, "path", None)
        yield from saving(self._timeline, folder, self._may_time())

    def _around_staging(self, *_: Any) -> Timing:
        yield from saving(self._timeline, None, self._may_time())

    def _around_last_write(self, arguments: Arguments, _: Keywords) -> Timing:
        """Lists the files of a background save, which are complete once its writer finishes."""
        if not self._may_time():
            yield from saving(self._timeline, getattr(arguments[0], "path", None), False)

    def _around_flush(self, *_: Any) -> Timing:
        if self._may_time():
            self._timeline.mark(PhaseTimer.enter_flush)
            yield
            self._timeline.mark(PhaseTimer.leave)
