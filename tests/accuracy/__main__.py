"""`make accuracy`: runs jobs drawn from seeds, finds the truth by relief, and scores the verdicts.

Stop it at any time: it goes on from the jobs that are done.
"""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

from tests.accuracy import score
from tests.accuracy.draw import SAVE_EVERY, draw
from tests.testbed import trial
from tests.testbed.cluster import Cluster, why_not
from tests.testbed.watched import NODE_EXPORTER, Watched


def measure(watched, seed, folder):
    drawn = draw(seed)
    shutil.rmtree(folder, ignore_errors=True)
    order = [*drawn.stages, *reversed(drawn.stages)]  # So that the machine's drift cancels out.
    result = trial.run(watched.cluster, drawn.scenario, folder, [drawn.stages[n] for n in order])
    flags = watched.while_stepping(result.home)
    assert watched.telemetry(NODE_EXPORTER, "archive", "job", *flags, home=folder / "exporter")
    # A stage's first steps drain what the last one left, and each mean spans whole rounds of saves.
    steps = {"recorded": [trial.mean_step_seconds(result.report[0], 1 + SAVE_EVERY)]}
    for name, stage in zip(order, result.report[1:], strict=True):
        steps.setdefault(name, []).append(trial.mean_step_seconds(stage, 3))
    for name in ("data.bin", "checkpoint"):
        (folder / name).unlink(missing_ok=True)
    (folder / "truth.json").write_text(json.dumps({"trials": steps, "storage": drawn.storage}))
    print(folder.name, "is done", file=sys.stderr)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.accuracy", description=__doc__)
    parser.add_argument("--first", type=int, default=1075, help="lower seeds were used for tuning")
    parser.add_argument("--jobs", type=int, default=60)
    parser.add_argument(
        "--folder", type=Path, default=Path("build/accuracy"), help="on a real disk"
    )
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.jobs)
    folders = {seed: options.folder.absolute() / f"seed-{seed}" for seed in seeds}
    if waiting := [seed for seed in seeds if not (folders[seed] / "truth.json").exists()]:
        if reason := why_not():
            sys.exit(reason)
        options.folder.mkdir(parents=True, exist_ok=True)
        with (
            tempfile.TemporaryDirectory() as scratch,
            Cluster() as cluster,
            Watched(cluster, Path(scratch), [NODE_EXPORTER]) as watched,
        ):
            for seed in waiting:
                measure(watched, seed, folders[seed])
    print(*score.report([score.load(folder) for folder in folders.values()]), sep="\n")


if __name__ == "__main__":
    main()
