"""The spool's disk and the recording's: full, read-only, removed, hung, and holding rubbish."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

import pytest

from collectors.storage.spool import MAX_UNCOPIED_BYTES
from tests.collectors.jobs import load, spools
from tests.commands import diagnosed
from tests.faults.jobs import STEPS, halfway, needs_root, recorded_steps

FIRST_HALF, ALL = list(range(1, STEPS // 2 + 1)), list(range(1, STEPS + 1))


@pytest.fixture(params=["spool", "home"])
def folder(request, tmp_path):
    (tmp_path / request.param).mkdir()
    return tmp_path / request.param


@contextmanager
def small_disk(folder, options):
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "small", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def dead_mount(folder):
    """The command that mounts a file system whose server never answers, and its descriptor."""
    with open("/dev/fuse", "r+b", buffering=0) as server:
        options = f"fd={server.fileno()},rootmode=40000,user_id=0,group_id=0"
        yield ["mount", "-i", "-t", "fuse", "-o", options, "dead", folder], [server.fileno()]


@needs_root
def test_disk_that_fills_up(folder):
    with small_disk(folder, "size=1m"), halfway() as job:
        job.wait_for_recorder()
        with suppress(OSError):
            (folder / "filler").write_bytes(bytes(2 << 20))
        # Enough steps to outgrow the blocks that the files have already.
        first, *more = job.warnings("import telemetry\nfor _ in range(500): telemetry.step()\n")
        assert "No space left" in first
        assert ["steps were dropped" in each for each in more] == [True] * (folder.name == "spool")
        assert recorded_steps()[: STEPS // 2] == FIRST_HALF


@needs_root
def test_disk_that_is_read_only(folder):
    with small_disk(folder, "ro"), halfway() as job:
        [warning] = job.warnings()
    assert "Read-only file system" in warning


def test_folder_that_is_removed(folder):
    with halfway() as job:
        job.wait_for_recorder()
        shutil.rmtree(folder.rename(folder.with_name("removed")))
        [warning] = job.warnings()
    assert str(folder) in warning
    assert recorded_steps() == (ALL if folder.name == "home" else FIRST_HALF)


@needs_root
def test_disk_that_hangs_keeps_neither_a_signal_nor_a_new_python_from_the_job(folder):
    with halfway("unshare", "--mount") as job, ExitStack() as stack:
        job.wait_for_recorder()
        dead = spools()[0].folder if folder.name == "spool" else folder
        mount, descriptors = stack.enter_context(dead_mount(dead))
        job.inside("--mount", *mount, pass_fds=descriptors)
        child = f"import subprocess; subprocess.run([{sys.executable!r}, '-c', ''], stderr=-3)"
        preempted = "os.kill(os.getppid(), signal.SIGTERM); time.sleep(60)"
        [warning] = job.warnings(f"{child}; {preempted}\n")
    assert "does not answer" in warning
    assert recorded_steps() == FIRST_HALF


@needs_root
@pytest.mark.extended
def test_disk_that_hangs_from_the_start(folder):
    with dead_mount(folder) as (mount, descriptors):
        before = ["unshare", "--mount", "sh", "-c", f'{" ".join(map(str, mount))} && "$@"', "sh"]
        with halfway(*before, pass_fds=descriptors) as job:
            [warning] = job.warnings()
    assert f"{folder} does not answer" in warning


@needs_root
def test_strange_files_in_the_spool_are_each_named_once_and_cost_no_step(tmp_path):
    (tmp_path / "secret").write_text("not for the recording")
    # Without this capability, root too is refused another user's file.
    with halfway("setpriv", "--bounding-set=-dac_override,-dac_read_search") as job:
        spool, draft = spools()[0].folder, tmp_path / "draft"
        (spool / "garbage.steps").write_bytes(os.urandom(10_000))
        (spool / "link.steps").symlink_to(tmp_path / "secret")
        os.mkfifo(spool / "pipe.steps")
        with (spool / "huge.steps").open("wb") as huge:
            huge.truncate(2 * MAX_UNCOPIED_BYTES)
        draft.write_text("theirs")
        draft.chmod(0o600)
        os.chown(draft, 65534, 65534)
        draft.rename(spool / "foreign.steps")
        warnings = job.warnings()
    named = sorted(warning.split()[1].rpartition("/")[2] for warning in warnings)
    assert named == ["foreign.steps", "huge.steps", "link.steps", "pipe.steps"]
    assert recorded_steps() == ALL
    [damaged] = load().warnings
    assert "garbage.steps" in damaged
    assert damaged in diagnosed("job")["missing"]
