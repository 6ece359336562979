"""What a job's hours went on: for generated GPU jobs, and for recordings of real runs."""

from dataclasses import replace

import numpy as np
import pytest

from collectors import metrics
from telemetry.accounting.idle import idle_spans_of_gpu
from telemetry.accounting.judging import verdict_of
from telemetry.accounting.records import STALL, JobRecord
from telemetry.accounting.totals import RELEASE_IDLE, build_report, top_fix
from telemetry.accounting.uses import divide_run
from telemetry.analysis import diagnose
from telemetry.models.counters import Counters, Span, Trace
from telemetry.models.diagnosis import Stall
from telemetry.models.job import JobPart, ScheduledJob
from telemetry.models.run import Node, Run, no_windows
from telemetry.stores.recordings.store import Recordings
from tests.telemetry.analysis.generated import EPOCH, capped, generated, gpu
from tests.testbed import kept

HOUR = 3600
WHOLE = Span(EPOCH, EPOCH + 4 * HOUR)
ALWAYS = Span(0, 1e10)


def job_of(parts):
    return ScheduledJob("1", "slurm", "ana", None, "finished", tuple(parts))


def hours_of(job, runs, period=ALWAYS):
    [found] = build_report([JobRecord(job, verdict_of(job, runs, 1e10))], period).jobs
    return found


def shares(job):
    """Each use's share of the hours, where it is 1% or more. `?` marks what is only suspected."""
    hours = job.hours
    assert hours.compute + hours.lost + hours.suspected + hours.unknown == pytest.approx(
        hours.total, rel=1e-4
    )
    named = {use.name + "?" * (not use.is_sure): each for use, each in hours.by_use.items()}
    every = named | {"unknown": hours.unknown}
    return {name: each / hours.total for name, each in every.items() if each >= hours.total / 100}


def about(**expected):
    named = {name.replace("_maybe", "?"): share for name, share in expected.items()}
    return pytest.approx(named, abs=0.02)


def watched(utilization, sm=None, loaders=0.0, missed=(0, 0), period=ALWAYS):
    """Four hours of a job with one GPU and no steps. The readings are functions of the hour."""
    times = np.arange(WHOLE.start, WHOLE.end, 30)
    times = times[(times < EPOCH + missed[0] * HOUR) | (times >= EPOCH + missed[1] * HOUR)]
    busy = np.array([utilization((time - EPOCH) / HOUR) for time in times], float)
    values = {
        metrics.GPU_INFO.series(gpu="a", index="0"): np.ones_like(times),
        metrics.GPU_UTILIZATION.series(gpu="a"): busy,
        metrics.JOB_TASK_SECONDS.series(role="loader", state="running"): loaders * (times - EPOCH),
        **({metrics.GPU_SM_ACTIVITY.series(gpu="a"): sm * busy} if sm else {}),
    }
    node = Node("n0", WHOLE, Counters({key: Trace(times, each) for key, each in values.items()}))
    job = job_of([JobPart("n0", WHOLE, 1, ("a",), 8)])
    coverage = 1 - (missed[1] - missed[0]) / 4
    run = Run("1", (node,), (), 0, no_windows(), is_wrapped=False, job=job, coverage=coverage)
    return hours_of(job, [run], period)


def stepping(*runs, cores=4):
    spans = [node.span for run in runs for node in run.nodes]
    whole = Span(min(span.start for span in spans), max(span.end for span in spans))
    return hours_of(job_of(JobPart(n.name, whole, None, (), cores) for n in runs[0].nodes), runs)


def test_gpu_that_computes_loses_nothing():
    assert shares(watched(lambda hour: 1, sm=0.8)) == about(compute=1)


def training(utilization=1.0):
    return generated(gpu(utilization), ranks=1, nodes=1, device="cuda", compute=90.0)


def test_gpus_that_are_held_and_not_named_are_unknown():
    run = training()
    job = job_of([JobPart("n0", run.clock.span, 4, ("a",))])
    assert shares(hours_of(job, [run]))["unknown"] == pytest.approx(0.75, abs=0.01)


def test_gpu_that_is_held_after_the_last_run_is_idle():
    job, times = job_of([JobPart("n0", WHOLE, 1, ("a",))]), np.arange(*WHOLE, 30)
    busy = {metrics.GPU_UTILIZATION.series(gpu="a"): Trace(times, 1.0 * (times < EPOCH + HOUR))}
    whole = Run("1", (Node("n0", WHOLE, Counters(busy)),), (), 0, no_windows(), is_wrapped=False)
    verdict = verdict_of(job, [training()], 1e10, whole)
    [found] = build_report([JobRecord(job, verdict)], ALWAYS).jobs
    assert shares(found)["idle"] == pytest.approx(0.75, abs=0.01)


@pytest.mark.parametrize(
    ("ranks", "rank", "phase", "is_lost"),
    [
        (1, 0, "other", False),
        (8, None, "evaluation", False),
        (8, 3, "other", True),
        (1, 0, "data", True),
    ],
)
def test_job_that_has_left_its_loop_is_not_hung(ranks, rank, phase, is_lost):
    found = replace(diagnose(training()), ranks=ranks, stall=Stall(HOUR, 40, rank, "n0", phase))
    assert divide_run(found, WHOLE)[-1].shares == ({STALL: 1.0} if is_lost else {})


def test_tasks_that_never_wait_for_each_other_have_no_straggler():
    run = generated(ranks=4, collectives=0, compute=lambda _, rank: 1.0 + (rank == 3))
    apart = replace(run, windows=run.windows.assign(communication=0.0))
    assert (len(diagnose(run).stragglers), diagnose(apart).stragglers) == (1, ())


def test_inconclusive_job_is_unknown_and_not_lost():
    assert shares(watched(lambda hour: 0.4)) == about(unknown=1)


