"""Imported files that each hold one rank's steps with phases, as profiler traces do."""

import os
import zlib

import pytest

from collectors.storage.recording import default_home
from telemetry.analysis import diagnose
from telemetry.cli import main
from telemetry.errors import TelemetryError
from telemetry.importers import clock
from telemetry.importers.ranks import RankInfo, rank_line
from telemetry.models.run import Rank
from telemetry.stores.imports.imported_files import ImportHeader
from telemetry.stores.imports.store import Imports
from tests.telemetry.importers import samples
from tests.telemetry.importers.samples import START

STEP_SECONDS = 0.5
SLOW_RANK = 2


def windows_of(rank, steps=range(1, 61), start=START):
    """The slow rank computes for twice as long, and the others wait for it."""
    compute = 0.48 if rank == SLOW_RANK else 0.24
    each = {"data": 0.01, "compute": compute, "communication": 0.49 - compute}
    each |= {"collectives": 1, "payload_bytes": 1e6}
    columns = {name: [value] * len(steps) for name, value in each.items()}
    return columns | {"step": steps, "end": [start + STEP_SECONDS * step for step in steps]}


def store_rank(rank, windows=None, file=None, node=None, **facts):
    facts = {"world_size": 4, "host": f"gpu{rank // 2}", "device": "cuda"} | facts
    line = rank_line(RankInfo("trace", rank, **facts), windows or windows_of(rank))
    file = file or f"rank{rank}.json"
    header = ImportHeader(
        run_id="job",
        file=file,
        path=f"/traces/{file}",
        node=node,
        content=f"{zlib.crc32(str(line).encode()):x}",
        options={},
        written=START + 30,
        utc_offset=0.0,
    )
    with Imports(default_home()).adding("job") as batch:
        return batch.add(header, [line])[1]


def store_ranks(*ranks):
    for rank in ranks:
        store_rank(rank)


def import_text(path, text):
    path.write_text(text)
    os.utime(path, (START + 50, START + 50))
    assert main(["import", "job", str(path), "--zone", "UTC"]) == 0


def load():
    return Imports(default_home()).load("job")


def test_ranks_imported_in_any_order_make_one_run_whose_straggler_is_found(capsys):
    store_ranks(3, 0, 2, 1)
    run = load()
    assert (run.has_phases, run.world_size, run.warnings) == (True, 4, ())
    assert run.ranks == tuple(Rank(rank, f"gpu{rank // 2}", "cuda") for rank in range(4))
    assert [(node.name, *node.span) for node in run.nodes] == [
        (name, START, START + 30) for name in ("gpu0", "gpu1")
    ]
    assert run.windows["payload_bytes"].sum() == 4 * 60 * 1e6
    assert run.windows["sent_bytes"].isna().all()
    found = diagnose(run)
    assert (found.verdict, found.step_seconds.mean) == ("compute", pytest.approx(STEP_SECONDS))
    assert [(each.rank, each.node) for each in found.stragglers] == [(SLOW_RANK, "gpu1")]
    assert main(["runs"]) == 0
    assert "30 s 2 60 1 imported" in " ".join(capsys.readouterr().out.split())


def test_absent_ranks_are_named():
    store_ranks(0, 2)
    found = diagnose(load())
    assert found.ranks == 2
    assert found.missing[0].startswith("2 of 4 ranks (1, 3)")
    assert found.missing[0].endswith("Import their files under the same id.")
    assert "telemetry doctor" not in " ".join(found.missing)


def test_rank_that_is_imported_twice_counts_once_and_the_later_file_wins():
    store_ranks(0, 1)
    assert store_rank(1) == "unchanged"
    store_rank(1, windows_of(1, range(1, 31)))
    assert (len(load().windows), load().warnings) == (60 + 30, ())
    store_rank(1, windows_of(1, range(1, 21)), file="again.json")
    run = load()
    assert ([rank.rank for rank in run.ranks], len(run.windows)) == ([0, 1], 60 + 20)
    assert run.warnings == (
        "The steps in rank1.json are not used: a later import has the same rank.",
    )


@pytest.mark.parametrize("other", [{"world_size": 8}, {"windows": windows_of(3, range(100, 160))}])
def test_rank_of_another_job_is_left_out_and_named(other):
    store_rank(3, **other)
    store_ranks(0, 1)
    run = load()
    assert ([rank.rank for rank in run.ranks], run.world_size) == ([0, 1], 4)
    assert run.warnings[0].startswith("The steps in rank3.json are not used: rank1.json has other")


def test_counters_join_their_node_and_those_of_another_time_are_left_out(tmp_path):
    store_ranks(0, 1, 2, 3)
    import_text(tmp_path / "now.nmon", samples.nmon("gpu1"))
    import_text(tmp_path / "later.nmon", samples.nmon("gpu0", late=9 * 86_400))
    run = load()
    received = {node.name: node.receive_bytes_per_second for node in diagnose(run).nodes}
    assert received == {"gpu0": None, "gpu1": pytest.approx(12_288_000)}
    assert ["later.nmon are not used" in warning for warning in run.warnings] == [True]


def test_ranks_give_the_steps_and_a_log_adds_its_curves_and_facts(tmp_path):
    store_ranks(0, 1, 2, 3)
    import_text(tmp_path / "log", samples.megatron())
    run = load()
    assert (run.has_phases, len(run.ranks), run.windows["step"].max()) == (True, 4, 60)
    assert (run.given.gpus, [each.name for each in run.curves]) == (
        16,
        ["learning rate", "lm loss"],
    )


def test_ranks_with_no_host_or_clock_join_the_only_node_and_end_with_their_files():
    for rank, node in enumerate(("mine", None)):
        store_rank(rank, windows_of(rank, start=0), node=node, host=None, clock=clock.NONE)
    assert [(node.name, *node.span) for node in load().nodes] == [("mine", START, START + 30)]


@pytest.mark.parametrize(
    ("rank", "windows"),
    [
        (4, {"step": [1], "end": [START]}),
        (0, {"step": [], "end": []}),
        (0, {"step": [1]}),
        (0, {"end": [START]}),
        (0, {"step": [2, 2], "end": [START, START]}),
        (0, {"step": [1], "end": [START], "compute": [-1]}),
        (0, {"step": [1, 2], "end": [START]}),
    ],
)
def test_impossible_rank_is_named_as_damage(rank, windows):
    store_rank(rank, windows)
    with pytest.raises(TelemetryError, match=r"import-0001-.* is damaged"):
        load()
