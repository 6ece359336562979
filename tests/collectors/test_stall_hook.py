"""`telemetry run --on-stall`, with jobs that really hang."""

import os
import re
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest

from collectors.process import is_running
from collectors.recorder.stall_reports import REPORT_FILES, RankState
from collectors.storage.recording import default_home
from collectors.wrapper import stall_watch
from collectors.wrapper.stall_watch import StallWatch
from tests.collectors.jobs import load, python, spools, wrapped
from tests.commands import TELEMETRY, eventually, telemetry
from tests.servers import free_port

HANGING = [sys.executable, Path(__file__).with_name("hanging.py")]
NOTE = "echo $TELEMETRY_RUN_ID {} >> fired".format(
    " ".join(f"{name}=$TELEMETRY_STALL_{name}" for name in ("RANK", "NODE", "PID", "PHASE", "STEP"))
)
# It hangs after steps 3 and 6, until the hook lets it go on.
HANGS_TWICE = python("""
import os, time, telemetry
for step in range(1, 8):
    telemetry.step()
    while step % 3 == 0 and not os.path.exists(f"go{step}"):
        time.sleep(0.05)
print("trained")
raise SystemExit(7)
""")


@pytest.fixture(autouse=True)
def short_stalls(monkeypatch, tmp_path):
    monkeypatch.setenv("TELEMETRY_STALL_SECONDS", "4")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def start():
    """Starts a wrapper with a hook. Nothing in its session outlives the test."""
    with ExitStack() as stack:

        def kill(wrapper):
            with suppress(ProcessLookupError):
                os.killpg(wrapper.pid, signal.SIGKILL)

        def start(hook, command, **variables):
            words = [TELEMETRY, "run", "--run-id", "job", "--on-stall", hook, "--", *command]
            pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
            options = {"text": True, "start_new_session": True, "env": os.environ | variables}
            wrapper = stack.enter_context(subprocess.Popen(words, **pipes, **options))
            stack.callback(kill, wrapper)
            return wrapper

        yield start


def two_ranks(start, hook, tmp_path, *arguments):
    """Each rank has a wrapper and a spool of its own, as on two nodes that share a home."""
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": "2"}
    spools = {rank: str(tmp_path / f"spool{rank}") for rank in "01"}
    return [
        start(hook, [*HANGING, *arguments], RANK=rank, TELEMETRY_SPOOL=spool, **meeting)
        for rank, spool in spools.items()
    ]


def test_hook_runs_once_for_a_hang_with_its_rank_and_not_for_long_work_on_another_node(
    start, tmp_path
):
    # The job stays hung for a while after the hook, in which the other wrapper sees the stall too.
    hook = f"{NOTE}; echo $$ > hook; sleep 1; touch go; exec sleep 600"
    wrappers = two_ranks(start, hook, tmp_path, "evaluates", "hangs")
    outputs = [wrapper.communicate(timeout=120) for wrapper in wrappers]
    os.kill(int(Path("hook").read_text()), signal.SIGKILL)  # The job did not wait for it.
    assert [wrapper.returncode for wrapper in wrappers] == [0, 0]
    assert [output for output, _ in outputs] == ["trained\n"] * 2
    node, pid = os.uname().nodename, Path("hanging").read_text()
    assert Path("fired").read_text() == f"job RANK=1 NODE={node} PID={pid} PHASE=data STEP=7\n"
    assert "".join(errors for _, errors in outputs).count(f"Look at rank 1 on {node}.") == 1
    assert not list(default_home().glob(f"runs/job/{REPORT_FILES}"))


@pytest.mark.extended
def test_rank_that_is_writing_a_checkpoint_is_not_stalled(start, tmp_path):
    for wrapper in two_ranks(start, NOTE, tmp_path, "saves"):
        assert wrapper.communicate(timeout=120)[0] == "trained\n"
    assert not Path("fired").exists()


