"""`telemetry import` and `diagnose` on made-up traces, whose true breakdown is known."""

import gzip
import io
import json
import os
from dataclasses import replace

import pytest

from collectors.storage.recording import default_home
from telemetry.analysis import diagnose
from telemetry.stores.recordings.store import Recordings
from telemetry.traces.reader import read_trace
from tests.accuracy.live_view import as_recorded
from tests.telemetry.analysis.generated import generated
from tests.telemetry.importers import samples
from tests.telemetry.stores.folders import write_run
from tests.telemetry.traces.generated import Job, as_of_2021

ON_TWO_NODES = {"host_name": lambda rank: f"n{rank // 2}"}


def save(user, traces, folder="traces"):
    for rank, trace in enumerate(traces):
        user.save(f"{folder}/worker{rank}.json.gz", gzip.compress(json.dumps(trace).encode()))
    return folder


def diagnosed(user, traces, *flags):
    user.ask("import", "job", save(user, traces))
    return user.ask("diagnose", "job", *flags)


def shares(found):
    return pytest.approx([found["shares"][key] for key in ("compute", "network", "io")], abs=0.01)


JOBS = {
    "gpu": (Job(), "compute", "gpu", [1, 0, 0]),
    "host": (Job(compute=10, launch=4), "compute", "host", [1, 0, 0]),
    "loader": (Job(fetch=300), "io", None, [0.25, 0, 0.75]),
    "workers": (Job(fetch=300, workers=True), "io", None, [0.25, 0, 0.75]),
    "copies": (Job(copy=300), "io", "host-to-device", [0.25, 0, 0.75]),
    "bus": (Job(ranks=4, transfer=300), "network", "intra-node", [0.25, 0.75, 0]),
    "hidden": (Job(ranks=4, transfer=20, hidden=True), "compute", "gpu", [1, 0, 0]),
    "slow rank": (
        Job(ranks=4, compute=lambda _, rank: 400 if rank == 2 else 100),
        "compute",
        "gpu",
        [1, 0, 0],
    ),
    "slow loader": (
        Job(ranks=4, fetch=lambda _, rank: 300 * (rank == 1)),
        "io",
        None,
        [0.25, 0, 0.75],
    ),
}


@pytest.mark.parametrize(("job", "verdict", "cause", "expected"), JOBS.values(), ids=JOBS)
def test_traces_give_the_true_verdict_and_the_live_path_agrees(user, job, verdict, cause, expected):
    found = diagnosed(user, job.traces())
    assert (found["verdict"], found["cause"], shares(found)) == (verdict, cause, expected)
    assert found["confidence"] != "low"
    if not job.copy:  # The live path finds copies by PCIe counters, which are not worked out.
        assert diagnose(as_recorded(sorted(user.folder.glob("traces/*")))).verdict == verdict


def test_slow_rank_is_named_and_its_peers_wait_is_not_the_networks(user):
    found = diagnosed(user, JOBS["slow rank"][0].traces(**ON_TWO_NODES))
    assert [(each["rank"], each["node"]) for each in found["stragglers"]] == [(2, "n1")]
    even = next(each for each in found["what_if"] if each["change"] == "stragglers=none")
    assert even["step_seconds"] == pytest.approx(0.1, rel=0.02)


def test_ranks_that_take_turns_within_a_step_are_not_the_networks_fault(user):
    job = Job(ranks=2, steps=24, compute=lambda step, rank: 400 if step % 2 == rank else 20)
    traces = replace(job, marks_steps=False).traces()
    for trace in traces:  # Two batches, each with its collective, make a step.
        updates = [e for e in trace["traceEvents"] if e["name"].startswith("Optimizer")]
        trace["traceEvents"] = [e for e in trace["traceEvents"] if e not in updates[::2]]
    found = diagnosed(user, traces)
    assert (found["verdict"], shares(found)) == ("compute", [1, 0, 0])
    assert found["trace"]["collectives"][0]["exposed_seconds_per_step"] == pytest.approx(0.38, 0.01)


@pytest.mark.parametrize(("elements", "cause"), [(25_000_000, "bandwidth"), (1000, "latency")])
def test_exchange_between_nodes_is_named_by_the_size_of_its_messages(user, elements, cause):
    found = diagnosed(user, Job(ranks=4, transfer=300, elements=elements).traces(**ON_TWO_NODES))
    assert (found["verdict"], found["cause"]) == ("network", cause)
    assert ("500 MB/s" in found["evidence"][0]) is (cause == "bandwidth")


def test_with_some_ranks_a_wait_for_a_peer_is_not_told_from_a_transfer(user):
    found = diagnosed(user, JOBS["slow rank"][0].traces()[:2], "--what-if", "network=10x")
    assert (found["cause"], found["confidence"]) == (None, "low")
    assert "a wait for a slow peer cannot be told from a transfer" in found["evidence"][0]
    assert found["missing"][0].startswith("2 of 4 ranks (2, 3)")
    assert found["what_if"][0]["high"] == pytest.approx(0.4, rel=0.01)  # It may gain nothing.


