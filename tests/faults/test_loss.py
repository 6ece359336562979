"""No step is lost in silence, and a job that failed is never taken for one that finished."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from collectors.storage import tmp_cleaners
from collectors.storage.recording import RUN_FILE
from collectors.storage.spool import RunSpool, spool_root
from collectors.wrapper.command import BOOT
from collectors.wrapper.probe_check import explain_missing_probe
from tests.collectors.jobs import load, python, recorded_ranks, spools, summaries, wrapped
from tests.collectors.test_spool import age
from tests.commands import diagnosed, eventually, telemetry
from tests.faults.jobs import needs_root
from tests.faults.test_disks import small_disk

# Takes as many steps as each line of its input says.
ON_DEMAND = """
import sys, telemetry
for line in sys.stdin:
    for _ in range(int(line)):
        telemetry.step()
    print(flush=True)
"""


def take_steps(wrapper, count):
    wrapper.stdin.write(f"{count}\n")
    wrapper.stdin.flush()
    assert wrapper.stdout.readline() == "\n"


def states():
    return [(each.steps, each.state) for each in summaries()]


def run(*command, **options):
    return telemetry("run", "--run-id", "job", "--", *command, **options)


def in_background(command, stop):
    """A launch script that leaves its job running, and ends once the file `stop` exists."""
    line = f'exec 3<&0; "$@" <&3 2>&- & until [ -e {stop} ]; do sleep 0.02; done'
    return ["sh", "-c", line, "sh", *command]


@pytest.mark.parametrize(("last_line", "state"), [("", "finished"), ("no number\n", "failed")])
def test_rank_that_outlives_its_launch_script_is_recorded_to_its_end(last_line, state, tmp_path):
    with wrapped(in_background(python(ON_DEMAND), tmp_path / "stop")) as wrapper:
        take_steps(wrapper, 47)
        (tmp_path / "stop").touch()
        assert wrapper.wait() == 0
        assert "its ranks go on" in wrapper.stderr.read()
        eventually(lambda: states() == [(47, "running")])
        take_steps(wrapper, 253)
        wrapper.stdin.write(last_line)
        wrapper.stdin.close()
        eventually(lambda: states() == [(300, state)])
    assert list(load().windows["step"])[-1] == 300


def test_rank_that_starts_after_its_launch_script_has_ended_is_recorded():
    with wrapped(in_background(python(ON_DEMAND), os.devnull)) as wrapper:
        assert wrapper.wait() == 0
        assert "left processes running" in wrapper.stderr.read()
        take_steps(wrapper, 30)
        eventually(lambda: states() == [(30, "running")])
        wrapper.stdin.close()
        eventually(lambda: states() == [(30, "finished")])


def test_cleanup_saves_steps_that_came_after_the_last_copy(tmp_path):
    run(*python("import telemetry; telemetry.step()"))
    [spool] = spools()
    variables = {"TELEMETRY_RUN_SPOOL": spool.folder, "PYTHONPATH": BOOT, "RANK": "1"}
    late = python("import telemetry; telemetry.step()")
    subprocess.run(late, env=variables | {"WORLD_SIZE": "2"}, check=True)
    age(spool)
    spool.remove_old_spools()
    assert not spool.folder.exists()
    assert len(list((tmp_path / "home").rglob("*.steps"))) == 2


@needs_root
@pytest.mark.parametrize("recovers", [True, False], ids=["space returns", "it stays full"])
def test_full_spool_loses_no_step_or_says_how_many(recovers, tmp_path):
    (folder := tmp_path / "spool").mkdir()
    with small_disk(folder, "size=1m"), wrapped(python(ON_DEMAND)) as wrapper:
        take_steps(wrapper, 20)
        eventually(lambda: states() == [(20, "running")])
        take_steps(wrapper, 0)
        with open(folder / "filler", "wb", buffering=0) as filler:

            def is_losing():
                with suppress(OSError):
                    filler.write(bytes(2 << 20))
                take_steps(wrapper, 0 if list(folder.rglob("*.lost-*")) else 100)
                return list(folder.rglob("*.lost-*"))

            eventually(is_losing)
        if recovers:
            (folder / "filler").unlink()
        said = wrapper.communicate("1000\n")[1]
    assert (wrapper.returncode, said.count("No space left")) == (0, 1)
    found = diagnosed("job")
    lost = [int(each.split()[0].replace(",", "")) for each in found["missing"] if "spool" in each]
    taken = found["steps"]["last"] + sum(lost)
    assert (len(lost), taken > 1000, taken % 100) == (0 if recovers else 1, True, 20)
    assert load().windows["steps"].sum() == found["steps"]["last"]


@pytest.mark.skipif(not shutil.which("systemd-tmpfiles"), reason="needs systemd")
def test_systemd_does_not_clean_the_spool_of_a_live_run(tmp_path):
    (rule := tmp_path / "old.conf").write_text(f"e {spool_root()} - - - 1ms\n")
    with wrapped(python(ON_DEMAND)) as wrapper:
        take_steps(wrapper, 5)
        eventually(recorded_ranks)
        (stale := spool_root() / "stale").touch()
        time.sleep(0.05)
        subprocess.run(["systemd-tmpfiles", "--clean", rule], check=True)
        assert not stale.exists()
        assert (spools()[0].folder / RUN_FILE).exists()
        said = wrapper.communicate("5\n")[1]
    assert "10 steps" in said


def test_files_of_a_long_run_never_look_old(tmp_path, monkeypatch):
    spool, presence = RunSpool.join(tmp_path, "job")
    os.close(presence)
    (spool.folder / "rank0.steps").touch()
    age(spool)
    monkeypatch.setattr(tmp_cleaners, "TOUCH_SECONDS", 0)
    started = time.time() - 1
    tmp_cleaners.CleaningGuard(spool.folder).renew()
    assert min(path.stat().st_atime for path in spool.folder.iterdir()) > started
    assert (spool.folder / RUN_FILE).stat().st_mtime > started


def test_wrapper_warns_when_its_spool_was_cleaned():
    with wrapped(python(ON_DEMAND)) as wrapper:
        take_steps(wrapper, 5)
        eventually(recorded_ranks)
        (spools()[0].folder / RUN_FILE).unlink()
        said = wrapper.communicate("5\n")[1]
    assert "telemetry diagnose job" in said
    assert states() == [(10, "finished")]


def failure_of(run_id="job"):
    failure = load(run_id).failure
    return failure and (failure.rank, failure.status, failure.signal, failure.error)


def test_job_that_dies_before_its_first_step_gets_no_verdict():
    answer = run(*python("sum(range(10_000_000)); import no_such_module"))
    assert answer.returncode == 1
    headline = "FAILED on rank 0 before any step was seen (ModuleNotFoundError, status 1)"
    assert headline in answer.stderr
    assert "BOUND" not in answer.stderr
    found = diagnosed("job")
    assert (found["verdict"], found["failure"]["step"]) == ("inconclusive", 0)


def test_job_that_crashes_later_keeps_the_verdict_on_its_steps():
    source = """
