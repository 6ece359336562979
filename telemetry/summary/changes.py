"""The rows of a comparison's table, which the terminal and the dashboard share."""

from telemetry.analysis.comparison import Comparison, signed
from telemetry.text.report import NEGLIGIBLE_SHARE, is_shown
from telemetry.text.units import duration


def compared_part(found: Comparison, key: str) -> list[str] | None:
    """One share's seconds in both runs, and the change. None if it is slight in both."""
    shares = (found.a.exposed_shares, found.b.exposed_shares)
    steps = [run.step_seconds.mean or 0.0 for run in (found.a, found.b)]
    seconds = [getattr(each, key) * step for each, step in zip(shares, steps, strict=True)]
    if max(seconds) < NEGLIGIBLE_SHARE * max(steps):
        return None
    known = [key == "unexplained" or is_shown(each, key) for each in shares]
    cells = [duration(s) if ok else "unknown" for s, ok in zip(seconds, known, strict=True)]
    return [*cells, signed(found.change_seconds[key]) if all(known) else ""]
