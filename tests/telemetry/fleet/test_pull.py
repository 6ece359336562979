import base64
import random

import pytest

from telemetry.errors import TelemetryError
from telemetry.fleet.pull import RecordingMerger
from tests.telemetry.fleet.nodes import files, results
from tests.testbed.cluster import STORE

RUNS = ".local/share/telemetry/runs"


def test_a_run_on_two_nodes_is_one_run_after_a_pull(logins):
    for host in ("host0", "host1"):
        logins.run(host, "telemetry", "run", "--run-id", "Both 1", "--", "true")

    results(logins.fleet("pull", "host[0-1]"))
    again = results(logins.fleet("pull", "host[0-1]"))

    on_nodes = files(logins.home("host0") / RUNS) + files(logins.home("host1") / RUNS)
    assert files(logins.home(STORE) / RUNS) == on_nodes
    assert set(again.values()) == {"nothing new, of 1 run"}
    assert "Both 1" in logins.run(STORE, "telemetry", "runs").stdout


def test_only_what_is_new_is_fetched_and_no_torn_line(logins):
    steps = random.Random(0).randbytes(3_000_000)
    logins.write("host0", f"{RUNS}/a/n@1/0.steps", steps[:2_999_500])
    logins.write("host0", f"{RUNS}/a/n@1/counters-1.jsonl", "[1]\n[2, torn")
    results(logins.fleet("pull", "host0"))
    logins.write("host0", f"{RUNS}/a/n@1/0.steps", steps)
    logins.write("host0", f"{RUNS}/a/n@1/counters-1.jsonl", "[1]\n[3]\n")

    assert results(logins.fleet("pull", "host0")) == {"host0": "pulled 504 B, of 1 run"}
    local = logins.home(STORE) / RUNS / "a/n@1"
    assert (local / "0.steps").read_bytes() == steps
    assert (local / "counters-1.jsonl").read_text() == "[1]\n[3]\n"


def test_longer_or_different_local_files_are_kept(logins):
    copies = {"longer": ("abcd", "ab"), "different": ("ab", "xyzw"), "shorter": ("ab", "abcd")}
    for name, (here, there) in copies.items():
        logins.write(STORE, f"{RUNS}/a/n@1/{name}", here)
        logins.write("host0", f"{RUNS}/a/n@1/{name}", there)

    line = results(logins.fleet("pull", "host0"), 1)["host0"]

    assert "the rest was merged, but not a/n@1/different:" in line
    local = logins.home(STORE) / RUNS / "a/n@1"
    assert [(local / name).read_text() for name in copies] == ["abcd", "ab", "abcd"]


def test_links_on_a_node_are_not_followed(logins):
    private = logins.write("host0", "private/n@1/key", "secret")
    real = logins.write("host0", f"{RUNS}/a/n@1/0.steps", "steps")
    real.with_name("1.steps").symlink_to(private)
    (logins.home("host0") / RUNS / "b").symlink_to(private.parent.parent)

    results(logins.fleet("pull", "host0"))

    assert files(logins.home(STORE) / RUNS) == ["a/n@1/0.steps"]


def test_recordings_are_found_by_the_nodes_settings_or_by_a_flag(logins):
    logins.write("host0", ".config/telemetry/config.toml", "home = '~/scratch'")
    logins.write("host0", "scratch/runs/a/n@1/0.steps", "a")
    logins.write("host1", "other place/runs/b/n@1/0.steps", "b")

    first = results(logins.fleet("pull", "host[0-1]"))
    second = results(logins.fleet("pull", "host[0-1]", "--from", "~/other place"), 1)

    assert first["host1"].startswith("no recordings in")
    assert "it has no folder" in second["host0"]
    assert files(logins.home(STORE) / RUNS) == ["a/n@1/0.steps", "b/n@1/0.steps"]


class WaywardNode:
    """Lists one name, and sends another or the same."""

    def __init__(self, listed, sent, offset=0):
        self._answers = {
            "list_files": [[[listed, 4]]],
            "read_files": [[sent, offset, base64.b64encode(b"data").decode()]],
        }

    def call(self, function, **arguments):
        return "/home"

    def stream(self, function, **arguments):
        return iter(self._answers[function])


@pytest.mark.parametrize(
    "name", ["../../out", "a/../out", "{}/a/out", "a//out", "a/b/c/d", "a/b/\0"]
)
@pytest.mark.parametrize("listed", [True, False])
def test_names_that_lead_elsewhere_are_refused(tmp_path, name, listed):
    name = name.format(tmp_path)
    with pytest.raises(TelemetryError, match="wrongly named"):
        RecordingMerger(tmp_path / "home").pull(WaywardNode(name if listed else "a/b/c", name))
    assert files(tmp_path) == []


@pytest.mark.parametrize("link", ["a", "a/b", "a/b/c"])
def test_nothing_is_written_through_a_local_link(tmp_path, link):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "runs" / link).parent.mkdir(parents=True)
    (tmp_path / "runs" / link).symlink_to(tmp_path / "elsewhere" / ("c" if "c" in link else ""))

    with pytest.raises(TelemetryError, match="a/b/c"):
        RecordingMerger(tmp_path).pull(WaywardNode("a/b/c", "a/b/c"))
    assert files(tmp_path / "elsewhere") == []


@pytest.mark.parametrize("offset", [0, 9])
def test_a_node_can_neither_overwrite_a_file_nor_leave_a_hole_in_it(tmp_path, offset):
    (tmp_path / "runs/a/b").mkdir(parents=True)
    (tmp_path / "runs/a/b/c").write_text("my")

    with pytest.raises(TelemetryError, match="at odds"):
        RecordingMerger(tmp_path).pull(WaywardNode("a/b/c", "a/b/c", offset))
    assert (tmp_path / "runs/a/b/c").read_text() == "my"
