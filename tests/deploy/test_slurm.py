"""The Slurm prologs, alone. tests/testbed runs the task prolog and the batch script under Slurm."""

import os
import shutil
import subprocess
import sys

import pytest

from collectors.wrapper.command import BOOT
from tests.deploy.files import DEPLOY
from tests.deploy.task_prolog import install_task_prolog


@pytest.mark.parametrize("status", [0, 5])
def test_the_prolog_starts_the_shipped_unit_and_never_drains_the_node(tmp_path, status):
    (tmp_path / "systemctl").write_text(f'#!/bin/sh\necho "$@"; exit {status}\n')
    (tmp_path / "systemctl").chmod(0o755)
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": "42"}
    prolog = DEPLOY / "slurm" / "prolog.sh"
    answer = subprocess.run([prolog], env=variables, capture_output=True, text=True)
    [unit] = (DEPLOY / "systemd").iterdir()
    assert (answer.returncode, answer.stdout) == (0, f"start --no-block {unit.name}\n")
    assert ("no collector for job 42" in answer.stderr) == bool(status)


@pytest.fixture(params=["sh", "bash"])
def task_prolog(request, tmp_path):
    """Gives the probe's folder, and a function from a task's variables to the prolog's lines."""
    script, boot = install_task_prolog(tmp_path, "/spool")

    def lines(**variables):
        command = [shutil.which(request.param), script]
        answer = subprocess.run(command, env={"PATH": "/absent", **variables}, capture_output=True)
        assert (answer.returncode, answer.stderr) == (0, b"")
        return answer.stdout.decode().replace(str(boot), "BOOT").splitlines()

    return boot, lines


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ("/mine:/a b", "BOOT:/mine:/a b"),
        (":/mine:", "BOOT::/mine:"),  # An empty entry is the working directory.
        ("/mine:BOOT:/more", "BOOT:/mine:/more"),
        ("/absent/probe/boot", "BOOT:/absent/probe/boot"),
        ("/a\\nb%s*$(id)", "BOOT:/a\\nb%s*$(id)"),
    ],
)
def test_task_prolog_puts_the_probe_ahead_of_the_users_path(task_prolog, given, wanted):
    boot, lines = task_prolog
    said = lines(PYTHONPATH=given.replace("BOOT", str(boot)), SHELLOPTS="errexit:nounset:noglob")
    assert said == ["export TELEMETRY_JOB_SPOOL=/spool", f"export PYTHONPATH={wanted}"]


@pytest.mark.parametrize("extended", ["$PYTHONPATH:/src", "/src:$PYTHONPATH", "$PYTHONPATH"])
def test_script_that_extends_an_unset_path_imports_as_it_did(tmp_path, extended):
    script, _ = install_task_prolog(tmp_path, "/spool")
    (tmp_path / "scripts").mkdir()
    (tmp_path / "scripts/train.py").write_text("import sys; print(sorted(sys.path))")
    job = f"export PYTHONPATH={extended}; {sys.executable} scripts/train.py"
    plain, probed = (
        subprocess.check_output(["/bin/sh", "-c", line], env={}, cwd=tmp_path)
        for line in (job, f'eval "$(/bin/sh {script})"; test "$PYTHONPATH" && {job}')
    )
    assert probed == plain


def test_task_prolog_leaves_a_wrappers_probe_first(task_prolog):
    assert task_prolog[1](PYTHONPATH=f"{BOOT}:/mine") == ["export TELEMETRY_JOB_SPOOL=/spool"]


@pytest.mark.parametrize("path", ["/a\nexport X=1", "/" + "é" * 2100], ids=["lines", "long"])
def test_task_prolog_leaves_a_path_that_slurm_could_not_take_back(task_prolog, path):
    assert task_prolog[1](PYTHONPATH=path, LC_ALL="C.UTF-8") == []


def test_task_prolog_does_nothing_on_a_node_without_the_install(task_prolog):
    shutil.rmtree(task_prolog[0])
    assert task_prolog[1]() == []


def test_opting_out_also_takes_back_what_the_batch_script_was_given(task_prolog):
    boot, lines = task_prolog
    inherited = {"SLURM_TELEMETRY": "off", "TELEMETRY_JOB_SPOOL": "/spool"}
    assert lines(SLURM_TELEMETRY="off", PYTHONPATH="/mine") == []
    assert lines(PYTHONPATH=str(boot), **inherited)[1:] == ["unset PYTHONPATH"]
    assert lines(PYTHONPATH=f"{boot}:/mine", **inherited) == [
        "unset TELEMETRY_JOB_SPOOL",
        "export PYTHONPATH=/mine",
    ]
