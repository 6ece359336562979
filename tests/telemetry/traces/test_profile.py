"""`telemetry run --profile`, and traces that a job takes itself, on real PyTorch over gloo."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from collectors.storage.recording import default_home
from telemetry.cli.run_profile import profiled_steps
from telemetry.stores.recordings.store import Recordings

JOB = """
import contextlib, os, sys, time, warnings
import torch
from torch import distributed, profiler

class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return int(sys.argv[1])

    def __getitem__(self, index):
        time.sleep(0.06 * (os.environ.get("RANK", "1") == "1"))
        return torch.ones(8, 64)

torch.manual_seed(0)
model = torch.nn.Linear(64, 64)
if "RANK" in os.environ:
    distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), 1e-3)
warnings.simplefilter("error")
with contextlib.ExitStack() as stack:
    own = None
    for step, batch in enumerate(torch.utils.data.DataLoader(Slow()), 1):
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        if own:
            own.step()
        if str(step) in sys.argv[2:]:
            warnings.simplefilter("ignore")
            plan = profiler.schedule(wait=0, warmup=1, active=6, repeat=1)
            save = profiler.tensorboard_trace_handler("own", use_gzip=True)
            own = stack.enter_context(profiler.profile(schedule=plan, on_trace_ready=save))
print("loss", loss.item())
if distributed.is_initialized():
    distributed.destroy_process_group()
"""
TORCHRUN = ("-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2")


def run(user, flags, *arguments, source=JOB):
    user.save("job.py", source)
    command = [Path(sys.executable).with_name("telemetry"), "run", "--run-id", "job", *flags]
    variables = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    job = subprocess.run(
        [*command, "--", sys.executable, *arguments],
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert job.returncode == 0, job.stderr
    return job


def recorded():
    return Recordings(default_home()).load("job")


def test_profile_joins_a_trace_of_each_rank_to_the_recording(user):
    run(user, ["--profile", "8-11"], *TORCHRUN, "job.py", "30")
    found = user.ask("diagnose", "job")
    trace = found["trace"]
    assert (found["verdict"], found["steps"]["count"]) == ("io", 30)
    assert found["wall_clock"]["pauses"] == []
    assert (trace["steps"], [each["rank"] for each in trace["ranks"]]) == (4, [0, 1])
    assert trace["ranks"][1]["idle_loader_seconds"] > 0.055
    assert [(each["kind"], each["calls_per_step"]) for each in trace["collectives"]] == [
        ("all-reduce", 1)
    ]
    assert "aten::addmm" in [each.name for each in recorded().traces[0].operators]
    assert [step.number for step in recorded().traces[0].steps] == [8, 9, 10, 11]
    assert stat.S_IMODE(os.stat(trace["file"]).st_mode) == 0o600


def test_job_that_ends_inside_the_window_keeps_the_steps_that_it_took(user):
    run(user, ["--profile", "4-20"], "job.py", "7")
    assert [step.number for step in recorded().traces[0].steps] == [4, 5, 6, 7]
    found = user.ask("diagnose", "job")
    assert (found["confidence"], "nearly all were traced" in found["missing"][-1]) == ("low", True)


def test_job_that_ends_before_the_window_is_told_so(user):
    job = run(user, ["--profile", "5"], "job.py", "6")
    assert "did not finish step 25" in job.stderr
    assert user.ask("diagnose", "job")["trace"] is None


def test_process_that_is_forked_while_profiling_collects_no_events(user):
    fork = """
        if step == 5 and not os.fork():
            import psutil
            before = psutil.Process().memory_info().rss
            for _ in range(100_000):
                batch.clone()
            print("grew", psutil.Process().memory_info().rss - before, flush=True)
            os._exit(0)
        if step == 5:
            os.wait()
        if own:"""
    source = JOB.replace("\n        if own:", fork).replace('"error"', '"ignore"')
    job = run(user, ["--profile", "4-6"], "job.py", "8", source=source)
    assert int(job.stdout.split()[1]) < 10e6
    assert len(recorded().traces[0].steps) == 3


@pytest.mark.parametrize("own_starts_after", ["1", "5"])
def test_profile_gives_way_to_the_jobs_own_whose_trace_can_be_imported(user, own_starts_after):
    job = run(user, ["--profile", "4-9"], "job.py", "14", own_starts_after)
    assert "the job uses a profiler of its own" in job.stderr
    assert recorded().traces == ()
    user.ask("import", "own", "own")
    found = user.ask("diagnose", "own")
    assert (found["steps"]["count"], found["trace"]["device"]) == (5, "CPU")
    assert found["trace"]["ranks"][0]["idle_loader_seconds"] > 0.055


@pytest.mark.parametrize(
    ("text", "steps"), [("5", range(21, 26)), ("200-204", range(200, 205)), (" 3:4", range(3, 5))]
)
def test_steps_are_a_count_or_a_range(text, steps):
    assert profiled_steps(text) == steps


@pytest.mark.parametrize("text", ["", "1", "0", "101", "9-3", "1-5", "5;rm", "-4"])
def test_steps_that_cannot_be_traced_are_refused_before_the_job_starts(user, text):
    status, said = user.type("run", f"--profile={text}", "--", "touch", "started")
    assert (status, "--profile" in said, os.path.exists("started")) == (2, True, False)
