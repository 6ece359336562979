"""Any two kinds of file can be imported together, alone or into a recording, and read as text."""

import json
from itertools import combinations_with_replacement
from pathlib import Path

import pytest

from tests.telemetry.importers import samples, test_nccl
from tests.telemetry.stores.folders import write_run
from tests.telemetry.traces.generated import Job

CASES = Path(__file__).parents[2] / "cases"
FILES = {
    "log": samples.megatron(),
    "curves": (CASES / "lightning-metrics.csv").read_text(),
    "epochs": (CASES / "ultralytics-results.csv").read_text(),
    "sar": (CASES / "sar.txt").read_text(),
    "nccl": test_nccl.info(test_nccl.NO_DEVICE, *test_nccl.SOCKETS),
    "trace": json.dumps(Job(ranks=2, steps=3, transfer=50, start=samples.START).traces()[0]),
}


@pytest.mark.parametrize("is_recorded", [False, True])
@pytest.mark.parametrize("kinds", list(combinations_with_replacement(FILES, 2)), ids="+".join)
def test_each_file_is_reported_and_the_run_is_diagnosed(user, kinds, is_recorded):
    if is_recorded:
        write_run("job")
    status, said = user.type("import", "job", *(user.save(kind, FILES[kind]) for kind in kinds))
    assert (status, [f"{kind}: " in said for kind in kinds]) == (0, [True, True]), said
    status, said = user.type("diagnose", "job", "--details")
    assert (status, "How long, and how fast?" in said) == (0, True), said
