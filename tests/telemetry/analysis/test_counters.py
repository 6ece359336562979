"""Runs that are known by their counters alone, on generated hardware."""

from dataclasses import replace

from collectors import metrics
from telemetry.analysis import diagnose
from tests.telemetry.analysis.generated import MB, generated, gpu, link


def without_steps(counters):
    """Each counter grows by its value every second."""
    run = generated(counters, compute=1.0, device=None)
    return diagnose(replace(run, ranks=(), windows=run.windows[:0]))


def job_on_cpus(busy, cores=8):
    return {metrics.JOB_CPU_SECONDS.series(): busy, metrics.JOB_CPU_LIMIT.series(): cores}


def test_data_that_streams_in_is_described_where_no_compute_is_measured():
    found = without_steps(link(100 * MB, 0.8, sent=MB))
    assert (found.verdict, found.cause, found.confidence) == ("io", "remote-storage", "low")
    assert "its compute is not measured" in found.evidence[0]


def test_short_wait_with_a_cause_does_not_displace_a_long_one_without():
    found = without_steps(gpu(1.0, watts=220) | link(100 * MB, 0.06))
    assert (found.verdict, found.cause) == ("network", None)


def test_link_is_said_to_be_at_its_limit_for_as_long_as_it_was():
    found = without_steps(job_on_cpus(2.4) | link(100 * MB, 0.9))
    assert (found.verdict, round(found.shares.network, 2)) == ("network", 0.7)
    assert "for 90% of the time" in found.evidence[0]
