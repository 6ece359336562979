import os
import shutil
import stat
import time

import pytest

from collectors.probe.run_folders import KEEP_SECONDS, user_folder
from collectors.storage.recording import RUN_FILE
from collectors.storage.spool import (
    RunSpool,
    open_plain_file,
    read_facts,
)


@pytest.fixture
def root(tmp_path):
    return tmp_path / "spool"


def ended_spool(root, home, run_id="old"):
    spool, presence = RunSpool.join(root, run_id)
    spool.write_job_facts(wrapper=os.getpid(), home=str(home))
    (spool.folder / "rank0.steps").write_bytes(b"steps")
    os.close(presence)
    return spool


def age(spool):
    then = time.time() - KEEP_SECONDS - 1
    for path in [*spool.folder.iterdir(), spool.folder]:
        os.utime(path, (then, then))


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_overlapping_wrappers_share_a_spool_and_a_later_one_does_not(root):
    first, first_presence = RunSpool.join(root, "run")
    second, second_presence = RunSpool.join(root, "run")
    other, other_presence = RunSpool.join(root, "Run")
    os.close(first_presence)
    assert first == second != other
    assert first.is_live()
    os.close(second_presence)
    later, later_presence = RunSpool.join(root, "run")
    assert later != first
    os.close(other_presence)
    os.close(later_presence)


def test_there_is_one_recorder_at_a_time(root, tmp_path):
    spool = ended_spool(root, tmp_path)
    recorder_lock = spool.elect_recorder()
    assert spool.elect_recorder() is None
    os.close(recorder_lock)
    recorder_lock = spool.elect_recorder()
    assert recorder_lock is not None
    os.close(recorder_lock)


@pytest.mark.parametrize("umask", [0o077, 0o000])
def test_others_can_read_the_spool_but_not_the_command_line(umask, root, tmp_path):
    before = os.umask(umask)
    try:
        spool = ended_spool(root, tmp_path)
    finally:
        os.umask(before)
    assert mode(spool.folder) == mode(spool.folder.parent) == 0o755
    assert mode(spool.folder / RUN_FILE) == 0o644
    assert [mode(path) for path in spool.folder.glob("job-*")] == [0o600]


def test_link_in_place_of_the_users_folder_is_not_followed(root, tmp_path):
    taken = user_folder(root)
    taken.rmdir()
    taken.symlink_to(tmp_path)
    assert user_folder(root) != taken
    assert not user_folder(root).is_symlink()


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a folder to another user")
def test_folder_that_another_user_owns_is_passed_over(root):
    taken = user_folder(root)
    os.chown(taken, 65534, 65534)
    assert user_folder(root) != taken
    assert user_folder(root).stat().st_uid == 0


def test_copying_appends_only_what_is_new(root, tmp_path):
    spool, recording = ended_spool(root, tmp_path), tmp_path / "recording"
    spool.copy_to(recording)
    with (spool.folder / "rank0.steps").open("ab") as file:
        file.write(b" and more")
    spool.copy_to(recording)
    spool.copy_to(recording)
    assert (recording / "rank0.steps").read_bytes() == b"steps and more"
    assert not list(recording.glob("*.lock"))


def test_links_and_pipes_in_a_spool_are_neither_read_nor_copied(root, tmp_path):
    spool, recording = ended_spool(root, tmp_path), tmp_path / "recording"
    (spool.folder / "link.steps").symlink_to(spool.folder / RUN_FILE)
    os.mkfifo(spool.folder / "pipe.steps")
    spool.copy_to(recording)
    assert [path.name for path in recording.glob("*.steps")] == ["rank0.steps"]
    assert read_facts(spool.folder / "link.steps") == {}
    with pytest.raises(OSError, match="not a plain file"):
        open_plain_file(spool.folder / "pipe.steps")


def test_wrapper_that_joins_after_the_last_copy_voids_it(root, tmp_path):
    spool = ended_spool(root, tmp_path)
    spool.mark_copied()
    assert spool.is_copied()
    (spool.folder / "job-1.jsonl").write_text('{"wrapper": 1}\n')
    assert not spool.is_copied()


def test_cleanup_saves_what_a_killed_recorder_left_before_removing_it(root, tmp_path):
    spool = ended_spool(root, tmp_path / "home")
    recording = spool.recording_folder(tmp_path / "home")
    age(spool)
    spool.remove_old_spools()
    assert not spool.folder.exists()
    assert (recording / "rank0.steps").read_bytes() == b"steps"


def test_cleanup_does_not_bring_back_a_recording_that_was_deleted(root, tmp_path):
    spool = ended_spool(root, tmp_path / "home")
    spool.mark_copied()
    age(spool)
    spool.remove_old_spools()
    assert not spool.folder.exists()
    assert not (tmp_path / "home").exists()


def test_cleanup_keeps_spools_that_are_recent_live_or_cannot_be_saved(root, tmp_path):
    (tmp_path / "file").touch()
    recent = ended_spool(root, tmp_path / "home", "recent")
    unsaved = ended_spool(root, tmp_path / "file", "unsaved")
    live, presence = RunSpool.join(root, "live")
    age(unsaved)
    age(live)
    live.remove_old_spools()
    os.close(presence)
    assert all(spool.folder.exists() for spool in (recent, unsaved, live))


def test_cleanup_removes_what_an_earlier_cleanup_left_empty(root, tmp_path):
    spool = ended_spool(root, tmp_path)
    shutil.rmtree(spool.folder)
    spool.folder.mkdir()
    age(spool)
    spool.remove_old_spools()
    assert not spool.folder.exists()
