import os
import re
import shlex
import subprocess
import sys

import pytest

from collectors.storage.recording import default_home
from dashboards.addresses import Address
from dashboards.repository import RunRepository
from telemetry.importers.text import MAX_LINE_LENGTH
from tests.telemetry.importers import samples
from tests.telemetry.importers.samples import START, STEPS

LOG = STEPS["OpenSeq2Seq"]


def stored():
    paths = (path for path in default_home().rglob("*") if "cache" not in path.parts)
    return {path: path.read_bytes() for path in paths if path.is_file()}


def traffic(user):
    return [node["receive_bytes_per_second"] for node in user.ask("diagnose", "job")["nodes"]]


def offered(text):
    """The file and the option that a warning proposes."""
    return shlex.split(" ".join(re.search(r"import (\S+) again with (--\w+ \S+)\.", text).groups()))


def test_a_log_and_each_nodes_nmon_give_the_verdict(user):
    files = [user.save("nohup.out", LOG)]
    files += [f"gpu{n}={user.save(f'{n}.nmon', samples.nmon('localhost'))}" for n in (1, 2)]
    status, said = user.type("import", "job", *files, "--link-rate", "100Mbit/s")
    assert status == 0
    assert "nohup.out: OpenSeq2Seq 11 records of steps 0 to 100, median step 500 ms" in said
    assert "2.nmon: nmon, on gpu2 60 samples, 1 s apart; eth0 receives 12.3 MB/s" in said
    found = user.ask("diagnose", "job")
    assert found["verdict"] == "network"
    assert [node["name"] for node in found["nodes"]] == ["gpu1", "gpu2"]


def test_an_imported_run_opens_like_any_other(user):
    user.imports(LOG, run_id="Slow run")
    user.imports(samples.openseq2seq(seconds=0.25), run_id="fast")
    assert re.search(r"Slow run 2024-03-05 11:59 55 s 2 100 1 imported", user.type("runs")[1])
    assert user.type("compare", "Slow run", "fast")[0] == 0
    assert user.type("diagnose", "fast", "--html", "page.html")[0] == 0
    repository = RunRepository(default_home(), None)
    assert repository.open(Address("Slow run")).summary.steps == 100
    assert {entry.run_id for _, entry in repository.overview().runs} == {"Slow run", "fast"}


def test_importing_twice_changes_nothing(user):
    files = user.save("log", LOG), f"a={user.save('capture', samples.nmon())}"
    user.ask("import", "job", *files, "--zone", "UTC", "--nodes", "2")
    before = stored()
    os.utime("log", (1, 1))
    for flags in (["--zone", "UTC", "--nodes", "2"], []):
        found = user.ask("import", "job", *files, "capture", *flags)
        assert [file["outcome"] for file in found["files"]] == ["unchanged"] * 2
        assert stored() == before


def test_files_that_have_grown_take_the_place_of_their_shorter_selves(user):
    for last in (50, 100):
        log = samples.megatron(range(10, last + 1, 10), prefix="%Y-%m-%d %H:%M:%S")
        user.ask("import", "job", user.save("log", log), user.save("n", samples.nmon(samples=last)))
    found = user.ask("diagnose", "job")
    assert (found["attempts"], found["steps"]["last"], len(found["nodes"])) == (1, 100, 1)


def test_tensorboard_gives_a_clockless_log_its_clock_and_keeps_its_facts(user):
    log = user.save("log", samples.megatron())
    user.ask("import", "job", log, user.save("events", samples.events()))
    run = user.run()
    assert (run.windows["end"].max(), run.given.gpus) == (START + 50, 16)
    assert [curve.name for curve in run.curves] == ["loss", "learning rate"]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("", "it is empty"),
        ("mpirun was unable to launch\n", "--pattern"),
        ("step,loss\n1,0.5\n2,0.4\n", "no column called timestamp"),
        ("step,timestamp\n1,1.71E+09\n2,1.71E+09\n", "spreadsheet has rounded"),
        (samples.smi_table()[:200], "one table"),
        ("x" * (MAX_LINE_LENGTH + 1), "a line of more than 1,048,576"),
        (samples.frame(1 << 40), "a record of more than 128 MiB"),
        (b"PK\x03\x04", "workbook"),
    ],
    ids=lambda value: repr(value[:12]),
)
def test_a_useless_file_is_refused_by_name_and_leaves_nothing(user, content, reason):
    status, said = user.type("import", "job", user.save("good", LOG), user.save("bad", content))
    assert (status, stored()) == (1, {})
    assert re.search(f"cannot import bad: .*{re.escape(reason)}", said)
    assert not (default_home() / "runs").exists()


