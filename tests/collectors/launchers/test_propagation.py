"""What a launcher is handed, and what becomes of a task that it starts with that."""

import os
import shlex
import subprocess
import sys

import pytest

from collectors.launchers import openmpi, slurm
from collectors.launchers.commands import LaunchCommand
from collectors.probe import SPOOL_VARIABLE
from collectors.probe.location import CONTEXT_VARIABLE
from collectors.probe.run_context import RunContext
from collectors.wrapper import entry
from collectors.wrapper.command import JobCommand, with_probe_added
from collectors.wrapper.propagation import SHELL, with_context
from telemetry.cli.run_hosts import launch_facts
from tests.collectors.jobs import load, stepping, summaries
from tests.commands import TELEMETRY, telemetry

AGENT = "OMPI_MCA_orte_fork_agent"
ANY_CONTEXT = RunContext._make(RunContext._fields)


@pytest.mark.parametrize(
    "line",
    [
        "srun -N2 -n 4 -lK --mem 4G --exclusive --cpu_bind=none --gres gpu:8 WRAP ./a.out -n 1",
        "/usr/bin/srun -vJ test -- WRAP sh x.sh",
        "srun --export NONE WRAP python t.py",
        "srun --export=ALL,PYTHONPATH=x WRAP python t.py",
        "srun -N2 --export=ALL python3.12 t.py",
        f"srun -N2 {TELEMETRY} run -- ./a.out",
        "srun --plug-in value ./a.out",
        "srun --container-image=x ./a.out",
        "srun --environment=image.toml ./a.out",
        "srun --bcast=/tmp/a ./a.out",
        "srun --multi-prog tasks.conf",
        "srun --pty bash",
        "srun -n1 ./a.out : -n2 ./b.out",
        "srun -N",
        "echo srun ./a.out",
    ],
)
def test_srun_line_is_changed_only_where_that_is_needed_and_certain(line):
    typed = line.replace("WRAP ", "").split()
    assert slurm.with_tasks_wrapped(typed, {"SLURM_JOB_ID": "1"}, ["WRAP"]) == line.split()


def test_srun_line_is_left_where_the_allocation_names_an_image():
    assert slurm.with_tasks_wrapped(["srun", "a"], {"SLURM_CONTAINER": "x"}, ["W"]) == ["srun", "a"]


