"""One trace file, read into its steps."""

import io
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from telemetry.importers.text import RefusedError
from telemetry.traces import batches, names
from telemetry.traces.intervals import NONE, Innermost, Intervals
from telemetry.traces.reader import read_trace
from tests.telemetry.traces.generated import START, Job, as_of_2021, as_on_amd

FIGURES = ("seconds", "compute", "exposed", "copy", "idle", "idle_in_loader")
MIXED = Job(ranks=2, fetch=30, copy=5, transfer=20)


def read(trace, name="trace.json"):
    data = trace if isinstance(trace, bytes) else json.dumps(trace).encode()
    return read_trace(io.BytesIO(data), name)


def milliseconds(trace):
    return pytest.approx([1e3 * trace.mean(name) for name in FIGURES], abs=0.1)


@pytest.mark.parametrize("spelling", [dict, as_of_2021, as_on_amd, lambda t: t["traceEvents"]])
def test_step_is_divided_alike_in_every_spelling(spelling):
    trace = read(spelling(MIXED.traces()[0]))
    assert milliseconds(trace) == [155, 100, 20, 5, 30, 30]
    assert [step.number for step in trace.steps] == list(range(6, 17))
    (flow,) = trace.collectives
    assert (flow.kind, flow.carries, flow.bits) == ("all-reduce", "gradients", 32)
    assert flow.payload_bytes.tolist() == [1e8] * 11
    assert {each.name: each.calls_per_step for each in trace.operators}["aten::mm"] == 10


def test_header_gives_the_rank_the_gpu_and_the_date_on_either_side_of_the_events():
    trace = read(MIXED.traces(host_name="n7")[1])
    assert (trace.rank, trace.world_size, trace.host, trace.model) == (1, 2, "n7", "G1")
    assert trace.span.start == pytest.approx(START + 0.155, abs=1e-3)
    assert (trace.setup.framework, trace.setup.product_bits) == ("ddp", 32)
    assert read(MIXED.traces()[0], "gpu-3.a_412.1700000000.pt.trace.json").host == "gpu-3.a"
    assert read(MIXED.traces()[0], "worker_1.1700000000.pt.trace.json").host is None


def test_host_that_runs_ahead_hides_its_fetches_and_steps_follow_the_gpu():
    trace = read(Job(fetch=30, synchronizes=False).traces()[0])
    assert milliseconds(trace) == [100, 100, 0, 0, 0, 0]
    assert trace.mean("fetch") == pytest.approx(0.03)


def test_collective_under_compute_is_not_exposed():
    trace = read(Job(ranks=2, transfer=40, hidden=True).traces()[0])
    assert (trace.mean("communication"), trace.mean("exposed")) == pytest.approx((0.04, 0.015))


def test_updates_end_the_steps_of_a_trace_that_marks_none():
    made = Job(fetch=30, marks_steps=False).traces()[0]
    updates = [each for each in made["traceEvents"] if each["name"].startswith("Optimizer")]
    made["traceEvents"] += [e | {"ts": e["ts"] + 2, "name": "Optimizer.step#B"} for e in updates]
    trace = read(made)
    assert (trace.steps_from, len(trace.steps)) == ("Optimizer.step", 10)
    assert milliseconds(trace) == [130, 100, 0, 0, 30, 30]


def test_trace_with_no_sign_of_steps_is_one_step_and_says_so():
    trace = read(Job(steps=1, marks_steps=False).traces()[0])
    assert (len(trace.steps), "counts as one step" in trace.notes[0]) == (1, True)


def test_span_that_a_last_call_of_step_opens_is_no_step():
    made = Job(steps=2).traces()[0]
    last = made["traceEvents"][-1]
    made["traceEvents"].append(last | {"name": "ProfilerStep#7", "ts": last["ts"] + last["dur"]})
    assert [step.number for step in read(made).steps] == [5, 6]


def test_trace_of_the_gpu_alone_is_read():
    made = Job(fetch=30).traces()[0]
    steps = [e for e in made["traceEvents"] if e["name"].startswith("ProfilerStep")]
    made["traceEvents"] = [e for e in made["traceEvents"] if e["cat"] == "kernel"]
    made["traceEvents"] += [e | {"cat": "gpu_user_annotation", "pid": 0} for e in steps]
    assert milliseconds(read(made)) == [130, 100, 0, 0, 30, 0]


def test_steps_after_the_profiler_stopped_collecting_kernels_are_left_out():
    made = Job().traces()[0]
    end = made["traceEvents"][0]["ts"] + 520e3
    made["traceEvents"] = [e for e in made["traceEvents"] if e["cat"] != "kernel" or e["ts"] < end]
    trace = read(made)
    assert (len(trace.steps), milliseconds(trace)) == (4, [100, 100, 0, 0, 0, 0])
    assert "7 steps whose kernels are missing" in trace.notes[1]


def test_collectives_of_a_job_with_no_backward_pass_carry_activations():
    text = json.dumps(MIXED.traces()[0]).replace("autograd::engine::evaluate_function", "aten")
    assert read(text.encode()).collectives[0].carries == "activations"


def test_fetch_on_another_thread_is_not_the_loaders_wait():
    made = Job(fetch=30).traces()[0]
    for event in made["traceEvents"]:
        event["tid"] += 50 * event["name"].startswith("enumerate")
    assert milliseconds(read(made)) == [130, 100, 0, 0, 30, 0]


