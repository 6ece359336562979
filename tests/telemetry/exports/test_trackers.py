"""Exports to the real libraries, offline, which then read back what they were given."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest

from collectors.storage.recording import default_home
from telemetry import cli
from telemetry.exports.tracked import MOST_POINTS, Tracked
from tests.commands import diagnosed, telemetry
from tests.telemetry.analysis.generated import generated, gpu
from tests.testbed import kept

# Each library is read in a process of its own, as they start threads and change the logging.
READ_TENSORBOARD = """
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
events = EventAccumulator("board").Reload()
curve = {each.step: each.value for each in events.Scalars("telemetry/step_seconds")}
share = events.Scalars("telemetry/network_share")[0].value
text = events.Tensors("telemetry/diagnosis")[0].tensor_proto.string_val[0].decode()
"""
READ_MLFLOW = """
import mlflow
client = mlflow.MlflowClient()
[run] = client.search_runs([client.get_experiment_by_name("vision").experiment_id])
assert (run.info.run_name, run.info.status) == ("job", "FINISHED")
assert run.data.tags["telemetry/verdict"] == "network"
history = client.get_metric_history(run.info.run_id, "telemetry/step_seconds")
curve = {each.step: each.value for each in history}
share = run.data.metrics["telemetry/network_share"]
text = mlflow.artifacts.load_text(f"{run.info.artifact_uri}/telemetry/diagnosis.txt")
"""
READ_WANDB = """
import glob, struct
from wandb.proto.wandb_internal_pb2 import Record
data = open(glob.glob("wandb/offline-*/*.wandb")[0], "rb").read()
place, whole, rows, summary = 7, b"", [], {}
def values(items):
    return {each.key or each.nested_key[0]: json.loads(each.value_json) for each in items}
while place < len(data):  # LevelDB's log format, in blocks of 32 KiB.
    place += -place % 32768 if -place % 32768 < 7 else 0
    _, length, kind = struct.unpack_from("<IHB", data, place)
    whole, place = whole + data[place + 7 : place + 7 + length], place + 7 + length
    if kind in (1, 4):
        record, whole = Record.FromString(whole), b""
        rows.append(values(record.history.item))
        summary |= values(record.summary.update)
        assert not record.stats.item
curve = {row["telemetry/step"]: row["telemetry/step_seconds"] for row in rows if row}
assert summary["telemetry/verdict"] == "network"
share = summary["telemetry/network_share"]
text = open(glob.glob("wandb/offline-*/files/media/html/**/*.html", recursive=True)[0]).read()
"""
TRACKERS = {
    "tensorboard": (["--output", "board"], READ_TENSORBOARD),
    "mlflow": ([], READ_MLFLOW),
    "wandb": ([], READ_WANDB),
}


@pytest.fixture
def offline(tmp_path, monkeypatch):
    kept.unpack("link-ddp", default_home())
    monkeypatch.chdir(tmp_path)
    variables = {
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db",
        "MLFLOW_EXPERIMENT_NAME": "vision",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        **dict.fromkeys(("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"), str(tmp_path)),
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize("tracker", TRACKERS)
def test_tracker_reads_back_the_steps_and_the_verdict(offline, tracker):
    words, reader = TRACKERS[tracker]
    answer = telemetry("export", "job", "--to", tracker, *words)
    assert answer.returncode == 0, answer.stderr
    code = f"import json\n{reader}\nprint(json.dumps([curve, share, text]))"
    curve, share, text = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    found = diagnosed("job")
    assert sorted(map(int, curve)) == list(range(1, found["steps"]["count"] + 1))
    median = sorted(curve.values())[len(curve) // 2]
    assert median == pytest.approx(found["step_seconds"]["median"], rel=0.03)
    assert share == pytest.approx(found["shares"]["network"])
    assert "NETWORK-BOUND (bandwidth)" in text


def test_library_that_is_missing_is_named_with_its_extra(offline, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "wandb", None)
    assert cli.main(["export", "job", "--to", "wandb"]) == 1
    assert "'.[wandb]'" in capsys.readouterr().err


def test_long_run_is_reduced_to_means_that_keep_its_time():
    def compute(step, _):
        return 3.0 if step % 100 == 0 else 1.0

    run = generated(gpu(0.5), steps=2500, device="cuda", compute=compute)
    points = Tracked.of(replace(run, run_id="long")).points
    steps = [point.step for point in points]
    assert (len(points) <= MOST_POINTS, steps[-1]) == (True, 2500)
    seconds = (point.values["telemetry/step_seconds"] for point in points)
    total = sum(s * (b - a) for s, a, b in zip(seconds, [0, *steps], steps, strict=False))
    assert total == pytest.approx(2550)
    assert points[9].values["telemetry/gpu_utilization"] == pytest.approx(0.5)
