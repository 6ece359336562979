"""The command, on real processes. Those that search do so in a process table of their own."""

import json
import os
import pty
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest

from collectors.metrics import GPU_UTILIZATION
from collectors.storage.recording import default_home
from telemetry.stores.recordings.store import Recordings
from tests.collectors.sources import nvml
from tests.commands import TELEMETRY, diagnosed, eventually, telemetry

# It notes every signal that can be blocked, SIGCONT after a stop included.
JOB = """
import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
print(flush=True)
sys.stdin.read()
print(sorted(signal.sigpending()))
"""
SLEEPER = "import os, time; open(f'ready{os.getpid()}', 'w'); time.sleep(60)"
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


@contextmanager
def running(script=JOB, **variables):
    with subprocess.Popen(
        [sys.executable, "-c", script], env=os.environ | variables, **PIPES
    ) as job:
        job.stdout.readline()
        yield job


def watch(job, *words, **options):
    command = [TELEMETRY, "watch", "--pid", str(job.pid), "--run-id", "w", *words]
    return subprocess.Popen(command, **{**PIPES, "stderr": subprocess.PIPE, **options})


def has_samples():
    return any(default_home().glob("runs/w/*/counters-*"))


def alone_with(folder, jobs, count, before=""):
    """Watches where only these shell lines run, once `count` sleepers are ready."""
    if os.geteuid() or not shutil.which("unshare"):
        pytest.skip("a process table of its own needs root and unshare")
    (folder / "train.py").write_text(SLEEPER)
    script = f"""python() {{ {shlex.quote(sys.executable)} "$@"; }}
        {jobs}
        until [ $(ls | grep -c ready) = {count} ]; do sleep 0.05; done
        {before} {TELEMETRY} watch --for 0.3s --run-id w"""
    command = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", script]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)


def job_facts():
    (path,) = default_home().glob("runs/w/*/job-*")
    return json.loads(path.read_text().splitlines()[0])


def test_interrupt_gives_an_ordinary_recording_and_the_job_is_untouched(tmp_path):
    with running(RANK="5", WORLD_SIZE="8", TOKEN="hunter2") as job, watch(job) as watcher:
        eventually(has_samples)
        again = telemetry("watch", "--pid", job.pid, "--run-id", "w")
        with open(f"/proc/{watcher.pid}/maps") as libraries:
            assert "numpy" not in libraries.read()
        watcher.send_signal(signal.SIGINT)
        verdict, said = watcher.communicate()
        assert job.communicate()[0] == "[]\n"
    assert (again.returncode, "w is being recorded on" in again.stderr) == (1, True)
    assert watcher.returncode == 0
    assert re.fullmatch(rf"Watching \S+ for 60 s: 1 of 8 ranks, pid {job.pid}, python.*\n", said)
    assert "INCONCLUSIVE" in verdict
    assert "7 of 8 ranks" in verdict
    assert job_facts()["watched"]["ranks"] == [5]
    assert not [path for path in default_home().rglob("*.json*") if "hunter2" in path.read_text()]
    assert "finished" in telemetry("runs").stdout
    assert diagnosed("w", "--html", tmp_path / "page.html")["steps"]["count"] is None


def test_terminal_gets_a_live_view_and_the_watch_ends_with_the_job():
    with running() as job:
        pid, terminal = pty.fork()
        if pid == 0:
            words = [TELEMETRY, "watch", "--pid", str(job.pid)]
            os.execve(TELEMETRY, words, os.environ | {"TERM": "xterm"})
        screen = b""
        while b"0.0 cores" not in screen:
            screen += os.read(terminal, 4096)
    with suppress(OSError):  # A terminal's way to end.
        while True:
            screen += os.read(terminal, 4096)
    os.close(terminal)
    assert os.waitpid(pid, 0)[1] == 0
    assert b"of 60 s. Ctrl-C gives the verdict so far." in screen
    assert re.search(rb"The job on \S+ ended after", screen)
    last = screen.rpartition(b"\x1b[J")[2]
    assert b"More time: watch for 5 s" in last


