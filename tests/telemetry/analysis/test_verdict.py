import json
from dataclasses import asdict, replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from collectors import metrics
from telemetry.analysis import diagnose
from telemetry.models import changes
from telemetry.models.counters import Counters, Span, Trace
from telemetry.models.diagnosis import Confidence
from telemetry.text import report
from tests.accuracy.withheld import counters_alone, step_times_and_counters
from tests.telemetry.analysis.generated import EPOCH, MB, capped, generated, link

FAST_LINK = link(100 * MB)


def test_slow_rank_among_many_is_named_and_not_blamed_on_the_network():
    found = diagnose(generated(FAST_LINK, 8, 4, compute=lambda _, rank: 0.2 + 0.3 * (rank == 5)))
    (slow,) = found.stragglers
    assert (found.verdict, slow.rank, slow.node) == ("compute", 5, "n2")
    assert slow.seconds_per_step == pytest.approx(0.3)


def test_rank_with_slow_input_makes_the_run_io_bound():
    found = diagnose(generated(FAST_LINK, compute=0.2, data=lambda _, rank: 0.6 * rank))
    assert (found.verdict, [slow.rank for slow in found.stragglers]) == ("io", [1])


def test_equally_slow_loaders_that_deliver_out_of_step_name_no_straggler():
    run = generated(FAST_LINK, compute=0.1, workers=1, data=lambda _, rank: 0.35 + 0.2 * rank)
    assert (diagnose(run).verdict, diagnose(run).stragglers) == ("io", ())


def test_rare_long_checkpoints_count_by_their_time():
    run = generated(FAST_LINK, compute=0.1, checkpoint=lambda s, r: 6.0 * (s % 20 == 0 and r == 0))
    found = diagnose(run)
    assert (found.cause, found.stragglers, found.segments) == ("checkpoint", (), ())
    assert found.step_seconds.median == pytest.approx(0.1)


def test_loader_that_cannot_keep_up_is_the_limit_though_most_of_it_is_hidden():
    found = diagnose(generated(FAST_LINK, compute=0.7, data=0.3, workers=2))
    gains = {each.change: each.speedup for each in found.what_if}
    assert found.verdict == "io"
    assert (gains["io=2x"], gains["compute=2x"]) == pytest.approx((1 / 0.7, 1))


def test_wait_for_workers_to_start_each_epoch_leaves_the_run_compute_bound():
    run = generated(FAST_LINK, compute=0.7, data=lambda step, _: 3.0 * (step % 10 == 0), workers=2)
    assert diagnose(run).verdict == "compute"


def test_wait_that_no_link_explains_is_inconclusive():
    found = diagnose(generated(link(0), compute=0.2, transfer=0.8))
    assert found.verdict == "inconclusive"
    assert any("does not explain" in sentence for sentence in found.missing)


def test_sender_that_leaves_tcp_idle_is_not_limited_by_bandwidth():
    counters = link(100 * MB, 0.8) | {metrics.TCP_BUSY_SECONDS.series(path="remote"): 0.02}
    found = diagnose(generated(counters, compute=0.2, transfer=0.8))
    assert (found.verdict, found.cause) == ("network", None)


def test_second_resource_is_reported_beside_the_first():
    found = diagnose(capped(compute=0.1, wire=0.6, data=0.3))
    assert found.verdict == "network"
    assert any(sentence.startswith("Second is I/O") for sentence in found.evidence)


@pytest.mark.parametrize(("steps", "expected"), [(3, "inconclusive"), (5, "low"), (8, "medium")])
def test_few_steps_give_little_confidence(steps, expected):
    found = diagnose(capped(steps=steps))
    assert expected == (found.verdict if steps == 3 else found.confidence)
    assert found.missing[0].startswith("More steps")


def test_missing_ranks_are_listed_and_lower_the_confidence():
    found = diagnose(replace(capped(), world_size=4))
    assert found.confidence == "medium"
    assert "2 of 4 ranks (2, 3)" in found.missing[0]


def paused(run, seconds, *phases):
    def node_with_pause(number, node):
        end = node.span.end
        series = metrics.JOB_PAUSED_SINCE.series(rank=str(number), phase=phases[number])
        times = end + seconds * (node.counters.traces.copy().popitem()[1].times - EPOCH) / (
            end - EPOCH
        )
        pause = {series: Trace(times, times * 0 + end)} if phases[number] else {}
        counters = Counters({**node.counters.traces, **pause})
        return replace(node, span=Span(node.span.start, end + seconds), counters=counters)

    nodes = tuple(node_with_pause(*pair) for pair in enumerate(run.nodes))
    return replace(run, nodes=nodes, is_finished=False)


@pytest.mark.parametrize(
    ("phases", "rank", "phase"),
    [
        (("communication", "checkpoint"), 1, "checkpoint"),
        (("data", "gpu"), 0, "data"),
        (("communication", "communication"), None, "communication"),
        (("communication", ""), 1, None),
    ],
)
def test_stall_names_the_rank_that_the_others_wait_for(phases, rank, phase):
    found = diagnose(paused(capped(), 600, *phases))
    assert (found.verdict, found.stall.rank, found.stall.phase) == ("inconclusive", rank, phase)
    assert "STALLED for 10 min" in report.render(found)


