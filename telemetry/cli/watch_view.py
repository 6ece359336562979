"""The live view of `telemetry watch`, on stderr. Without a terminal there are only its messages."""

import os
import sys
import time
from collections import deque
from dataclasses import dataclass, field

from collectors.probe.faults import suppress
from telemetry.text.report import printable, table
from telemetry.text.units import bit_rate, size

REDRAW_SECONDS = 0.25
BAR_CELLS = 20
HISTORY = 12
LEVELS = "▁▂▃▄▅▆▇█"
FIGURES = {
    "GPU": ("gpu", "{:.0%}".format),
    "CPU": ("cores", "{:.1f} cores".format),
    "sends": ("sent", bit_rate),
    "receives": ("received", bit_rate),
    "reads": ("read", lambda rate: f"{size(rate)}/s"),
    "writes": ("written", lambda rate: f"{size(rate)}/s"),
}


@dataclass
class _Row:
    state: str = "starting"
    load: dict[str, float] = field(default_factory=dict)
    sent: deque[float] = field(default_factory=lambda: deque(maxlen=HISTORY))

    def cells(self) -> list[str]:
        load = self.load
        figures = [show(load[key]) if key in load else "-" for key, show in FIGURES.values()]
        most = max(self.sent, default=0) or 1
        history = "".join(LEVELS[round(rate / most * (len(LEVELS) - 1))] for rate in self.sent)
        return [*figures, self.state or history]


def _terminal_size() -> os.terminal_size | None:
    """Returns the size of stderr's terminal, or None if it has none or we are in the background."""
    with suppress(OSError, ValueError):
        terminal = sys.stderr.fileno()
        if os.environ.get("TERM") != "dumb" and os.tcgetpgrp(terminal) == os.getpgrp():
            columns, lines = os.get_terminal_size(terminal)
            return os.terminal_size((columns or 80, lines or 24))
    return None


class LiveView:
    def __init__(self, hosts: list[str], seconds: float) -> None:
        self._rows = {host: _Row() for host in hosts}
        self._seconds = seconds
        self._started: float | None = None
        self._drawn_lines = 0
        self._drawn_at = 0.0

    def say(self, text: str) -> None:
        self.clear()
        print(*map(printable, text.split("\n")), sep="\n", file=sys.stderr, flush=True)

    def show_load(self, host: str, load: dict[str, float]) -> None:
        self._started = self._started or time.monotonic()
        row = self._rows[host]
        row.state, row.load = "", load
        if "sent" in load:
            row.sent.append(load["sent"])

    def show_state(self, host: str, state: str) -> None:
        self._rows[host].state = state

    def draw(self) -> None:
        now = time.monotonic()
        if now - self._drawn_at < REDRAW_SECONDS or (room := _terminal_size()) is None:
            return
        passed = min(now - (self._started or now), self._seconds)
        bar = ("█" * int(BAR_CELLS * passed / self._seconds)).ljust(BAR_CELLS, "·")
        rows = [[host, *row.cells()] for host, row in self._rows.items()]
        lines = [
            f"{bar}  {passed:.0f} of {self._seconds:.0f} s. Ctrl-C gives the verdict so far.",
            *table([["node", *FIGURES, "sending"], *rows]).split("\n"),
        ]
        if len(lines) >= room.lines:  # What scrolls away could not be drawn over.
            shown = max(room.lines - 2, 1)
            lines = [*lines[:shown], f"and {len(lines) - shown} more"]
        self._replace([line[: room.columns - 1] for line in lines])
        self._drawn_at = now

    def clear(self) -> None:
        if self._drawn_lines:
            self._replace([])

    def _replace(self, lines: list[str]) -> None:
        up = f"\x1b[{self._drawn_lines}A" if self._drawn_lines else ""
        text = "".join(f"{line}\x1b[K\n" for line in lines)
        print(f"\r{up}{text}\x1b[J", end="", file=sys.stderr, flush=True)
        self._drawn_lines = len(lines)