def test_ranks_under_mpirun_are_one_job(tmp_path):
    if not shutil.which("mpirun"):
        pytest.skip("needs Open MPI")
    mpirun = "mpirun --allow-run-as-root --oversubscribe -n 3"
    answer = alone_with(tmp_path, f"{mpirun} sh -c '{sys.executable} train.py; true' &", 3)
    assert answer.returncode == 0, answer.stderr
    assert job_facts()["watched"] == {"ranks": [0, 1, 2], "world_size": 3, "is_readable": True}


def test_several_jobs_are_listed_and_none_is_watched(tmp_path):
    jobs = (f"RANK={n % 2} WORLD_SIZE=2 MASTER_PORT={n // 2} python train.py &" for n in range(4))
    answer = alone_with(tmp_path, " ".join(jobs), 4)
    assert answer.returncode == 1
    assert len(re.findall(r"--pid \d+  2 ranks, root: python\S* train.py", answer.stderr)) == 2
    assert not has_samples()


@pytest.mark.extended
def test_without_a_job_the_busy_processes_are_offered(tmp_path):
    answer = alone_with(tmp_path, "python train.py & sh -c 'while :; do :; done' &", 1)
    assert answer.returncode == 1
    assert re.search(
        r"found no training job.*\n  --pid \d+  root: sh -c 'while.*\n$", answer.stderr
    )


@pytest.mark.extended
@pytest.mark.parametrize("launcher", ["torchrun", "spawn"])
def test_real_pytorch_ranks_are_told_from_their_launcher_and_workers(launcher, tmp_path):
    (tmp_path / "real.py").write_text(f"""
import os, time, torch

def train(rank):
    torch.distributed.init_process_group("gloo", "file://{tmp_path}/store", rank=rank, world_size=2)
    batches = iter(torch.utils.data.DataLoader(range(9), num_workers=1))
    next(batches)
    {SLEEPER}

if __name__ == "__main__":
    if "RANK" in os.environ:
        train(int(os.environ["RANK"]))
    else:
        torch.multiprocessing.spawn(train, nprocs=2)
""")
    start = {"torchrun": "-m torch.distributed.run --standalone --nproc-per-node 2", "spawn": ""}
    answer = alone_with(tmp_path, f"GLOO_SOCKET_IFNAME=lo python {start[launcher]} real.py &", 2)
    assert answer.returncode == 0, answer.stderr
    assert job_facts()["watched"]["ranks"] == ([0, 1] if launcher == "torchrun" else [None, None])


@pytest.mark.extended
def test_job_is_found_by_its_gpu_and_others_gpus_are_left_out(tmp_path):
    shutil.copy(nvml.build(tmp_path) / nvml.LIBRARY, tmp_path / "libcuda.so.1")
    job = f"{sys.executable} -c \"import ctypes; ctypes.CDLL('./libcuda.so.1'); {SLEEPER}\" &"
    answer = alone_with(
        tmp_path, job, 1, f"LD_LIBRARY_PATH={tmp_path} NVML_GPUS=3 NVML_PID_ON_1=$!"
    )
    assert answer.returncode == 0, answer.stderr
    (node,) = Recordings(default_home()).load("w").nodes
    assert node.counters.labels(GPU_UTILIZATION, "gpu") == [nvml.uuid(1)]


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("--for soon", 2, "not a length of time"),
        ("--for 2d", 2, "a day at most"),
        ("--pid train.py", 2, "not a process id"),
        ("--hosts a,b --pid 7", 2, "write --pid a=7"),
        ("--hosts a --pid b=7", 2, "not among --hosts"),
        ("--hosts gpu[1-999]", 2, "1 to 200 names"),
        ("--pattern (?P<step>.)", 2, "goes with --log"),
        ("--log /", 1, "is not a file that this user can read"),
        ("--pid 999999999", 1, "no process 999999999"),
    ],
)
def test_bad_input_is_named(words, status, message):
    answer = telemetry("watch", *words.split())
    assert (answer.returncode, message in answer.stderr) == (status, True), answer.stderr


def test_home_that_cannot_be_written_is_named_before_the_watch(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TELEMETRY_HOME", str(tmp_path / "file/home"))
    assert "Set TELEMETRY_HOME" in telemetry("watch").stderr
