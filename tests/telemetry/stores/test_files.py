"""Files that were cut short or damaged."""

import json
import os
import struct

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from collectors.metrics import CPU_SECONDS, LINK_BYTES
from collectors.probe.records import FORMAT, LAYOUT
from collectors.storage.recording import RUN_FILE, CounterWriter, json_line
from telemetry.analysis import diagnose
from telemetry.errors import TelemetryError
from tests.telemetry.stores.folders import EPOCH, load, summaries, write_run

PATTERNS = (RUN_FILE, "job-*", "*.steps", "counters-*")
RECORD_BYTES = struct.calcsize(LAYOUT)
seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=20,
    suppress_health_check=list(HealthCheck),
)


@pytest.fixture
def folder():
    return write_run()


def one(folder, pattern):
    [path] = folder.glob(pattern)
    return path


def rewrite_header(path, **facts):
    header, rest = path.read_bytes().split(b"\n", 1)
    path.write_bytes(json_line(json.loads(header) | facts) + rest)


def assert_only_damaged(path, run):
    [warning] = run.warnings
    assert str(path) in warning


def test_undamaged_recording_gives_back_its_steps_and_counters(folder):
    run = load()
    [node] = run.nodes
    assert list(run.windows["end"]) == [EPOCH + step for step in range(1, 11)]
    assert node.counters.rate(CPU_SECONDS, node.span) == 1
    assert node.counters.rate(LINK_BYTES, node.span, link="eth0") == 1000
    assert run.warnings == ()


@pytest.mark.parametrize("pattern", PATTERNS)
def test_any_prefix_of_any_file_opens_with_every_whole_step(pattern, folder):
    path = one(folder, pattern)
    whole = path.read_bytes()

    @seeded
    @given(st.integers(0, len(whole)))
    def opens(length):
        path.write_bytes(whole[:length])
        lost = -((length - len(whole)) // RECORD_BYTES) if pattern == "*.steps" else 0
        run = load("latest")
        assert list(run.windows["step"]) == list(range(1, 11 - lost))
        assert diagnose(run).run_id == "job"
        assert [summary.steps for summary in summaries()] == [len(run.windows)]

    opens()


@pytest.mark.parametrize("pattern", PATTERNS)
def test_stray_bytes_in_one_nodes_file_never_cost_another_node(pattern):
    write_run(node="a", rank=0, world_size=2)
    path = one(write_run(node="b", rank=1, world_size=2), pattern)
    whole = path.read_bytes()

    @seeded
    @given(st.integers(len(b'{"format":1,'), len(whole)), st.binary(min_size=1, max_size=40))
    def opens(at, stray):
        path.write_bytes(whole[:at] + stray + whole[at + len(stray) :])
        runs = [load(attempt=number + 1) for number in range(load().attempts)]
        assert sum((run.windows["rank"] == 0).sum() for run in runs) == 10
        assert json.dumps(diagnose(runs[-1]).to_json(), allow_nan=False)

    opens()


@pytest.mark.parametrize("pattern", [RUN_FILE, "*.steps", "counters-*"])
def test_file_of_rubbish_is_named_and_the_rest_opens(pattern, folder):
    path = one(folder, pattern)
    path.write_bytes(b"\xff\0rubbish\n" * 10)
    run = load()
    assert_only_damaged(path, run)
    assert len(run.windows) == (0 if pattern == "*.steps" else 10)
    assert bool(run.nodes[0].counters.traces) == (pattern != "counters-*")
    assert any(path.name in line for line in diagnose(run).missing)


@pytest.mark.parametrize("name", ["rank9.steps", "counters-9.jsonl"])
def test_pipe_in_a_recording_is_named_and_never_waited_for(name, folder):
    os.mkfifo(folder / name)
    assert_only_damaged(folder / name, load())
    assert len(load().windows) == 10


@pytest.mark.parametrize(
    "facts",
    [
        {"rank": -1},
        {"rank": 0.5},
        {"world_size": 1e999},
        {"started": "noon"},
        {"threads": "all"},
        {"fields": []},
        {"format": None},
    ],
    ids=str,
)
def test_steps_under_an_impossible_header_are_left_out(facts, folder):
    path = one(folder, "*.steps")
    rewrite_header(path, **facts)
    assert_only_damaged(path, load())
    assert load().windows.empty


def test_zeros_that_a_crash_left_are_not_steps(folder):
    path = one(folder, "*.steps")
    path.write_bytes(path.read_bytes() + bytes(4096))
    assert len(load().windows) == summaries()[0].steps == 10
    assert_only_damaged(path, load())


@pytest.mark.parametrize(
    "line", [b"[17000\0\0", b"[1e300,5]", b'{"column":1,"series":[["x",{"a":[]}]]}', b"[]"]
)
def test_damaged_line_of_counters_costs_only_that_line(line, folder):
    path = one(folder, "counters-*")
    path.write_bytes(path.read_bytes() + line + b"\n")
    [node] = load().nodes
    assert (node.span.seconds, node.counters.rate(CPU_SECONDS, node.span)) == (12, 1)
    assert_only_damaged(path, load())


def test_counters_of_a_second_recorder_continue_the_first(folder):
    CounterWriter(folder).write(EPOCH + 20, [CPU_SECONDS.sample(40, mode="busy")])
    [node] = load().nodes
    assert (node.span.seconds, node.counters.rate(CPU_SECONDS, node.span)) == (20, 2)


@pytest.mark.parametrize("pattern", [RUN_FILE, "*.steps", "counters-*"])
def test_newer_format_is_refused_by_name(pattern, folder):
    path = one(folder, pattern)
    rewrite_header(path, format=FORMAT + 1)
    with pytest.raises(TelemetryError, match=f"{path.name} is in recording format {FORMAT + 1}"):
        load("latest")