def test_trace_without_workers_predicts_the_same_job_with_them(user):
    found = diagnosed(user, Job(fetch=60).traces())
    (predicted,) = (each for each in found["what_if"] if each["change"] == "workers=4")
    assert predicted["step_seconds"] == pytest.approx(0.1, rel=0.01)
    assert found["tips"][0]["line"] == "DataLoader(..., num_workers=4)"


def test_few_workers_set_the_pace_and_the_range_allows_for_storage(user):
    (found,) = diagnosed(user, Job(fetch=800).traces(), "--what-if", "workers=2")["what_if"]
    assert (found["step_seconds"], found["high"] >= 0.8) == (pytest.approx(0.4, rel=0.01), True)


def test_verdict_that_rests_on_one_step_is_doubted(user):
    found = diagnosed(user, Job(fetch=lambda step, _: 5000 * (step == 9), workers=True).traces())
    assert (found["verdict"], found["confidence"]) == ("io", "low")
    assert any("Whether step 9 is typical" in each for each in found["missing"])


def test_host_outside_pytorch_is_not_told_to_use_cuda_graphs(user):
    found = diagnosed(user, Job(python=300, workers=None).traces())
    assert (found["cause"], found["confidence"]) == ("host", "low")
    assert "`write_logs (train.py:40)`" in found["evidence"][0]
    assert "graphs" not in " ".join(found["advice"])


def test_text_lists_the_costliest_parts_and_every_command_opens_the_run(user):
    diagnosed(user, Job(ranks=2, fetch=30, transfer=20).traces())
    status, text = user.type("diagnose", "job", "--details", "--html", "page.html")
    assert status == 0
    assert "kernels 100 ms, exposed collectives 20 ms, idle for the loader 30 ms" in text
    assert "In the trace, kernels compute for 67% of the time" in text
    assert "aten::mm (10 calls)" in text
    assert "Kernel2<cutlass_80_simt_sgemm_128x64> (20 calls)" in text
    assert "all-reduce (1 call, 100 MB)" in text
    assert "aten::mm" in (user.folder / "page.html").read_text()
    user.ask("import", "better", save(user, Job(ranks=2, transfer=20).traces(), "better"))
    assert "1.25× faster" in user.type("compare", "job", "better")[1]
    assert " 16 1 imported" in user.type("runs")[1]


def test_profiling_windows_of_one_rank_are_joined_and_not_taken_for_ranks(user):
    early, late = Job(steps=4, fetch=20), Job(steps=6, fetch=60, start=Job.start + 500)
    found = diagnosed(user, [*early.traces(), *late.traces()])
    assert (found["ranks"], found["steps"]["count"], found["trace"]["windows"]) == (1, 8, 2)
    assert found["seconds"] == pytest.approx(3 * 0.12 + 5 * 0.16, rel=0.01)


def test_processes_that_ran_at_once_are_ranks_even_if_they_do_not_say_so(user):
    found = diagnosed(user, list(map(as_of_2021, JOBS["slow rank"][0].traces())))
    assert (found["ranks"], found["stragglers"][0]["rank"]) == (4, 2)


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        (Job(ranks=4), "is of another job"),
        (Job(ranks=2, workers=True, start=Job.start - 500), "is of another job"),
        (Job(ranks=2, steps=3), "the same rank at the same time"),
        (Job(ranks=2, first=90, start=Job.start + 500), "in other steps"),
        (Job(ranks=2, start=Job.start - 86_400), "at another time"),
    ],
)
def test_trace_that_does_not_belong_is_left_out_and_named(user, other, reason):
    user.ask("import", "job", save(user, other.traces()[:1], "other"))
    found = diagnosed(user, Job(ranks=2).traces())
    assert (found["ranks"], found["steps"]["count"]) == (2, 11)
    assert found["missing"][0].startswith("The steps in other/worker0.json.gz are not used")
    assert reason in found["missing"][0]


def test_rank_of_an_earlier_run_is_not_joined_as_a_straggler(user):
    stale = Job(ranks=4, compute=400, start=Job.start - 86_400).traces()[2]
    fresh = Job(ranks=4).traces()
    found = diagnosed(user, [*fresh[:2], stale, fresh[3]])
    assert (found["ranks"], found["stragglers"]) == (3, [])


def test_trials_that_ran_at_once_are_not_ranks(user):
    trials = [Job(compute=compute).traces()[0] for compute in (100, 120)]
    for event in trials[0]["traceEvents"]:
        event["pid"] += 5 * (event["pid"] > 8)
    found = diagnosed(user, trials)
    assert (found["ranks"], "of another job" in found["missing"][0]) == (1, True)


