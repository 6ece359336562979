"""Which verdicts are kept, and how much a later report has to list."""

from dataclasses import replace

import pytest

from telemetry.accounting import kept_jobs
from telemetry.accounting.kept_jobs import LATE_DATA_SECONDS, KeptJobs, is_due
from telemetry.accounting.records import JobRecord
from telemetry.models.counters import Span
from telemetry.models.job import RunInJob
from tests.telemetry.accounting.records import DAY, HOUR, NOW, job, judged

WEEK = Span(NOW - 7 * DAY, NOW)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "new/cache/jobs.json"


def holding(file, *records):
    kept = KeptJobs(file)
    for record in records:
        kept.add(record)
    kept.note_listed(WEEK)
    return kept


def loaded(file):
    kept = KeptJobs(file)
    kept.load()
    return kept


def test_finished_job_keeps_its_verdict_whatever_its_attempts_number(file):
    holding(file, judged(job(attempt=2))).save(WEEK.start)
    assert loaded(file).add(JobRecord(job())) == judged(job(attempt=2))


def test_each_start_of_a_requeued_job_is_kept(file):
    again = job(start=NOW - DAY + HOUR, end=NOW - DAY + 2 * HOUR)
    assert len(list(holding(file, judged(job()), judged(again)))) == 2


def test_job_that_turns_out_to_have_run_for_longer_loses_its_verdict(file):
    kept = holding(file, judged(job(state="lost")))
    assert kept.add(JobRecord(job(end=NOW - HOUR))).verdict is None
    assert len(list(kept)) == 1


def test_run_that_a_short_listing_lacks_changes_nothing_but_a_new_run_does(file):
    with_run = job(runs=(RunInJob("wmt", "ana", Span(NOW - DAY, NOW - DAY + 60)),))
    assert not is_due(holding(file, judged(with_run)).add(JobRecord(job())))
    assert is_due(holding(file, judged(job())).add(JobRecord(with_run)))


@pytest.mark.parametrize(
    ("age", "since", "due"), [(HOUR, 60, False), (HOUR, 600, True), (5 * DAY, 1200, True)]
)
def test_running_job_is_diagnosed_again_when_its_verdict_is_old(file, age, since, due):
    earlier = judged(job(start=NOW - age, end=NOW - since, state="running"), NOW - since)
    record = holding(file, earlier).add(JobRecord(job(start=NOW - age, end=NOW, state="running")))
    assert (record.verdict, is_due(record)) == (earlier.verdict, due)


def test_verdict_from_before_or_just_after_the_end_is_not_final(file):
    running = judged(job(end=NOW - 10, state="running"), NOW - 10)
    assert is_due(holding(file, running).add(JobRecord(job(end=NOW - 5))))
    assert is_due(judged(job(end=NOW - 5)))


def test_listing_reaches_back_only_to_what_is_not_known(file):
    def start(*records, period=WEEK):
        return holding(file, judged(job("0")), *records).start_of_listing(period)

    run = RunInJob("wmt", "ana", Span(NOW - 3 * DAY, NOW - 2 * DAY))
    running = job(start=NOW - 3 * DAY, end=NOW, state="running")
    assert start() == start(judged(running)) == NOW - LATE_DATA_SECONDS
    assert start(judged(replace(running, runs=(run,)))) == run.span.end - LATE_DATA_SECONDS
    assert start(JobRecord(job())) == job().span.end - LATE_DATA_SECONDS
    assert start(period=Span(NOW - 8 * DAY, NOW)) == NOW - 8 * DAY
    assert start(period=Span(NOW + DAY, NOW + 2 * DAY)) == NOW + DAY


def test_job_known_from_exporters_is_listed_from_its_start_and_counted_once(file):
    whole = job(start=NOW - DAY, end=NOW - HOUR, is_from_exporters=True)
    cut = JobRecord(job(start=NOW - 2 * HOUR, end=NOW - HOUR, is_from_exporters=True))
    for record in (JobRecord(whole), judged(whole)):
        kept = holding(file, record)
        assert (kept.add(cut), list(kept)) == (record, [record])
    running = judged(replace(whole, state="running"))
    assert holding(file, running).start_of_listing(WEEK) == NOW - DAY - LATE_DATA_SECONDS


def test_gap_between_two_listings_is_not_taken_as_listed(file):
    kept = holding(file)
    kept.note_listed(Span(NOW + DAY, NOW + 2 * DAY))
    assert kept.start_of_listing(Span(NOW - DAY, NOW + 2 * DAY)) == NOW - DAY


def test_two_reports_at_once_keep_each_others_verdicts(file):
    one = holding(file, judged(job("1")), JobRecord(job("2")))
    other = holding(file, JobRecord(job("1")), judged(job("2")))
    one.save(WEEK.start)
    other.save(WEEK.start)
    assert {record.job.run_id for record in loaded(file) if record.verdict} == {"1", "2"}


def test_old_jobs_are_dropped_unless_the_period_has_them(file):
    kept = holding(file, judged(job(start=NOW - 100 * DAY, end=NOW - 99 * DAY)))
    kept.note_listed(Span(NOW - 200 * DAY, NOW))
    kept.save(NOW - 200 * DAY)
    assert len(list(loaded(file))) == 1
    kept.save(WEEK.start)
    assert list(loaded(file)) == []
    assert loaded(file).start_of_listing(Span(NOW - 100 * DAY, NOW)) == NOW - 100 * DAY


@pytest.mark.parametrize("damage", [lambda text: text[:-9], lambda _: b"[]", lambda _: b"\xff"])
def test_damaged_file_counts_as_empty(file, damage):
    holding(file, judged(job())).save(WEEK.start)
    file.write_bytes(damage(file.read_bytes()))
    assert (list(loaded(file)), loaded(file).listed) == ([], None)


def test_other_codes_verdicts_are_not_used(file, monkeypatch):
    holding(file, judged(job())).save(WEEK.start)
    monkeypatch.setattr(kept_jobs, "OF_VERDICTS", ("models",))
    assert (list(loaded(file)), loaded(file).listed) == ([], None)
