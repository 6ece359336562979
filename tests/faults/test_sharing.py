"""Several users of one home, input that no user means, and ways to see what telemetry did."""

import os
import re
import stat
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from collectors import VERSION
from collectors.probe.faults import suppress
from collectors.storage.recording import default_home, make_run_folder
from collectors.storage.spool import RunSpool
from telemetry import cli
from telemetry.stores.recordings.store import Recordings
from tests.collectors.jobs import stepping
from tests.commands import telemetry
from tests.faults.jobs import needs_root

ALICE, BOB = 60001, 60002


@contextmanager
def as_user(uid):
    os.setresuid(uid, uid, 0)
    try:
        yield
    finally:
        os.setresuid(0, 0, 0)


@pytest.fixture
def shared():
    with tempfile.TemporaryDirectory() as folder:  # Other users cannot enter pytest's.
        os.chmod(folder, 0o1777)
        yield Path(folder)


def record(shared, run_id, command):
    spool, presence = RunSpool.join(shared, run_id)
    os.close(presence)
    spool.write_job_facts(wrapper=os.getpid(), home=str(shared))
    spool.write_command(command)
    spool.write_end(0)
    spool.copy_to(folder := make_run_folder(shared, run_id) / spool.start_name)
    return folder


@needs_root
def test_every_user_of_a_shared_home_records_and_none_reads_anothers_command(shared):
    with as_user(ALICE):
        hers = record(shared, "job", ["train", "--token=secret"])
    with as_user(BOB):
        record(shared, "other", ["train"])
        his = record(shared, "job", ["train"])
        readable = [p for p in shared.rglob("*") if p.is_file() and os.access(p, os.R_OK)]
        assert not any(b"secret" in path.read_bytes() for path in readable)
        assert Recordings(shared).load("job").attempts == 1
    assert [folder.parent.name for folder in (hers, his)] == ["job", f"job~u{BOB}"]
    with as_user(ALICE):
        listed = {(each.run_id, each.state) for each in Recordings(shared).summaries([])}
    assert listed == {(name, "finished") for name in ("job", "other", his.parent.name)}


def test_wrapper_opens_a_shared_home_to_all_and_keeps_its_command_private():
    default_home().mkdir()
    default_home().chmod(0o1777)
    assert telemetry("run", "--", "true", "--token=secret", umask=0o022).returncode == 0
    assert stat.S_IMODE((default_home() / "runs").stat().st_mode) == 0o1777
    files = [path for path in default_home().rglob("*") if path.is_file()]
    holders = [path for path in files if b"secret" in path.read_bytes()]
    assert [stat.S_IMODE(path.stat().st_mode) for path in holders] == [0o600]


ESTIMATE = "estimate --parameters 1M --nodes 2 --link 1G"


@pytest.mark.parametrize("number", ["9" * 400, "9" * 300, f"0.{'0' * 320}1"], ids=len)
@pytest.mark.parametrize(
    "line",
    [
        f"{ESTIMATE} --link {{}}G",
        f"{ESTIMATE} --parameters {{}}",
        f"{ESTIMATE} --compute-time {{}}s",
        "diagnose job --link-rate {}G",
        "diagnose job --what-if network={}G",
        "diagnose job --what-if nodes={}",
        "runs --start -{}h",
        "watch --for {}h",
        "prune --older-than {}d",
    ],
)
def test_absurd_number_is_bad_usage(line, number, capsys):
    if number.startswith("0") and line.startswith(("prune", "runs")):
        assert cli.main(line.format(number).split()) == 0  # It is as good as no time at all.
        return
    with pytest.raises(SystemExit) as refusal:
        cli.main(line.format(number).split())
    assert refusal.value.code == 2
    assert "error: argument" in capsys.readouterr().err


def test_version_is_printed():
    assert telemetry("--version").stdout == f"telemetry {VERSION}\n"


def test_verbose_run_logs_from_the_wrapper_the_recorder_and_the_probe():
    answer = telemetry("--verbose", "run", "--", *stepping(1), "--start", "-1")
    assert (answer.returncode, answer.stdout) == (0, "")
    assert len(set(re.findall(r"^telemetry\[(\d+)\]: ", answer.stderr, re.MULTILINE))) >= 3
    assert "rank 0 writes its steps to" in answer.stderr
    assert re.search(r"\.py:\d+ \w+ suppressed \w+Error", answer.stderr)


def test_suppressed_error_is_logged_with_its_place_and_ever_more_seldom(tmp_path, monkeypatch):
    monkeypatch.setenv("TELEMETRY_VERBOSE", str(tmp_path / "log"))
    for _ in range(100):
        with suppress(OSError):
            (tmp_path / "absent").read_text()
    first, *later = (tmp_path / "log").read_text().splitlines()
    assert re.search(r"test_sharing.py:\d+ test_\w+ suppressed FileNotFoundError.*absent", first)
    assert [line.rpartition(", ")[2] for line in later] == ["10 times", "100 times"]
    with pytest.raises(KeyError), suppress(OSError):
        raise KeyError