import os, time, telemetry
for _ in range(30):
    with telemetry.phase("data"):
        time.sleep(0.01)
    telemetry.step()
raise MemoryError("token=secret")
"""
    lines = run(*python(source), env=os.environ | {"RANK": "3", "WORLD_SIZE": "4"}).stderr
    assert "FAILED on rank 3 after step 30 (MemoryError, status 1)\nBefore that I/O-BOUND" in lines
    assert diagnosed("job")["failure"] == {
        "rank": 3,
        "node": os.uname().nodename,
        "step": 30,
        "status": 1,
        "signal": None,
        "error": "MemoryError",
    }
    assert not any(b"secret" in path.read_bytes() for path in spool_root().rglob("*.failure"))


@pytest.mark.parametrize(
    ("script", "ending", "failure"),
    [
        ('exec "$@"', "os.kill(os.getpid(), 9)", (0, None, "SIGKILL", None)),
        ('"$@"; exit', "os.kill(os.getpid(), 9)", (0, 137, "SIGKILL", None)),
        ('exec "$@"', "raise SystemExit(3)", (0, 3, None, None)),
        ('"$@"; true', "1 / 0", (0, 1, None, "ZeroDivisionError")),
        ('"$1" -c "1 / 0"; "$@"', "pass", None),
    ],
    ids=["killed", "killed under a shell", "status", "hidden by a script", "only a helper fails"],
)
def test_failure_is_named_however_the_job_ends(script, ending, failure):
    source = f"""