def test_process_with_several_gpus_is_judged_by_the_busiest():
    made = Job().traces()[0]
    kernels = [each for each in made["traceEvents"] if each["cat"] == "kernel"]
    made["traceEvents"] += [e | {"pid": 1, "ts": e["ts"] + 7, "dur": e["dur"] / 2} for e in kernels]
    trace = read(made)
    assert milliseconds(trace) == [100, 100, 0, 0, 0, 0]
    assert "uses 2 GPUs" in trace.notes[-1]


def test_idle_time_is_given_to_the_users_function_and_not_to_a_librarys():
    made = Job(python=50).traces()[0]
    own = [each for each in made["traceEvents"] if each["cat"] == "python_function"]
    inner = {"name": "logging/__init__.py(9): info", "dur": 40_000}
    made["traceEvents"] += [each | inner for each in own]
    first = read(made).idle_places[0]
    assert (first.name, first.seconds_per_step) == ("write_logs (train.py:40)", pytest.approx(0.05))


@pytest.mark.parametrize(
    ("name", "is_collective"),
    [
        ("ncclDevKernel_AllGather_RING_LL(ncclDevKernelArgsStorage<4096ul>)", True),
        ("rccl_main_kernel(ncclDevComm*)", True),
        ("void deep_ep::intranode::dispatch<8, 768>(int4*)", True),
        ("void at::native::reduce_kernel<512, 1>(ReduceOp)", False),
        ("void at::native::vectorized_gather_kernel<16, long>(char*)", False),
    ],
)
def test_collective_kernels_are_told_from_others(name, is_collective):
    assert bool(names.COLLECTIVE_KERNEL.search(name)) is is_collective


def test_what_the_profiler_writes_beyond_json_is_read():
    text = json.dumps(MIXED.traces()[0], indent=1).replace(
        '"correlation"', '"rate": inf, "correlation"'
    )
    data = b"\xef\xbb\xbf" + text.encode().replace(b"aten::item", b"C:\\Users\t\xff")
    assert milliseconds(read(data)) == [155, 100, 20, 5, 30, 30]


@pytest.mark.parametrize("block_bytes", [300, 1000, 4097])
@pytest.mark.parametrize(
    "style", [{}, {"indent": 2}, {"separators": (",", ":"), "sort_keys": True}]
)
def test_trace_is_the_same_wherever_its_batches_are_cut(monkeypatch, block_bytes, style):
    monkeypatch.setattr(batches, "BLOCK_BYTES", block_bytes)
    made = MIXED.traces(host_name="n1")[1]
    for event in made["traceEvents"][::3]:  # These look like the gap between two events.
        event["args"]["nested"] = [{"name": "a"}, {"name": "b"}]
    trace = read(json.dumps(made, **style).encode())
    assert milliseconds(trace) == [155, 100, 20, 5, 30, 30]
    assert (trace.rank, trace.host, trace.model, trace.has_date) == (1, "n1", "G1", True)


def without(category):
    made = MIXED.traces()[0]
    return made | {"traceEvents": [e for e in made["traceEvents"] if e["cat"] != category]}


@pytest.mark.parametrize(
    ("trace", "reason"),
    [
        (json.dumps(MIXED.traces()[0]).encode()[:-999], "cut short or damaged"),
        (without("kernel"), "ProfilerActivity.CUDA"),
        ({"traceEvents": [{"ph": "X", "cat": "v8", "name": "a"}]}, "none of the PyTorch"),
        ({"traceEvents": None}, "none of the PyTorch"),
    ],
    ids=range(4),
)
def test_trace_that_would_mislead_is_refused_with_the_reason(trace, reason):
    with pytest.raises(RefusedError, match=reason):
        read(trace)


def test_trace_is_refused_as_soon_as_it_passes_the_limit(monkeypatch):
    monkeypatch.setattr(batches, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(batches, "MAX_BYTES", 5000)
    with pytest.raises(RefusedError, match="Profile fewer steps"):
        read(MIXED.traces()[0])


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.integers(0, 10**6),
    st.sampled_from(["ts", "dur"]),
    st.sampled_from([0, -1, None, "x", 1e18, 2**32 - 1, 1e7, -1e9, [1]]),
)
def test_one_corrupt_event_moves_no_figure_unannounced(place, key, value):
    made = Job(ranks=2, steps=6, fetch=30, copy=5, transfer=20).traces()[0]
    made["traceEvents"][place % len(made["traceEvents"])][key] = value
    trace = read(made)
    found = [1e3 * trace.mean(name) for name in FIGURES]
    is_announced = any("impossible" in note for note in trace.notes)
    assert is_announced or found == pytest.approx([155, 100, 20, 5, 30, 30], abs=0.05 * 155)


SPANS = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 8)), max_size=8)


def intervals_and_set(spans):
    starts, lengths = np.array(spans, float).reshape(-1, 2).T
    moments = {moment for start, length in spans for moment in range(start, start + length)}
    return Intervals.union(starts, starts + lengths), moments


@settings(derandomize=True, max_examples=100, deadline=None)
@given(SPANS, SPANS)
def test_intervals_behave_as_sets_of_moments(one, other):
    (a, in_a), (b, in_b) = intervals_and_set(one), intervals_and_set(other)
    edges = np.arange(40.0)
    for found, moments in ((a | b, in_a | in_b), (a & b, in_a & in_b), (a - b, in_a - in_b)):
        assert found.within(edges, edges + 1).tolist() == [edge in moments for edge in range(40)]


def test_innermost_span_is_found_at_each_moment():
    nested = Innermost.of(np.array([0.0, 1, 2, 6]), np.array([10.0, 5, 3, 7]))
    assert nested.at(np.array([0.5, 1.5, 2.5, 4, 5.5, 6.5, 11])).tolist() == [
        0,
        1,
        2,
        1,
        0,
        3,
        NONE,
    ]