def test_verdict_of_low_confidence_is_only_suspected():
    job = watched(lambda hour: 0.2, sm=0.8, loaders=4)
    assert shares(job) == about(preprocessing_maybe=0.8, compute=0.02, unknown=0.18)
    assert job.hours.lost == 0


def test_allocation_that_is_left_idle_after_its_work_loses_that_time():
    job = watched(lambda hour: hour < 3, sm=0.8)
    assert shares(job) == about(compute=0.75, idle=0.25)
    assert top_fix(job) == RELEASE_IDLE


def test_idle_time_is_not_also_counted_as_a_wait():
    job = watched(lambda hour: 0.6 * (hour < 2), sm=0.8, loaders=4)
    assert shares(job) == about(idle=0.5, preprocessing_maybe=0.2, compute=0.2, unknown=0.1)


def test_short_rests_of_a_gpu_are_not_idle_time():
    assert "idle" not in shares(watched(lambda hour: hour % 0.2 < 0.1))


def test_time_that_no_scrape_saw_is_unknown():
    assert shares(watched(lambda hour: 0, missed=(1, 3))) == about(idle=0.5, unknown=0.5)
    assert shares(watched(lambda hour: 1, 0.8, missed=(1, 2))) == about(compute=0.75, unknown=0.25)


def test_idle_time_is_found_in_the_uneven_samples_of_two_scrapers():
    times = np.sort(np.concatenate([np.arange(*WHOLE, 30), np.arange(*WHOLE, 30) + 1]))
    idle = {metrics.GPU_UTILIZATION.series(gpu="a"): Trace(times, 0 * times)}
    assert idle_spans_of_gpu(Node("n0", WHOLE, Counters(idle)), "a") == [WHOLE]


def test_job_across_the_periods_edge_counts_what_it_did_inside():
    job = watched(lambda hour: hour < 3, sm=0.8, period=Span(EPOCH + 2.5 * HOUR, 1e10))
    assert job.hours.total == pytest.approx(1.5)
    assert shares(job) == about(compute=1 / 3, idle=2 / 3)


def test_job_with_no_verdict_is_held_and_unknown():
    job = job_of([JobPart("a", WHOLE, 2), JobPart("b", WHOLE, 0, (), 64)])
    report = build_report([JobRecord(job)], ALWAYS)
    assert (report.whole.gpu_hours.unknown, report.whole.core_hours.total) == (8, 0)
    assert (report.unread_jobs, report.costliest) == (1, [])


def test_exposed_wait_is_lost_to_its_cause():
    assert shares(stepping(capped(steps=400))) == about(compute=0.2, bandwidth=0.8)


def test_checkpoints_are_named_beside_another_verdict():
    run = generated(ranks=1, nodes=1, steps=400, compute=0.9, checkpoint=lambda s, r: s % 10 == 0)
    assert shares(stepping(run)) == about(compute=0.9, checkpoint=0.1)


def test_ranks_that_wait_for_a_straggler_lose_their_time():
    job = stepping(capped(lambda step, rank: 1 + (rank == 3), 0.01, ranks=4, steps=400))
    assert shares(job) == about(compute=0.625, straggler=0.375)
    assert job.record.verdict.slow_nodes == pytest.approx({"n1": 0.5}, abs=0.01)


def test_rank_0_alone_does_not_make_its_node_slow():
    job = stepping(generated(ranks=4, compute=lambda step, rank: 1 + (rank == 0)))
    assert (job.record.verdict.compared_nodes, job.record.verdict.slow_nodes) == (("n0", "n1"), {})


def test_gpu_that_waits_for_its_host_loses_only_the_time_without_a_kernel():
    run = generated(gpu(0.3, 150), 1, 1, 400, "cuda", compute=1, starved=1)
    job = stepping(run)
    assert job.has_gpus
    assert shares(job) == about(compute=0.3, host=0.7)


def test_runs_at_the_same_time_share_their_job():
    working = generated(steps=400, compute=1)
    assert shares(stepping(capped(steps=400), working)) == about(compute=0.6, bandwidth=0.4)


def test_time_of_a_job_outside_its_run_is_unknown():
    run = capped(steps=400)
    longer = Span(EPOCH, EPOCH + 2 * run.seconds)
    job = job_of(JobPart(node.name, longer, cores=4) for node in run.nodes)
    assert shares(hours_of(job, [run])) == about(compute=0.1, bandwidth=0.4, unknown=0.5)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("link-ddp", "bandwidth"),
        ("disk", "disk"),
        ("slow-rank", "straggler"),
        ("hang", "stall"),
        ("plain", None),
        ("hidden-disk", None),
    ],
)
def test_real_run_loses_most_to_its_fault(name, cause, tmp_path):
    run = Recordings(kept.unpack(name, tmp_path)).load("job")
    job = hours_of(job_of(JobPart(node.name, node.span) for node in run.nodes), [run])
    lost = {use: share for use, share in shares(job).items() if use not in ("compute", "unknown")}
    assert lost.pop("startup?") > 0
    large = {use: share for use, share in lost.items() if share > 0.1}
    assert max(large, key=large.get, default=None) == cause


def test_job_with_no_gpu_that_uses_no_cpu_is_idle():
    def used(cores):
        times = np.arange(WHOLE.start, WHOLE.end, 30)
        trace = Trace(times, cores * (times - EPOCH))
        node = Node("n0", WHOLE, Counters({metrics.JOB_CPU_SECONDS.series(): trace}))
        run = replace(Run("1", (node,), (), 0, no_windows()), is_wrapped=False)
        return shares(hours_of(job_of([JobPart("n0", WHOLE, 0, (), 8)]), [run]))

    assert (used(0.001), used(0.5)) == (about(idle=1), about(unknown=1))
