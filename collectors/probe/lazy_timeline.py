"""Loads the timeline at its first use, as most Pythons of a job never take a step."""

from __future__ import annotations

import os
from _thread import RLock, get_ident

from .faults import log_error, raise_if_from_signal_handler, warn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from .spool_lookup import LateSpool
    from .timeline import Timeline


class TimelineLoader:
    """Gives `package` the attribute `timeline`, which `telemetry.step` and `phase` look for."""

    def __init__(self, package: Any, spool: str | LateSpool) -> None:
        self._package, self._spool = package, spool
        self._timeline: Timeline | None = None
        self._is_loaded = False
        self._remember_main_thread()
        os.register_at_fork(after_in_child=self._remember_main_thread)
        # A property, as importing the module `timeline` assigns to the same name.
        lazy = property(lambda _: self.load(), lambda *_: None)
        self._plain_class = type(package)
        package.__class__ = type("module", (self._plain_class,), {"timeline": lazy})

    def current_spool(self) -> str:
        """Returns the spool's folder, or nothing while a late one is yet to be made."""
        if isinstance(self._spool, str):
            return self._spool
        return self._timeline.spool if self._timeline else ""

    def load(self) -> Timeline | None:
        """Returns the timeline, or None if the probe is broken."""
        with self._lock:
            if not self._is_loaded:
                try:
                    from .ptrace import allow_stack_sampler
                    from .timeline import Timeline

                    if spool := self.current_spool():
                        allow_stack_sampler(spool)  # For start-up. The first step asks again.
                    self._timeline = Timeline(self._spool)
                    self._timeline.thread = self._main_thread
                    os.register_at_fork(after_in_child=self._timeline.reset)
                except Exception as error:
                    raise_if_from_signal_handler(error)
                    log_error(error)
                    warn(f"steps are not recorded, as the probe failed: {error!r}")
                self._is_loaded = True
                vars(self._package)["timeline"] = self._timeline
                self._package.__class__ = self._plain_class
        return self._timeline

    def with_timeline(self, hook: Callable[[Any, Timeline], None]) -> Callable[[Any], None]:
        """Returns an action for `after_import`, which calls `hook` with the timeline as well."""

        def action(module: Any) -> None:
            if (timeline := self.load()) is not None:
                hook(module, timeline)

        return action

    def _remember_main_thread(self) -> None:
        self._main_thread, self._lock = get_ident(), RLock()
