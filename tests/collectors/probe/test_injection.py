"""How the probe gets into a job's Python, and stays out of its way."""

import ast
import shutil
import sys
import venv
from pathlib import Path

import pytest

from collectors import probe
from telemetry import marks
from tests.commands import telemetry

from .launch import run_source, step_files

PROBE = Path(probe.__file__).parent
ONE_STEP = "import telemetry; telemetry.step()"


@pytest.fixture
def library(tmp_path, monkeypatch):
    """A folder on the job's own PYTHONPATH."""
    folder = tmp_path / "library"
    folder.mkdir()
    monkeypatch.setenv("PYTHONPATH", str(folder))
    return folder


def test_python_that_takes_no_step_leaves_no_file_and_no_thread(spool):
    source = "import sys, threading; print(threading.active_count(), 'torch' in sys.modules)"
    job = run_source(spool, source)
    assert (job.stdout, job.stderr, step_files(spool)) == ("1 False\n", "", [])


def test_wrapped_python_begins_with_one_thread():
    count = f"{sys.executable} -c 'import os; print(len(os.listdir(\"/proc/self/task\")))'"
    assert telemetry("run", "--", "sh", "-c", f"{count};" * 10).stdout == "1\n" * 10


def test_job_keeps_its_own_import_path(spool):
    source = "import sys; print(sys.path)"
    assert run_source(spool, source).stdout == run_source(spool, source, probed=False).stdout


def test_jobs_own_sitecustomize_still_runs(spool, library):
    (library / "sitecustomize.py").write_text("print('theirs'); OWNER = 'job'")
    job = run_source(spool, f"import sitecustomize; print(sitecustomize.OWNER); {ONE_STEP}")
    assert (job.stdout, job.stderr) == ("theirs\njob\n", "")
    assert len(step_files(spool)) == 1


def test_error_in_the_jobs_sitecustomize_is_still_reported(spool, library):
    (library / "sitecustomize.py").write_text("import sitecustomize_settings")
    assert "No module named 'sitecustomize_settings'" in run_source(spool, ONE_STEP).stderr


def test_job_keeps_its_own_telemetry_and_collectors_modules(spool, library):
    for name in ("telemetry", "collectors"):
        (library / f"{name}.py").write_text("OWNER = 'job'")
    shutil.copy(marks.__file__, library / "marks.py")
    source = """
        import collectors, marks, telemetry
        marks.step()
        print(collectors.OWNER, telemetry.OWNER)
    """
    assert run_source(spool, source).stdout == "job job\n"
    assert len(step_files(spool)) == 1


def test_probe_works_in_a_python_without_the_product(spool, library, tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    shutil.copy(marks.__file__, library / "marks.py")
    source = """
        import importlib.util, marks
        marks.step()
        print([importlib.util.find_spec(name) for name in ("telemetry", "collectors", "psutil")])
    """
    job = run_source(spool, source, python=tmp_path / "bare/bin/python")
    assert (job.stdout, job.stderr) == ("[None, None, None]\n", "")
    assert len(step_files(spool)) == 1


def test_probe_stays_out_of_a_python_older_than_it_supports(spool):
    source = f"""
        import runpy, sys
        sys.modules["sitecustomize"] = sys
        sys.version_info = (3, 8, 18)
        runpy.run_path({str(PROBE / "boot/sitecustomize.py")!r})
        print("_cluster_telemetry_probe" in sys.modules)
    """
    job = run_source(spool, source, probed=False, **{probe.SPOOL_VARIABLE: str(spool)})
    assert (job.stdout, job.stderr) == ("False\n", "")


def test_boot_file_has_no_syntax_that_python_2_lacks():
    tree = ast.parse((PROBE / "boot/sitecustomize.py").read_text(), feature_version=(3, 7))
    for node in ast.walk(tree):
        assert not isinstance(node, ast.JoinedStr | ast.AnnAssign | ast.Nonlocal | ast.YieldFrom)
        assert not any(getattr(node, part, None) for part in ("annotation", "returns", "cause"))


def test_probe_that_cannot_load_costs_one_warning(spool, tmp_path):
    copy = shutil.copytree(PROBE, tmp_path / "probe")
    (copy / "timeline.py").unlink()
    job = run_source(spool, f"{ONE_STEP}; print('done')", PYTHONPATH=str(copy / "boot"))
    (warning,) = job.stderr.splitlines()
    assert warning.startswith("telemetry: steps are not recorded")
    assert job.stdout == "done\n"


def test_jobs_own_module_named_torch_costs_one_warning(spool, library):
    (library / "torch.py").write_text("OWNER = 'job'")
    job = run_source(spool, "import torch; print(torch.OWNER, type(torch.__loader__).__name__)")
    (warning,) = job.stderr.splitlines()
    assert warning.startswith("telemetry: torch is not fully timed")
    assert job.stdout == "job SourceFileLoader\n"


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_child_process_writes_its_own_steps_and_not_its_parents(spool, method):
    source = f"""
        import multiprocessing, telemetry

        if __name__ == "__main__":
            telemetry.step()
            telemetry.step()
            child = multiprocessing.get_context({method!r}).Process(target=telemetry.step)
            child.start()
            child.join()
            telemetry.step()
    """
    run_source(spool, source)
    assert sorted(list(file.windows()["step"]) for file in step_files(spool)) == [[1], [1, 2, 3]]


SLURM = {"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2"}


TF_CONFIG = """{"cluster": {"ps": ["a:1"], "worker": ["b:1", "c:1"], "chief": ["d:1"]},
    "task": {"type": "worker", "index": 1}}"""


@pytest.mark.parametrize(
    ("variables", "identity"),
    [
        ({}, (0, 1, 0)),
        ({"RANK": "3", "WORLD_SIZE": "8", "TORCHELASTIC_RESTART_COUNT": "2"}, (3, 8, 2)),
        ({"HOROVOD_RANK": "3", "HOROVOD_SIZE": "8"}, (3, 8, 0)),
        ({"OMPI_COMM_WORLD_RANK": "3", "OMPI_COMM_WORLD_SIZE": "8"}, (3, 8, 0)),
        ({"PMI_RANK": "3", "PMI_SIZE": "8"}, (3, 8, 0)),
        (SLURM, (1, 2, 0)),
        ({"TF_CONFIG": TF_CONFIG}, (2, 3, 0)),
        ({**SLURM, "RANK": "11", "WORLD_SIZE": "16"}, (11, 16, 0)),
        ({**SLURM, "RANK": "-1", "WORLD_SIZE": ""}, (1, 2, 0)),
    ],
)
def test_rank_comes_from_the_innermost_launcher(spool, variables, identity):
    run_source(spool, ONE_STEP, **variables)
    (file,) = step_files(spool)
    assert tuple(file.header[key] for key in ("rank", "world_size", "restart")) == identity


@pytest.mark.parametrize(("size", "marks"), [("2", {"SLURM_STEP_ID": "5"}), ("16", {})])
def test_step_marks_the_job_only_if_it_holds_all_of_it(spool, size, marks):
    run_source(spool, ONE_STEP, **SLURM, SLURM_STEP_ID="5", RANK="1", WORLD_SIZE=size)
    assert [file.header["job"] for file in step_files(spool)] == [marks]


def test_rank_may_be_set_after_the_process_starts(spool):
    run_source(spool, f"import os; os.environ.update(RANK='5', WORLD_SIZE='6'); {ONE_STEP}")
    assert [file.rank for file in step_files(spool)] == [5]
