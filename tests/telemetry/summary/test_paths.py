"""Checkpoints and training sets, as frameworks lay them out on disk."""

import json
import os

import pytest

from telemetry import cli
from telemetry.errors import TelemetryError
from telemetry.summary import disk
from tests.telemetry.stores.folders import EPOCH, write_run
from tests.telemetry.summary.curves import logged, said, summary_of

TENSORFLOW = {
    "model.ckpt-{n}.data-00000-of-00001": 7000,
    "model.ckpt-{n}.index": 30,
    "model.ckpt-{n}.meta": 970,
}
LAYOUTS = {
    "tensorflow": TENSORFLOW,
    "hugging face with deepspeed": {
        "checkpoint-{n}/model-00001-of-00002.safetensors": 3000,
        "checkpoint-{n}/model-00002-of-00002.safetensors": 2000,
        "checkpoint-{n}/global_step{n}/bf16_zero_pp_rank_0_mp_rank_00_optim_states.pt": 2990,
        "checkpoint-{n}/trainer_state.json": 10,
    },
    "megatron": {f"iter_{{n:07}}/mp_rank_0{rank}/model_optim_rng.pt": 4000 for rank in (0, 1)},
    "distributed": {"step-{n}/__0_0.distcp": 7000, "step-{n}/.metadata": 1000},
    "lightning": {"lightning_logs/version_3/checkpoints/epoch=7-step={n}.ckpt": 8000},
    "caffe": {"net_iter_{n}.caffemodel": 4000, "net_iter_{n}.solverstate": 4000},
    "a file for each rank": {f"resnet50_{{n}}_rank{rank}.pt": 4000 for rank in (0, 1)},
    "with a loss in the name": {"weights.{n}-0.35.h5": 8000},
    "orbax": {"{n}/_CHECKPOINT_METADATA": 100, "{n}/default/d/4f2a": 7900},
}


def write(folder, files, number=0, modified=EPOCH):
    for name, size in files.items():
        path = folder / name.format(n=number)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(size))
        os.utime(path, (modified, modified))


def checkpoints(*paths):
    return summary_of(logged(), disk.look_at(list(map(str, paths)), [])).checkpoints


@pytest.mark.parametrize("layout", LAYOUTS)
def test_size_files_and_rhythm_are_found(layout, tmp_path):
    for step in (2000, 4000, 6000, 6100):
        write(tmp_path, LAYOUTS[layout], step, EPOCH + 4 * step)
    write(tmp_path, {"events.out.tfevents.1560450352.host": 99, "checkpoint": 9})
    found = checkpoints(tmp_path)
    assert (found.count, found.bytes, len(found.files)) == (4, 8000, len(LAYOUTS[layout]))
    assert (found.every_steps, found.every_seconds) == (2000, 8000)


def test_copies_get_their_rhythm_from_the_steps_and_a_torn_one_is_passed_over(tmp_path):
    for number, size in enumerate((8000, 8000, 8000, 500), 1):
        write(tmp_path, {"ckpt-{n}.pt": size}, 1000 * number, EPOCH + 5 * number)
    found = checkpoints(*tmp_path.iterdir())
    assert (found.bytes, found.files[0].name) == (8000, "ckpt-3000.pt")
    assert found.every_seconds == pytest.approx(3600)


@pytest.mark.parametrize("name", ["epoch_{n}.pth", "ckpt-{n}.pt"])
def test_epochs_and_counts_of_saves_are_not_taken_for_steps(name, tmp_path):
    for number in (1, 2, 3):
        write(tmp_path, {name: 10}, number, EPOCH + 600 * number)
    found = checkpoints(tmp_path)
    assert (found.every_steps, found.every_seconds) == (None, 600)


@pytest.mark.parametrize(
    ("files", "given", "count", "size"),
    [
        (TENSORFLOW, "model.ckpt-0", 1, 8000),
        (LAYOUTS["hugging face with deepspeed"], "checkpoint-0", 1, 8000),
        ({"model.safetensors": 70, "optimizer.pt": 20, "config.json": 10}, ".", 1, 100),
        ({"model-00001-of-00002.bin": 70, "model-00002-of-00002.bin": 30}, ".", 1, 100),
        ({"checkpoint.pth.tar": 100, "model_best.pth.tar": 100}, ".", 2, 100),
        ({"weights.odd": 100}, "weights.odd", 1, 100),
    ],
)
def test_single_checkpoint_is_taken_whole(files, given, count, size, tmp_path):
    write(tmp_path / "out", files)
    found = checkpoints(tmp_path / "out" / given)
    assert (found.count, found.bytes, found.every_seconds) == (count, size, None)


def test_training_set_follows_links_and_counts_nothing_twice(tmp_path):
    write(tmp_path, {"blobs/a": 700, "data/train.de": 300})
    for name, target in (("train.en", "../blobs/a"), ("loop", "."), ("dead", "nowhere")):
        (tmp_path / "data" / name).symlink_to(target)
    os.mkfifo(tmp_path / "data/pipe")
    saved = disk.look_at([], [str(tmp_path / "data"), str(tmp_path / "data/train.de")])
    assert "1 kB in 2 files" in said(summary_of(logged(), saved), "training set")


def test_wrong_paths_are_refused_by_name(tmp_path, monkeypatch):
    write(tmp_path, {"a.txt": 1, "b.txt": 1, "c.txt": 1})
    with pytest.raises(TelemetryError, match=r"no file or folder '.*gone'"):
        checkpoints(tmp_path / "gone")
    with pytest.raises(TelemetryError, match="no checkpoint was recognized"):
        checkpoints(tmp_path)
    monkeypatch.setattr(disk, "MOST_TRAINING_FILES", 2)
    with pytest.raises(TelemetryError, match="over 2 files"):
        disk.look_at([], [str(tmp_path)])


def test_summary_is_added_to_the_report_and_changes_nothing_in_it(tmp_path, capsys):
    def printed(*flags):
        assert cli.main(["diagnose", "job", *map(str, flags)]) == 0
        return " ".join(capsys.readouterr().out.split())

    write_run("job")
    write(tmp_path / "out", {"last\x1b[2J.pt": 100})
    plain, detailed = printed(), printed("--checkpoints", tmp_path / "out")
    assert "levelled" not in plain
    assert printed("--details").startswith(plain)
    assert "`last?[2J.pt` takes 100 B" in detailed
    assert "90 were left: 90 s more" in printed("--planned-steps", 100)
    assert "1,024 samples a second" in printed("--samples-per-step", "1,024")
    before, after = (json.loads(printed("--json", *f)) for f in ((), ("--checkpoints", tmp_path)))
    assert [each.pop("summary")["checkpoints"]["bytes"] for each in (before, after)] == [None, 100]
    assert before == after