import glob, os, time, telemetry
telemetry.step()
while not any(map(os.path.getsize, glob.glob(os.environ["TELEMETRY_RUN_SPOOL"] + "/*.steps"))):
    time.sleep(0.01)
{ending}
"""
    run("sh", "-c", script, "sh", *python(source))
    assert failure_of() == failure


def test_job_that_the_user_stops_is_not_said_to_have_failed():
    # A shell has its background jobs ignore SIGINT, and the tests may be one.
    with wrapped(python(ON_DEMAND), before=["env", "--default-signal=INT"]) as wrapper:
        take_steps(wrapper, 5)
        wrapper.send_signal(signal.SIGINT)
        wrapper.wait()
        assert "STOPPED after step 5 (KeyboardInterrupt, SIGINT)" in wrapper.stderr.read()


def test_rank_that_is_killed_under_torchrun_is_named_and_not_its_peer(tmp_path):
    (tmp_path / "train.py").write_text("""
import os, time, telemetry
telemetry.step()
if os.environ["RANK"] == "1":
    while not os.path.exists("ready"):
        time.sleep(0.01)
    os.kill(os.getpid(), 9)
open("ready", "w").close()
time.sleep(60)
""")
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    answer = run(*launcher, "--local-addr=127.0.0.1", "train.py", cwd=tmp_path)
    assert (answer.returncode, failure_of()) == (1, (1, None, "SIGKILL", None))


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ([sys.executable, "-I"], "runs with -I"),
        (["sh", "-c", 'env -i "$@"; exit', "sh", sys.executable], "PYTHONPATH was dropped"),
    ],
)
def test_python_without_the_probe_is_named_while_it_runs(command, reason):
    with wrapped([*command, "-c", "print(input())"]) as wrapper:
        assert reason in wrapper.stderr.readline()
        assert wrapper.poll() is None
        assert wrapper.communicate("went on\n")[0] == "went on\n"
    assert wrapper.returncode == 0


@pytest.mark.parametrize(
    ("name", "arguments", "reason"),
    [
        ("python3.8", [], "it is python3.8"),
        ("python2", [], "it is python2"),
        ("python3.10", ["train.py", "-I"], None),
        ("python3", ["-uEs", "train.py"], "it runs with -E"),
        ("python3", ["-W", "-I", "-Xutf8", "-S"], "it runs with -S"),
        ("python3", ["-mItem", "-I"], None),
        ("bash", ["-E"], None),
    ],
)
def test_reason_for_a_missing_probe_is_read_from_the_process(name, arguments, reason, tmp_path):
    """The stand-in for each interpreter is a program that only waits."""
    (tmp_path / "wait.c").write_text("int pause(void); int main() { return pause(); }")
    subprocess.run(["gcc", "-o", tmp_path / name, tmp_path / "wait.c"], check=True)
    variables = {"PYTHONPATH": BOOT, "TELEMETRY_RUN_SPOOL": tmp_path}
    with subprocess.Popen([tmp_path / name, *arguments], env=variables) as process:
        eventually(Path(f"/proc/{process.pid}/environ").read_bytes)
        found = explain_missing_probe(process.pid)
        process.kill()
    assert (found and found.rpartition(". ")[0]) == reason
