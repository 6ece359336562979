"""A run's verdict is kept when it ends, and the list uses it only while it is true."""

import os
import shutil
import tempfile
import time

import pytest

from collectors.storage.recording import default_home, json_line
from dashboards import kept_verdicts
from dashboards.kept_verdicts import with_kept_verdict
from dashboards.repository import RunRepository
from telemetry import cli
from telemetry.cli import diagnose as diagnose_command
from tests.collectors.jobs import stepping
from tests.commands import eventually, telemetry
from tests.dashboards import homes
from tests.faults.jobs import needs_root
from tests.faults.test_sharing import ALICE, BOB, as_user
from tests.telemetry.stores import test_sums
from tests.telemetry.stores.folders import EPOCH, write_run


def kept(home=None):
    """Returns the only run's entry as a new list first has it, or None if it is still unread."""
    home = home or default_home()
    [(name, entry)] = RunRepository(home, None)._scan_home([]).items()
    entry = with_kept_verdict(home, name, entry)
    return None if entry.is_pending else entry


def diagnosed_by_the_list():
    repository = RunRepository(default_home(), None)
    [entry] = repository._scan_home([]).values()
    return repository._read_local(entry)


def diagnose(*flags):
    assert cli.main(["diagnose", "job", *flags]) == 0


def test_list_has_the_verdict_of_a_wrapped_job_without_reading_the_run(monkeypatch):
    assert telemetry("run", "--run-id", "job", "--", *stepping(30)).returncode == 0
    expected = diagnosed_by_the_list()
    monkeypatch.delattr("dashboards.repository.find")
    repository = RunRepository(default_home(), None)
    [(_, entry)] = eventually(lambda: repository.overview().runs)
    assert entry == expected


@pytest.mark.parametrize("name", ["link-ddp", "hang", "restart", "sweep"])
def test_kept_entry_is_the_one_that_the_list_would_make(name):
    if name == "sweep":
        test_sums.sweep()
    else:
        homes.add(default_home(), name, "job")
    diagnose("--what-if", "network=2x")
    assert kept() == diagnosed_by_the_list()
    assert len(kept().members) == (2 if name == "sweep" else 0)


@pytest.mark.parametrize("flags", [["--attempt", "1"], ["--link-rate", "1Gbit/s"]])
def test_verdict_of_another_question_is_not_kept(flags):
    homes.add(default_home(), "restart", "job")
    diagnose(*flags)
    assert kept() is None


def test_verdict_is_kept_only_once_the_last_node_has_ended():
    now = int(time.time()) - EPOCH
    write_run(start=now, world_size=2)
    diagnose()
    assert kept().summary.nodes == 1
    late = write_run(node="b", start=now, rank=1, world_size=2, status=None)
    assert kept() is None
    diagnose()
    assert kept() is None
    with (late / "job-1.jsonl").open("ab") as file:
        file.write(json_line({"ended": EPOCH + now + 12, "status": 1}))
    diagnose()
    assert (kept().summary.nodes, kept().summary.state) == (2, "failed")


def test_node_that_is_slow_to_diagnose_leaves_the_verdict_of_a_later_one(monkeypatch):
    write_run(world_size=2)

    def diagnose_while_another_node_ends(run, what_if):
        patch.undo()
        write_run(node="b", rank=1, world_size=2)
        diagnose()
        return diagnose_command.diagnose(run, what_if)

    with monkeypatch.context() as patch:
        patch.setattr(diagnose_command, "diagnose", diagnose_while_another_node_ends)
        diagnose()
    assert kept().diagnosis.ranks == 2


def test_verdict_is_dropped_when_the_code_changes(monkeypatch):
    write_run()
    diagnose()
    assert kept()
    monkeypatch.setattr(kept_verdicts, "OF_VERDICTS", ("models",))
    monkeypatch.setattr(kept_verdicts, "_version", kept_verdicts._version.__wrapped__)
    assert kept() is None


@pytest.mark.parametrize("spoil", [lambda text: text[:200], lambda text: "[]", str.title])
def test_damaged_verdict_is_ignored(spoil):
    write_run()
    diagnose()
    path = default_home() / "cache/job.verdict"
    path.write_text(spoil(path.read_text()))
    assert kept() is None


def test_verdict_holds_where_the_home_has_another_path_and_goes_when_the_run_is_pruned(tmp_path):
    write_run()
    diagnose()
    assert kept(shutil.copytree(default_home(), tmp_path / "mounted")) == kept() is not None
    assert cli.main(["prune", "job", "--delete"]) == 0
    assert not list(default_home().glob("cache/*"))


def test_cache_that_cannot_be_written_does_not_fail_the_diagnosis(capsys):
    write_run()
    (default_home() / "cache").touch()
    diagnose()
    assert capsys.readouterr().err == ""


@needs_root
def test_in_a_shared_home_all_read_the_verdict_but_only_if_the_runs_owner_kept_it(monkeypatch):
    write_run()
    diagnose()  # Other users may not be able to read the code, so it is loaded now.
    with tempfile.TemporaryDirectory() as folder:  # Nor can they enter pytest's folders.
        monkeypatch.setenv("TELEMETRY_HOME", folder)
        monkeypatch.setenv("XDG_CONFIG_HOME", folder)
        (home := default_home()).chmod(0o1777)
        with as_user(ALICE):
            write_run()
        with as_user(BOB):
            (home / "cache").mkdir()  # His dashboard came first.
            diagnose()
            assert kept() is None
        with as_user(ALICE):
            diagnose()
        with as_user(BOB):
            assert kept().owner == str(ALICE)
        os.chown(home / f"cache~u{ALICE}/job.verdict", BOB, -1)
        assert kept() is None