def test_short_pause_and_a_pause_before_a_normal_end_are_no_stall():
    assert diagnose(paused(capped(), 8, "data", "data")).stall is None
    assert (
        diagnose(replace(paused(capped(), 600, "other", "other"), is_finished=True)).stall is None
    )


def test_long_run_that_has_just_stalled_keeps_the_verdict_on_its_steps():
    found = diagnose(paused(capped(), 25, "data", "communication"))
    assert (found.verdict, found.confidence, found.stall.rank) == ("network", "medium", 0)


SECONDS = st.one_of(st.just(0.0), st.floats(1e-4, 2))
RUNS = st.builds(
    lambda wire, slow, **rest: generated(
        link(100 * MB, wire * (0.01 + rest["transfer"] + rest["data"] + rest["other"])),
        compute=lambda step, rank: 0.01 + slow * (rank == step % 3),
        **rest,
    ),
    wire=st.one_of(st.just(0.0), st.floats(1e-3, 1)),  # A share of the step.
    slow=SECONDS,
    transfer=SECONDS,
    data=SECONDS,
    other=SECONDS,
    workers=st.integers(0, 2),
    ranks=st.sampled_from([2, 4]),
    steps=st.integers(1, 30),
)
LEVELS = [Confidence.LOW, Confidence.MEDIUM, Confidence.HIGH]
quickly = settings(max_examples=40, deadline=None, derandomize=True)


@quickly
@given(RUNS)
def test_shares_sum_to_one_and_every_depth_gives_json_and_text(run):
    asked = [changes.scenario(text) for text in ("network=1Gbit/s,nodes=4", "stragglers=none")]
    for depth in (run, step_times_and_counters(run), counters_alone(run)):
        for found in (diagnose(depth), diagnose(depth, asked)):
            shares = asdict(found.shares)
            assert min(shares.values()) >= -1e-9
            assert sum(shares.values()) == pytest.approx(1)
            assert found.verdict in ("inconclusive", max(shares, key=shares.get))
            assert json.dumps(found.to_json(), allow_nan=False)
            assert report.headline(found) in report.render(found)


@quickly
@given(RUNS, st.floats(-600, 600))
def test_order_of_rows_and_a_nodes_clock_change_nothing(run, offset):
    node = run.nodes[1]
    traces = {s: Trace(t.times + offset, t.values) for s, t in node.counters.traces.items()}
    moved = replace(node, span=Span(*(t + offset for t in node.span)), counters=Counters(traces))
    is_there = run.windows["rank"] >= run.world_size / 2
    windows = run.windows.assign(end=run.windows["end"] + offset * is_there)[::-1]
    before, after = (
        diagnose(run),
        diagnose(replace(run, nodes=(run.nodes[0], moved), windows=windows)),
    )
    assert asdict(after.shares) == pytest.approx(asdict(before.shares), abs=1e-3)


@quickly
@given(RUNS)
def test_without_phases_confidence_is_never_high(run):
    for depth in (step_times_and_counters, counters_alone):
        assert diagnose(depth(run)).confidence is not Confidence.HIGH


@quickly
@given(RUNS, st.integers(1, 30))
def test_less_evidence_never_raises_confidence(run, steps):
    def confidence(of):
        return LEVELS.index(diagnose(of).confidence)

    one_node = run.windows[run.windows["rank"] < run.world_size / 2]
    own_ranks = tuple(rank for rank in run.ranks if rank.node == run.nodes[0].name)
    lesser = {
        "no counters": replace(
            run, nodes=tuple(replace(n, counters=Counters({})) for n in run.nodes)
        ),
        "fewer steps": replace(run, windows=run.windows[run.windows["step"] <= steps]),
        "no phases": step_times_and_counters(run),
        "no steps": counters_alone(run),
    }
    assert [name for name, less in lesser.items() if confidence(less) > confidence(run)] == []
    # What is a close call for the whole job need not be one on a single node.
    part = replace(run, nodes=run.nodes[:1], ranks=own_ranks, windows=one_node)
    assert diagnose(part).confidence is not Confidence.HIGH


def test_long_first_checkpoint_is_no_stall():
    assert diagnose(paused(capped(), 120, "checkpoint", "communication")).stall is None


def test_steps_with_no_phases_give_no_high_confidence():
    found = diagnose(generated(FAST_LINK, 1, 1, other=0.5, other_cpu=0.5))
    assert (found.verdict, found.confidence) == ("compute", "medium")


def test_data_that_is_fetched_between_exchanges_is_not_in_their_way():
    counters = link(150 * MB, 0.4, sent=100 * MB) | {
        metrics.TCP_BUSY_SECONDS.series(path="remote"): 0.3
    }
    found = diagnose(generated(counters, compute=0.05, data=0.15, transfer=0.35))
    assert (found.verdict, found.shares.network) == ("network", pytest.approx(0.35 / 0.55))