@pytest.mark.parametrize(
    "words",
    [
        ["job"],
        ["latest", "log"],
        ["job", "log", "--pattern", "step ("],
        ["job", "log", "--pattern", r"step (\d+)"],
        ["job", "log", "--zone", "Mars"],
        ["job", "log", "--zone", "other=UTC"],
        ["job", "log", "--gradient-bits", "0"],
    ],
)
def test_bad_usage(user, words):
    user.save("log", LOG)
    assert (user.type("import", *words)[0], stored()) == (2, {})


@pytest.mark.parametrize(("late", "option"), [(-5 * 3600, "--zone"), (9 * 86_400, "--start")])
def test_counters_from_another_time_are_left_out_until_the_offered_option_is_given(
    user, late, option
):
    files = user.save("log", STEPS["DeepSpeed"]), user.save("n", samples.nmon(late=late))
    (warning,) = user.ask("import", "job", *files)["warnings"]
    assert warning in user.ask("diagnose", "job")["missing"]
    assert traffic(user) == [None]
    assert offered(warning)[1] == option
    assert user.ask("import", "job", *offered(warning))["warnings"] == []
    assert traffic(user) == [pytest.approx(12_288_000)]


def test_a_log_with_no_clock_is_placed_by_its_last_change_and_says_so(user):
    files = user.save("log", samples.megatron()), user.save("n", samples.nmon())
    (warning,) = user.ask("import", "copied", *files)["warnings"]
    assert offered(warning)[:2] == ["log", "--start"]
    os.utime("log", (START + 50, START + 50))
    (warning,) = user.ask("import", "job", *files)["warnings"]
    assert "by assumption" in warning
    assert traffic(user) == [pytest.approx(12_288_000)]


@pytest.mark.parametrize("name", ["Caffe", "HugeCTR"])
def test_a_missing_year_or_date_is_taken_from_the_other_files_and_that_is_said(user, name):
    files = user.save("log", STEPS[name]), user.save("n", samples.nmon())
    assert "the other files'" in user.ask("import", "job", *files)["warnings"][0]
    assert traffic(user) == [pytest.approx(12_288_000)]


def test_samples_with_no_times_wait_for_a_start(user):
    files = user.save("log", STEPS["DeepSpeed"]), user.save("gpus", samples.smi_dmon(False))
    (warning,) = user.ask("import", "job", *files)["warnings"]
    assert "has no times" in warning
    assert user.ask("diagnose", "job")["nodes"][0]["gpu_utilization"] is None
    user.ask("import", "job", "gpus", "--start", "2024-03-05T12:00:00", "--interval", "2s")
    assert user.ask("diagnose", "job")["nodes"][0]["gpu_utilization"] == 0.75


def test_facts_can_be_added_later_or_given_for_one_answer(user):
    user.imports(STEPS["DeepSpeed"])
    facts = ["--parameters", "60M", "--nodes", "2", "--gpus-per-node", "2", "--link-rate", "6G"]
    assert user.ask("diagnose", "job", *facts)["verdict"] == "network"
    assert user.ask("diagnose", "job")["verdict"] == "inconclusive"
    user.ask("import", "job", *facts[:4])
    found = user.ask("import", "job", *facts[4:])
    assert (found["given"]["gpus"], found["from_log"]) == (4, [])
    assert user.ask("diagnose", "job")["verdict"] == "network"
    assert user.ask("diagnose", "job", "--gradient-bits", "8")["verdict"] == "inconclusive"


def test_a_damaged_stored_file_is_named(user):
    user.imports(LOG)
    (path,) = stored()
    path.write_bytes(path.read_bytes()[:-30])
    status, said = user.type("diagnose", "job")
    assert (status, f"{path} is damaged" in said) == (1, True)


def test_the_readers_need_only_the_standard_library():
    code = "import sys; sys.path.insert(0, '.'); import telemetry.importers.live"
    assert subprocess.run([sys.executable, "-S", "-c", code]).returncode == 0