def test_rank_without_a_world_size_is_kept_and_not_taken_for_the_whole_job(user):
    traces = JOBS["slow rank"][0].traces()
    for trace in traces:
        del trace["distributedInfo"]["world_size"]
    found = diagnosed(user, traces[:1])
    assert (found["cause"], found["confidence"]) == (None, "low")
    assert diagnosed(user, traces)["stragglers"][0]["rank"] == 2


def test_one_slow_group_is_the_networks_fault_though_the_other_waits_for_it(user):
    slow, quick = (Job(ranks=4, transfer=300).traces() for _ in range(2))
    for traces, group in ((slow, "[0, 1]"), (quick, "[0, 1, 2, 3]")):
        for event in (e for t in traces for e in t["traceEvents"] if "nccl" in e["name"]):
            event["args"]["Process Group Ranks"] = group
    for trace in slow[:2]:  # These two come to the whole job's collective after their own.
        own = [e for e in trace["traceEvents"] if "nccl" in e["name"]]
        whole = {"Process Group Ranks": "[0, 1, 2, 3]"}
        trace["traceEvents"] += [
            e | {"ts": e["ts"] + e["dur"] - 10, "dur": 10, "args": e["args"] | whole} for e in own
        ]
    found = diagnosed(user, [*slow[:2], *quick[2:]])
    assert (found["verdict"], shares(found)) == ("network", [0.25, 0.75, 0])


def test_wait_in_sends_is_not_confidently_the_other_stages_work(user):
    traces = Job(ranks=4, transfer=200).traces()
    for trace in traces:
        sends = [event for event in trace["traceEvents"] if "nccl" in event["name"]]
        for event in sends:
            event["args"]["Collective name"] = "send"
        trace["traceEvents"].append(sends[-2] | {"dur": 100})  # Another link is quick.
    found = diagnosed(user, traces, "--what-if", "network=10x")
    assert found["confidence"] == "low"
    assert any("Which rank each wait was for" in each for each in found["missing"])
    assert found["what_if"][0]["low"] < 0.13


def test_trace_of_the_gpu_alone_gets_no_advice_on_its_host(user):
    (trace,) = Job(fetch=300).traces()
    trace["traceEvents"] = [e for e in trace["traceEvents"] if e["cat"] == "kernel"]
    found = diagnosed(user, [trace])
    assert (found["cause"], found["confidence"], found["tips"]) == (None, "low", [])
    assert "ProfilerActivity.CPU" in found["missing"][0]


def test_counters_and_a_log_join_the_traces(user):
    job = Job(ranks=2, compute=2000, start=samples.START)
    user.ask("import", "job", save(user, job.traces(host_name="gpu1")))
    for name, text in (("a.nmon", samples.nmon("gpu1")), ("log", samples.megatron())):
        os.utime(user.save(name, text), (samples.START + 50,) * 2)
        user.ask("import", "job", name)
    found = user.ask("diagnose", "job")
    assert found["step_seconds"]["mean"] == pytest.approx(2, rel=0.01)
    assert found["nodes"][0]["receive_bytes_per_second"] == pytest.approx(12_288_000)
    assert "lm loss" in [each.name for each in user.run().curves]


def test_trace_adds_its_details_to_a_recording_of_its_time_and_to_no_other(user):
    write_run("job")
    before = user.ask("diagnose", "job")
    elsewhen = user.ask("import", "job", save(user, Job(start=1_500_000_000).traces()))
    assert "was not being recorded" in elsewhen["warnings"][0]
    assert user.ask("diagnose", "job")["trace"] is None
    found = diagnosed(
        user, Job(steps=3, start=Recordings(default_home()).summary("job").started + 1).traces()
    )
    assert (found["trace"]["steps"], found["steps"]) == (2, before["steps"])


def test_large_or_cut_file_is_refused_and_nothing_is_imported(user):
    with open(user.save("large.json", '{"traceEvents": ['), "ab") as file:
        file.truncate(3 * 10**9)
    packed = gzip.compress(json.dumps(Job().traces()[0]).encode())
    names = "large.json", user.save("cut.json.gz", packed[:-900]), save(user, Job().traces())
    status, text = user.type("import", "job", *names)
    assert status == 1
    assert "large.json: it holds over 2 GB" in text
    assert "cut.json.gz: its JSON is cut short" in text
    assert "Nothing was imported" in text


def test_steps_that_the_profiler_slowed_are_not_in_a_recordings_step_time():
    def compute(step, rank):
        return 9.0 if step == 15 else 0.3 if 10 <= step < 15 else 0.1

    run = generated(compute=compute, steps=30)
    ends = run.windows.set_index("step")["end"]
    data = json.dumps(Job(steps=5, compute=300, start=ends[9].max()).traces()[0]).encode()
    found = diagnose(replace(run, traces=(read_trace(io.BytesIO(data), ""),)))
    assert (found.step_seconds.mean, found.wall_clock.pauses) == (pytest.approx(0.1), ())
    assert diagnose(run).step_seconds.mean > 0.13