def test_open_mpis_agent_is_left_to_whoever_has_set_one(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    ours = openmpi.agent_variables(SHELL, "older", {})
    assert "newer" in openmpi.agent_variables(SHELL, "newer", ours)[AGENT]
    assert openmpi.agent_variables(SHELL, "", {AGENT: "valgrind"}) == {}
    (tmp_path / ".openmpi").mkdir()
    (tmp_path / ".openmpi/mca-params.conf").write_text("orte_fork_agent = valgrind\n")
    assert openmpi.agent_variables(SHELL, "", {}) == {}


def test_agent_survives_a_login_shell_and_hands_on_its_words_and_input():
    script = """odd='é $HOME `x` "%s" \\n!'; printf '[%s]' "$odd" "$@"; cat"""
    agent = openmpi.agent_variables(SHELL, script, {})[AGENT]
    sent = subprocess.check_output(["sh", "-c", f'printf %s "{agent}"'], text=True)
    said = subprocess.check_output([*sent.split(" "), "a b", ""], input="fed", text=True)
    assert said == """[é $HOME `x` "%s" \\n!][a b][]fed"""


@pytest.mark.parametrize(
    ("line", "hosts"),
    [
        ("mpirun -H a:2,b:2 python t.py --host c", "a:2,b:2"),
        ("deepspeed -H {file} t.py", "a,b"),
        ("mpiexec --hostfile {pipe} ./a.out", None),
        ("env SLURM_JOB_NODELIST=g[1-2] srun ./a.out", "g[1-2]"),
    ],
)
def test_launchers_hosts_are_recorded(line, hosts, tmp_path):
    (tmp_path / "file").write_text("a slots=8\nb slots=8\n")
    os.mkfifo(tmp_path / "pipe")
    words = line.format(file=tmp_path / "file", pipe=tmp_path / "pipe").split()
    assert launch_facts(LaunchCommand.read(words, {})).get("hosts") == hosts


@pytest.fixture
def handed():
    """The environment of a job that has ended. With status 143, no verdict is awaited."""
    answer = telemetry("run", "--run-id", "job", "--", "sh", "-c", "env -0; exit 143")
    return dict(entry.split("=", 1) for entry in answer.stdout.split("\0") if entry)


def test_python_runs_on_where_no_sidecar_can_start(handed, monkeypatch):
    monkeypatch.setenv(CONTEXT_VARIABLE, handed[CONTEXT_VARIABLE])
    context = RunContext.from_environment()._replace(
        python="/absent", entry="/absent", location="elsewhere"
    )
    for value in (context.encoded(), "not a context"):
        variables = handed | {CONTEXT_VARIABLE: value, "TELEMETRY_RUN_SPOOL": "/absent"}
        answer = subprocess.run(stepping(3), env=variables, capture_output=True)
        assert (answer.returncode, answer.stderr) == (0, b"")


def test_node_can_join_with_a_python_that_has_no_libraries_of_its_own(monkeypatch):
    monkeypatch.setenv(CONTEXT_VARIABLE, ANY_CONTEXT.encoded())
    subprocess.run([sys.executable, "-S", "-E", entry.__file__, "check"], check=True)


def test_batch_job_that_inherited_the_agent_starts_its_ranks_plainly():
    handed = with_context(JobCommand(["sbatch"], {}), ANY_CONTEXT).environment
    batch = {"ENVIRONMENT": "BATCH", "SLURM_JOB_ID": "7", "PATH": f"{TELEMETRY.parent}:/bin"}
    rank = [*handed[AGENT].split(" "), "sh", "-c", "echo $PPID"]
    answer = subprocess.run(rank, env=handed | batch, capture_output=True, text=True)
    assert (answer.stdout, answer.stderr) == (f"{os.getpid()}\n", "")


def test_compose_gets_the_spool_but_not_our_path_or_agent(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv(AGENT, openmpi.agent_variables(SHELL, "outer", {})[AGENT])
    start = with_context(with_probe_added(["docker-compose", "up"], tmp_path), ANY_CONTEXT)
    assert start.environment.keys() & {AGENT, "PYTHONPATH", SPOOL_VARIABLE} == {SPOOL_VARIABLE}


def test_job_runs_though_its_preparation_fails(tmp_path):
    line = 'rmdir "$PWD" && PYTHONPATH=/absent "$0" run --log x -- sh -c "echo ran; exit 143"'
    (folder := tmp_path / "gone").mkdir()
    answer = subprocess.run(["sh", "-c", line, TELEMETRY], cwd=folder, capture_output=True)
    assert (answer.returncode, answer.stdout) == (143, b"ran\n")
    assert b"the job runs unchanged" in answer.stderr


def test_sidecar_is_no_child_of_the_job_and_says_if_the_home_cannot_be_written(handed):
    job = "import os, telemetry; telemetry.step(); os.wait()"
    variables = handed | {"SLURM_STEP_ID": "0", "TELEMETRY_HOME": "/dev/null/home"}
    answer = subprocess.run([sys.executable, "-c", job], env=variables, capture_output=True)
    assert b"ChildProcessError" in answer.stderr
    assert b"telemetry: cannot write to /dev/null/home. The steps are in" in answer.stderr


def test_shell_that_outlived_its_wrapper_starts_runs_of_its_own(handed):
    telemetry("run", "--", "sh", "-c", "exit 143", env=handed)
    assert len(summaries()) == 2


def test_inner_wrapper_joins_the_outer_unless_it_has_an_id_of_its_own():
    job = shlex.join(["sh", "-c", '"$@"; exit 143', "sh", *stepping(3)])
    script = f"{TELEMETRY} run -- {job}; {TELEMETRY} run --run-id own -- {job}"
    said = telemetry("run", "--run-id", "job", "--", "sh", "-c", script).stderr
    assert [line.split()[-1] for line in said.splitlines()] == ["own", "job"]
    assert [len(load(run_id).windows) for run_id in ("job", "own")] == [3, 3]
