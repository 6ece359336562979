"""What srun is handed for its containers. tests/testbed/test_pyxis.py runs it under Slurm."""

import os
import subprocess

import pytest

from collectors.launchers import pyxis, slurm
from collectors.probe.location import CONTEXT_VARIABLE, IN_CONTAINER
from collectors.probe.run_context import RunContext
from collectors.storage.recording import JOB_FILES, default_home
from collectors.storage.spool import read_facts
from collectors.wrapper import srun_containers
from collectors.wrapper.command import BOOT
from tests.collectors.jobs import load, stepping, wrapped

CONTEXT = RunContext._make(RunContext._fields)._replace(spool_root="/tmp")
INHERITED = "SLURM_SPANK__SLURM_SPANK_OPTION_pyxis_container_mounts"


@pytest.mark.parametrize(
    ("options", "variables", "wanted"),
    [
        ("-N2", {}, "--container-mounts=OURS -N2"),
        ("--container-mounts /a:/b -N2", {}, "--container-mounts /a:/b,OURS -N2"),
        ("--container-mounts=/a", {INHERITED: "/b"}, "--container-mounts=/a,OURS"),
        ("", {INHERITED: "/b", "PYXIS_CONTAINER_MOUNTS": "/c"}, "--container-mounts=/b,OURS"),
    ],
)
def test_mounts_are_added_to_the_value_that_counts(options, variables, wanted):
    assert pyxis.with_mounts(options.split(), variables, ["OURS"]) == wanted.split()


def test_programs_own_options_are_not_taken_for_sruns():
    assert not slurm.starts_container(["srun", "-N2", "python", "t.py", "--container-image=x"], {})


def test_unknown_option_with_its_value_is_passed_over():
    line = [
        "srun",
        "--segment=4",
        "--no-container-mount-home",
        "--container-name",
        "box",
        "python",
        "t.py",
    ]
    assert slurm.split_container_command(line, {}) == (line[1:5], ["python", "t.py"])


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("srun --container-image=x --plug-in value a", "Write each as --name=value"),
        ("srun --container-image=x --multi-prog tasks", "leave out --multi-prog"),
        ("srun --container-image=x --container-mount=/a:/b a", "cannot be told"),
        ("srun --container-image=x a : b", "heterogeneous"),
        ("srun --container=/bundle a", "only the containers of pyxis"),
    ],
)
def test_in_doubt_srun_runs_unchanged_with_a_warning(line, reason, capfd, monkeypatch):
    monkeypatch.setattr("collectors.probe.faults._warned", set())
    command = line.split()
    assert slurm.starts_container(command, {})
    assert srun_containers.with_probe(command, {}, CONTEXT, default_home()) == command
    assert reason in capfd.readouterr().err


def test_exported_functions_and_dotted_names_reach_the_task():
    own = {"PATH": os.environ["PATH"], "BASH_FUNC_train%%": "() { printenv a.b; }", "a.b": "1 '2"}
    command = ["srun", "--container-image=x", "bash", "-c", "train && ! env | grep CARRIED"]
    words = srun_containers.with_probe(command, own, CONTEXT, default_home())
    task = words[words.index("/bin/sh") :]
    assert subprocess.check_output(task, env=own | srun_containers.carriers(own)) == b"1 '2\n"


def test_path_that_pyxis_would_misread_is_not_mounted(tmp_path, capfd):
    command = ["srun", "--container-image=x", "a"]
    assert srun_containers.with_probe(command, {}, CONTEXT, tmp_path / "a,b") == command
    assert "pyxis cannot mount a path such as" in capfd.readouterr().err


def test_task_runs_in_a_container_that_took_no_mounts():
    typed = ["srun", "--container-name=running", "echo", "a  b"]
    command = srun_containers.with_probe(typed, {}, CONTEXT, default_home())
    variables = {"PATH": os.defpath, "SLURM_LOCALID": "0", "SLURMD_NODENAME": "gpu1"}
    task = command[command.index("/bin/sh") :]
    answer = subprocess.run(task, env=variables, capture_output=True, text=True, check=True)
    assert answer.stdout == "a  b\n"
    assert "no steps are recorded on gpu1, as its container lacks our mounts" in answer.stderr


@pytest.mark.parametrize("is_wrappers_node", [True, False])
def test_steps_are_recorded_where_no_recorder_can_start(is_wrappers_node, monkeypatch):
    with wrapped(["sh", "-c", f"echo ${CONTEXT_VARIABLE}; read done; exit 143"]) as wrapper:
        monkeypatch.setenv(CONTEXT_VARIABLE, wrapper.stdout.readline().strip())
        context = RunContext.from_environment()._replace(entry="/absent", location=IN_CONTAINER)
        if not is_wrappers_node:
            context = context._replace(origin=f"other{context.origin}")
        variables = {**os.environ, CONTEXT_VARIABLE: context.encoded(), "PYTHONPATH": str(BOOT)}
        answer = subprocess.run(stepping(3), env=variables, capture_output=True, text=True)
        wrapper.communicate("\n")
    assert ("records steps and no counters" in answer.stderr) != is_wrappers_node
    assert len(load().windows) == 3
    assert all("ended" in read_facts(job) for job in default_home().glob(f"runs/*/*/{JOB_FILES}"))
