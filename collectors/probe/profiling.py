"""Takes a PyTorch profiler trace of the steps that `telemetry run --profile` asks for."""

from __future__ import annotations

import os
import stat
import warnings
from _thread import get_ident
from typing import Any, Callable

from .faults import log_error, raise_if_from_signal_handler, suppress, warn
from .patches import Arguments, Keywords, Patcher, Timing
from .records import TRACE_SUFFIX
from .spool import at_exit
from .timeline import Timeline

RANKS_PROFILED = 8  # A trace takes megabytes for each step, and the probe times all the ranks.
HAS_OWN_PROFILER = "no trace is taken, as the job uses a profiler of its own."


class StepProfiler:
    """Runs the profiler from one step before `first`, as its start slows that step down.

    PyTorch allows one profiler at a time, so this one gives way to any that the job makes.
    """

    def __init__(self, torch: Any, timeline: Timeline, first: int, last: int) -> None:
        self._torch, self._timeline = torch, timeline
        self._first, self._last = first, last
        self._profiler: Any = None
        self._step_span: Any = None
        self._owner = (0, 0)  # The process and thread that started it.
        self._is_over = self._is_starting = False

    def install(self, patcher: Patcher) -> None:
        legacy = self._torch.autograd.profiler
        for kind in (
            self._torch.profiler.profile,
            legacy.profile,
            legacy.emit_nvtx,
            legacy.emit_itt,
        ):
            patcher.wrap(kind, "__init__", self._around_new_profiler)
        self._timeline.after_every_step = self._after_step
        os.register_at_fork(after_in_child=self._silence_in_child)
        self._timeline.on_stop.append(lambda: self._guarded(self._stop))  # No step would end it.

    def _after_step(self) -> None:
        if self._timeline.steps >= self._first - 2:
            self._guarded(self._advance)

    def _advance(self) -> None:
        step = self._timeline.steps
        if self._profiler is None:
            self._start()
        if self._is_ours and step >= self._last:
            self._save()
        elif self._is_ours:
            self._end_step_span()
            self._step_span = self._torch.profiler.record_function(f"ProfilerStep#{step + 1}")
            self._step_span.__enter__()

    @property
    def _is_ours(self) -> bool:
        return self._profiler is not None and self._owner == (os.getpid(), get_ident())

    def _start(self) -> None:
        if self._timeline.notes.rank >= RANKS_PROFILED:
            self._is_over = True
        elif self._torch.autograd._profiler_enabled():
            self._give_way()
        else:
            kinds = self._torch.profiler.ProfilerActivity
            uses_gpu = self._torch.cuda.is_initialized()
            self._is_starting = True
            profiler = self._torch.profiler.profile(
                activities=[kinds.CPU, *[kinds.CUDA] * uses_gpu]
            )
            profiler.start()
            self._profiler, self._owner = profiler, (os.getpid(), get_ident())
            self._is_starting = False
            at_exit(lambda: self._guarded(self._save))

    def _end_step_span(self) -> None:
        if self._step_span is not None:
            self._step_span.__exit__(None, None, None)
            self._step_span = None

    def _stop(self) -> Any:
        """Ends the profiling for good, and returns the profiler if it was running here."""
        self._is_over = True
        if not self._is_ours:
            return None
        profiler, self._profiler = self._profiler, None
        self._end_step_span()
        profiler.stop()
        return profiler

    def _save(self) -> None:
        if (profiler := self._stop()) is None:
            return
        spool, rank = self._timeline.spool, self._timeline.notes.rank
        name = f"rank{rank}-{os.urandom(6).hex()}{TRACE_SUFFIX}"
        draft = os.path.join(spool, f".{name}.draft")
        is_in_container = stat.S_IMODE(os.stat(spool).st_mode) == 0o777  # Inside a private folder.
        try:
            profiler.export_chrome_trace(draft)
            os.chmod(draft, 0o644 if is_in_container else 0o600)
            os.rename(draft, os.path.join(spool, name))
        finally:  # What a full disk left of it would keep the steps from being written.
            for path in (draft, f"{draft}.tmp"):
                with suppress(OSError):
                    os.unlink(path)

    def _silence_in_child(self) -> None:
        """Stops a forked loader worker from collecting events for ever, as nothing would end it."""
        if self._profiler is not None:
            self._is_over = True
            with suppress(Exception):
                self._torch.autograd._enable_record_function(False)

    def _give_way(self) -> None:
        if not self._is_over:
            warn(HAS_OWN_PROFILER)
        self._stop()

    def _around_new_profiler(self, _: Arguments, __: Keywords) -> Timing:
        if not self._is_starting:
            self._guarded(self._give_way)
        yield

    def _guarded(self, action: Callable[[], object]) -> None:
        """Runs an action with PyTorch's warnings off. A fault ends the profiling and no more."""
        if self._is_over:
            return
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                action()
        except Exception as error:
            raise_if_from_signal_handler(error)
            log_error(error)
            warn(f"no trace is taken, as the profiler failed: {error!r}")
            with suppress(Exception):
                self._stop()