@pytest.mark.extended
def test_each_stall_has_its_hook_and_one_that_fails_or_never_ends_costs_the_job_nothing(start):
    hook = (
        "grep SigBlk /proc/self/status; echo $$ > hook; touch go$TELEMETRY_STALL_STEP; "
        "[ $TELEMETRY_STALL_STEP = 3 ] && kill -9 0; exec sleep 600"
    )
    wrapper = start(hook, HANGS_TWICE)
    output, errors = wrapper.communicate(timeout=120)  # So the hook holds neither pipe.
    left = int(Path("hook").read_text())
    assert is_running(left)
    os.kill(left, signal.SIGKILL)
    assert (wrapper.returncode, output, load().windows["step"].max()) == (7, "trained\n", 7)
    assert "--on-stall ended with status -9" in errors
    logs = re.findall(r"and writes to (\S+)\.\n", errors)
    assert [Path(log).read_text().split() for log in logs] == [["SigBlk:", "0" * 16]] * 2


@pytest.mark.extended
def test_rank_that_is_frozen_is_named_though_it_cannot_report(start):
    code = "import os, time, telemetry\ntelemetry.step(); time.sleep(1); os.kill(os.getpid(), 19)"
    wrapper = start(f"{NOTE}; kill -CONT $TELEMETRY_STALL_PID", python(code))
    assert wrapper.wait(120) == 0
    assert re.fullmatch(r"job RANK=0 NODE=\S+ PID=\d+ PHASE= STEP=1\n", Path("fired").read_text())


@pytest.mark.extended
def test_job_without_steps_is_told_that_nothing_watches_it(start):
    errors = start(NOTE, ["sleep", "6"]).communicate(timeout=120)[1]
    assert errors.count("--on-stall has seen no step so far") == 1
    assert not Path("fired").exists()


@pytest.mark.parametrize(("peers_phase", "seconds"), [("communication", 420), ("evaluation", 1680)])
def test_evaluation_gets_longer_unless_a_peer_waits_for_it(monkeypatch, peers_phase, seconds):
    phases = enumerate(("evaluation", peers_phase))
    ranks = [RankState(n, "a", n, str(n), 9, 1.0, phase, 0.0, False) for n, phase in phases]
    meter = SimpleNamespace(has_stepped=bool, read=lambda: ranks)
    monkeypatch.setattr(stall_watch, "RankMeter", lambda _: meter)
    monkeypatch.setattr(stall_watch, "_OtherNodes", lambda *_: SimpleNamespace(read=list))
    monkeypatch.setattr(stall_watch, "time", SimpleNamespace(monotonic=count(0, 10).__next__))
    watch = StallWatch(None, None, seconds=420, poll_seconds=10)
    assert next(10 * polls for polls in count(1) if watch.poll()) == seconds


def test_a_home_that_hangs_hides_no_stall_and_a_suspension_is_none(monkeypatch):
    never = threading.Event()
    monkeypatch.setattr(stall_watch, "request_reports", lambda *_: never.wait())
    monkeypatch.setattr(stall_watch, "HUNG_SECONDS", 0.01)
    with wrapped(HANGS_TWICE):
        spool = eventually(spools)[0]
        eventually(lambda: any(path.read_text() for path in spool.folder.glob("*.pause")))
        now = [0.0]
        monkeypatch.setattr(stall_watch, "time", SimpleNamespace(monotonic=lambda: now[0]))
        watch = StallWatch(spool, default_home(), seconds=420, poll_seconds=10)

        def poll(after_seconds):
            now[0] += after_seconds
            return [state.step for state in watch.poll()]

        assert [poll(0), poll(3600)] == [[], []]
        assert [poll(10) for _ in range(40)] == [[]] * 39 + [[3]]
    never.set()


@pytest.mark.parametrize(
    ("hook", "seconds", "words"),
    [(" ", "60", "needs a shell command"), ("true", "soon", "a whole number from 4")],
)
def test_bad_settings_are_refused_before_the_job_starts(monkeypatch, hook, seconds, words):
    monkeypatch.setenv("TELEMETRY_STALL_SECONDS", seconds)
    answer = telemetry("run", "--on-stall", hook, "--", "touch", "ran")
    assert (answer.returncode, words in answer.stderr, Path("ran").exists()) == (2, True, False)
