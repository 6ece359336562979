"""The jobs that earlier reports listed, with their verdicts, in one file of the cache."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from collectors.probe.faults import suppress
from collectors.run_metrics import KEEP_SECONDS
from telemetry.accounting.records import JobRecord
from telemetry.models.counters import Span, overlap
from telemetry.models.job import JobPart, RunInJob, ScheduledJob
from telemetry.stores.cache.code_version import OF_VERDICTS, code_version
from telemetry.stores.stored_files import atomic_write

RETENTION_SECONDS = 62 * 86_400  # All of the last calendar month, on any day of this one.
# Samples can reach a server late, by as much as a sender's write-ahead log holds.
LATE_DATA_SECONDS = 3 * 3600
# A running job is diagnosed again once it has run for a tenth longer, or for 15 minutes.
MAX_UNJUDGED_SHARE, MAX_UNJUDGED_SECONDS = 0.1, 900

PartKey = tuple[str, str, str, str, float]


@dataclass(frozen=True)
class _Saved:
    version: str
    listed: Span | None
    records: list[JobRecord]


def is_final(record: JobRecord) -> bool:
    """Returns whether a job has a verdict from after its end, when all its samples were in."""
    ended = record.job.span.end
    return bool(
        record.verdict and not record.is_running and record.verdict.made_at >= ended + KEEP_SECONDS
    )


def is_due(record: JobRecord) -> bool:
    """Returns whether a job needs diagnosing."""
    if record.verdict is None or not record.is_running:
        return not is_final(record)
    span = record.job.span
    unjudged = span.end - max(part.span.end for part in record.verdict.parts)
    return unjudged > min(MAX_UNJUDGED_SHARE * span.seconds, MAX_UNJUDGED_SECONDS)


class KeptJobs:
    """Holds every job that ran during `listed`, and perhaps others.

    The file is replaced whole, so a report that is killed or runs beside another cannot damage it.
    """

    def __init__(self, file: Path) -> None:
        self._file = file
        self._by_part: dict[PartKey, JobRecord] = {}
        self._seen_on_disk: int | None = None
        self.listed: Span | None = None

    def __iter__(self) -> Iterator[JobRecord]:
        return iter({id(record): record for record in self._by_part.values()}.values())

    def start_of_listing(self, period: Span) -> float:
        """Returns from when the server must list its jobs for all of a period's to be known.

        Listing reads every sample in its span, so it leaves out what is known. It reaches back far
        enough to see all the nodes and runs of each job that may yet be diagnosed.
        """
        if not self.listed or not self.listed.start <= period.start <= self.listed.end:
            return period.start
        ends = [
            piece.span.end
            for record in self
            if record.is_running or (record.is_during(period) and not is_final(record))
            for piece in _pieces(record.job)
        ]
        return min([self.listed.end, *ends]) - LATE_DATA_SECONDS

    def add(self, record: JobRecord) -> JobRecord:
        """Adds a job in place of any earlier sight of it, and returns the record that holds."""
        found = (self._by_part.get(key) for key in _part_keys(record.job))
        kept = list({id(each): each for each in found if each}.values())
        # A listing lacks the nodes and runs that ended before it began, which is no news.
        known = {piece for each in kept if is_final(each) for piece in _pieces(each.job)}
        if _pieces(record.job) <= known:
            return next(filter(is_final, kept))
        if kept:
            self.remove(kept)
            record = _latest([*kept, record])
        self._by_part.update(dict.fromkeys(_part_keys(record.job), record))
        return record

    def remove(self, records: Iterable[JobRecord]) -> None:
        for key in [key for record in records for key in _part_keys(record.job)]:
            self._by_part.pop(key, None)

    def note_listed(self, span: Span) -> None:
        """Notes that all the jobs of a span have been added. Of two apart, the later is kept."""
        if self.listed and overlap(self.listed, span) >= 0:
            span = Span(min(self.listed.start, span.start), max(self.listed.end, span.end))
        self.listed = max(span, self.listed or span, key=lambda each: each.end)

    def load(self) -> None:
        """Adds what other reports have saved. A damaged file, or other code's, counts as empty."""
        with suppress(OSError, msgspec.MsgspecError, UnicodeError):
            if (modified := self._file.stat().st_mtime_ns) == self._seen_on_disk:
                return
            self._seen_on_disk = modified
            saved = msgspec.json.decode(self._file.read_bytes(), type=_Saved)
            if saved.version == _version():
                for record in saved.records:
                    self.add(record)
                if saved.listed:
                    self.note_listed(saved.listed)

    def save(self, keep_from: float) -> None:
        """Saves the jobs, less those that ended before both `keep_from` and the retention."""
        self.load()
        if self.listed:
            start = min(keep_from, self.listed.end - RETENTION_SECONDS)
            self.remove([record for record in self if record.job.span.end < start])
            self.listed = Span(max(self.listed.start, start), self.listed.end)
        self._file.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(self._file) as file:
            file.write(msgspec.json.encode(_Saved(_version(), self.listed, list(self))))
        self._seen_on_disk = self._file.stat().st_mtime_ns


def _version() -> str:
    return code_version(*OF_VERDICTS, "accounting")


def _part_keys(job: ScheduledJob) -> list[PartKey]:
    """Identifies a job by its parts, as its attempt's number depends on the span that is listed."""
    return [(job.scheduler, job.owner, job.run_id, p.node, p.span.start) for p in job.parts]


def _pieces(job: ScheduledJob) -> set[JobPart | RunInJob]:
    return {*job.parts, *job.runs}


def _latest(sights: Sequence[JobRecord]) -> JobRecord:
    """Combines several sights of one job. A final verdict holds only for the job as it was seen."""

    def recency(record: JobRecord) -> tuple[float, bool, int, bool]:
        job = record.job
        return job.span.end, not record.is_running, len(_pieces(job)), is_final(record)

    latest = max(reversed(sights), key=recency)
    if is_final(latest):
        return latest
    verdicts = [each.verdict for each in sights if each.verdict and not is_final(each)]
    return JobRecord(latest.job, max(verdicts, key=lambda each: each.made_at, default=None))
