"""The manual's examples and scores are what the code gives on the kept recordings."""

from pathlib import Path

import pytest

from telemetry.analysis import diagnose
from telemetry.stores.recordings.store import Recordings
from telemetry.text.report import render
from tests.accuracy import recordings, score
from tests.testbed import kept

DOCS = Path(__file__).parents[2] / "docs"


def report_of(name, folder):
    if name in kept.names():
        home = kept.unpack(name, folder)
    else:
        home = kept.unpack(name, folder, recordings.FOLDER) / "home"
    return render(diagnose(Recordings(home).load("job")))


@pytest.mark.parametrize("name", ["link-ddp", "gpu-2003", "too-few-workers"])
def test_guide_shows_the_report_of_a_recording(name, tmp_path):
    assert report_of(name, tmp_path) in (DOCS / "diagnosis.md").read_text()


@pytest.mark.parametrize("prefix", ["gpu", "seed"])
def test_published_accuracy_is_that_of_the_kept_recordings(prefix, tmp_path):
    folders = [job for job in recordings.unpack_all(tmp_path) if job.name.startswith(prefix)]
    lines = "\n".join(score.report(list(map(score.load, folders)))).splitlines()
    rows = [line for line in lines if line.startswith((f"| {score.FULL} |", "| all |"))]
    assert len(rows) == 4
    assert [row for row in rows if row not in (DOCS / "accuracy.md").read_text()] == []
