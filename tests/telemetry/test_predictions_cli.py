import json
import shutil

import pytest

from collectors.storage.recording import default_home
from tests.commands import diagnosed, telemetry
from tests.testbed import kept

TRANSFORMER = ("--parameters", "60,880,896", "--nodes", 2, "--gpus-per-node", 2)


def estimated(*words):
    return json.loads(telemetry("estimate", "--json", *words).stdout)


@pytest.mark.parametrize(("link", "measured"), [("100Mbit/s", 30), ("226520KiB/s", 1.75)])
def test_estimate_lands_within_15_percent_of_a_public_run(link, measured):
    found = estimated(*TRANSFORMER, "--link", link)
    assert found["network_seconds"] == pytest.approx(measured, rel=0.15)
    assert found["bytes_per_step"] == 1.5 * 4 * 60_880_896


@pytest.mark.parametrize(
    ("words", "gradients_moved"),
    [
        (["--nodes=4"], 1.5),
        (["--nodes=4", "--strategy=sharded"], 2.25),
        (["--nodes=4", "--gpus-per-node=8", "--strategy=parameter-server"], 1.5),
        (["--nodes=4", "--servers=1"], 4),
        (["--nodes=4", "--gradient-bits=16"], 0.75),
        (["--nodes=1", "--gpus-per-node=8"], 0),
    ],
)
def test_estimate_counts_each_strategys_traffic(words, gradients_moved):
    found = estimated("--parameters=1B", "--link=10G", *words)
    assert found["bytes_per_step"] == pytest.approx(4e9 * gradients_moved)


def test_at_the_ample_rate_the_network_adds_a_tenth():
    words = (*TRANSFORMER, "--compute-time=350ms")
    rate = estimated(*words, "--link=1G")["ample_bytes_per_second"]
    assert estimated(*words, f"--link={rate}B/s")["step_seconds_high"] == pytest.approx(0.385)
    assert "ample link" in telemetry("estimate", *words, "--link=1G").stdout


@pytest.mark.parametrize(
    "word", ["--parameters=0", "--parameters=many", "--link=100", "--nodes=1.5"]
)
def test_estimate_refuses_what_is_no_count_or_rate(word):
    answer = telemetry("estimate", *TRANSFORMER, "--link=1G", word)
    assert (answer.returncode, "is not a" in answer.stderr) == (2, True)


@pytest.fixture
def two_runs(tmp_path):
    for name in ("link-ddp", "plain"):
        unpacked = kept.unpack(name, tmp_path / name)
        shutil.copytree(unpacked / "runs/job", default_home() / "runs" / name)


def test_what_if_answers_each_change_and_all_together(two_runs):
    found = diagnosed("link-ddp", "--what-if", "network=2x", "--what-if", "Compute = 2X")["what_if"]
    assert [each["change"] for each in found] == [
        "network=2x",
        "compute=2X",
        "network=2x,compute=2X",
    ]
    assert found[2]["step_seconds"] < found[0]["step_seconds"] < found[1]["step_seconds"]


def test_compare_says_that_the_network_made_the_difference(two_runs):
    said = telemetry("compare", "link-ddp", "plain").stdout
    assert "faster than link-ddp" in said
    assert "Network accounts for it" in said
    found = json.loads(telemetry("compare", "plain", "plain", "--json").stdout)
    assert (found["exceeds_noise"], found["resource"], found["a"]["verdict"]) == (
        False,
        None,
        "compute",
    )
