"""The diagnosis of every kept recording at each depth of evidence, now and as last accepted."""

import json
import tempfile
from functools import cache
from pathlib import Path

from telemetry.analysis import diagnose
from telemetry.stores.recordings.store import Recordings
from tests.accuracy import withheld
from tests.testbed import kept

FOLDER = Path(__file__).with_name("diagnoses")
DEPTHS = {
    "probe and counters": lambda run: run,
    "step times and counters": withheld.step_times_and_counters,
    "counters alone": withheld.counters_alone,
}
DIGITS = 7  # Sums differ in their last digits from one processor to the next.


@cache
def current(name):
    with tempfile.TemporaryDirectory() as home:
        run = Recordings(kept.unpack(name, Path(home))).load("job")
    found = {depth: diagnose(reduce(run)).to_json() for depth, reduce in DEPTHS.items()}
    return json.loads(
        json.dumps(found), parse_float=lambda text: float(f"{float(text):.{DIGITS}g}")
    )


def accepted(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


def accept(name):
    """One line for each key, so that a diff shows what changed."""
    depths = (
        f"{json.dumps(depth)}: {{\n"
        + ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in found.items())
        + "\n}"
        for depth, found in current(name).items()
    )
    (FOLDER / f"{name}.json").write_text("{\n" + ",\n".join(depths) + "\n}\n")
