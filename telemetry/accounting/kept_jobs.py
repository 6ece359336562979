"""The jobs that earlier reports listed, with their verdicts, in one file of the cache."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from collectors.probe.faults import suppress
from collectors.run_metrics import KEEP_SECONDS
from telemetry.accounting.records import JobRecord
from telemetry.models.counters import Span, overlap
from telemetry.models.job import ScheduledJob
from telemetry.stores.cache.code_version import OF_VERDICTS, code_version
from telemetry.stores.stored_files import atomic_write

RETENTION_SECONDS = 62 * 86_400  # All of the last calendar month, on any day of this one.
# Samples can reach a server late, by as much as a sender's write-ahead log holds.
LATE_DATA_SECONDS = 3 * 3600
# A running job is diagnosed again once it has run for a tenth longer, or for 15 minutes.
MAX_UNJUDGED_SHARE, MAX_UNJUDGED_SECONDS = 0.1, 900

NodeKey = tuple[str, str, str, str]  # A scheduler, an owner, a run id and a node.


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
        self._by_node: dict[NodeKey, list[JobRecord]] = {}
        self._seen_on_disk: int | None = None
        self.listed: Span | None = None

    def __iter__(self) -> Iterator[JobRecord]:
        return iter({id(each): each for own in self._by_node.values() for each in own}.values())

    def start_of_listing(self, period: Span) -> float:
        """Returns from when the server must list its jobs for all of a period's to be known.

        Listing reads every sample in its span, so it leaves out what is known. It reaches back far
        enough to see all the nodes and runs of each job that may yet be diagnosed.
        """
        if not self.listed or not self.listed.start <= period.start <= self.listed.end:
            return period.start
        needed = [
            _needed_from(record.job)
            for record in self
            if record.is_running or (record.is_during(period) and not is_final(record))
        ]
        return min([self.listed.end, *needed]) - LATE_DATA_SECONDS

    def add(self, record: JobRecord) -> JobRecord:
        """Adds a job in place of any earlier sight of it, and returns the record that holds."""
        job = record.job
        named = {id(each): each for key in _keys(job) for each in self._by_node.get(key, ())}
        kept = [each for each in named.values() if _is_same_start(each.job, job)]
        # A listing lacks what came before it began, which is no news.
        final = list(filter(is_final, kept))
        if final and _is_within(job, [each.job for each in final]):
            return final[0]
        if kept:
            self.remove(kept)
            record = _latest([*kept, record])
        for key in _keys(record.job):
            self._by_node.setdefault(key, []).append(record)
        return record

    def remove(self, records: Iterable[JobRecord]) -> None:
        for record in records:
            for key in _keys(record.job):
                if others := [each for each in self._by_node.pop(key) if each is not record]:
                    self._by_node[key] = others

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


def _keys(job: ScheduledJob) -> set[NodeKey]:
    return {(job.scheduler, job.owner, job.run_id, part.node) for part in job.parts}


def _spans(*jobs: ScheduledJob) -> dict[tuple[str, str], list[Span]]:
    """Returns the jobs' spans on each node, and those of each run in them."""
    spans = defaultdict(list)
    for job in jobs:
        for part in job.parts:
            spans["node", part.node].append(part.span)
        for run in job.runs:
            spans["run", run.run_id].append(run.span)
    return spans


def _is_same_start(one: ScheduledJob, other: ScheduledJob) -> bool:
    """Tells attempts apart by their times, as their numbers depend on the span that is listed."""
    spans = _spans(other)
    return any(
        span.start == part.span.start or overlap(span, part.span) > 0
        for part in one.parts
        for span in spans["node", part.node]
    )


def _is_within(job: ScheduledJob, others: Sequence[ScheduledJob]) -> bool:
    known = _spans(*others)
    return all(
        any(each.start <= span.start and span.end <= each.end for each in known[name])
        for name, spans in _spans(job).items()
        for span in spans
    )


def _needed_from(job: ScheduledJob) -> float:
    """Returns the latest time from which a listing shows all of a job.

    A collector's last sample of a node or a run says when it began. Other exporters' do not.
    """
    if job.is_from_exporters:
        return job.span.start
    return min(span.end for spans in _spans(job).values() for span in spans)


def _latest(sights: Sequence[JobRecord]) -> JobRecord:
    """Combines several sights of one job. A final verdict holds only for the job as it was seen."""

    def recency(record: JobRecord) -> tuple[float, ...]:
        job, pieces = record.job, len(record.job.parts) + len(record.job.runs)
        return job.span.end, not record.is_running, job.span.seconds, pieces, is_final(record)

    latest = max(reversed(sights), key=recency)
    if is_final(latest):
        return latest
    verdicts = [each.verdict for each in sights if each.verdict and not is_final(each)]
    return JobRecord(latest.job, max(verdicts, key=lambda each: each.made_at, default=None))
