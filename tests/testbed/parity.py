"""`make testbed-prometheus`: does each real server, alone, give the recording's verdict?"""

import argparse
import math
import sys
import tempfile
from pathlib import Path

from tests.testbed import trial
from tests.testbed.cluster import Cluster, why_not
from tests.testbed.scenarios import scenarios
from tests.testbed.watched import NODE_EXPORTER, Watched, share_gap

SHARE_GAP = 0.05
# From sums, a short transfer beside a rotating straggler is only estimated, and comes out 1 to 5
# points too long. Without the floors, the gap would be a third of the step.
WIDER_GAPS = {"rotating-slow-rank": 0.1}
# Steps that take over 30 s, so that two scrapes at 15 s fall among them.
STEPS = {
    "plain": 320,
    "hidden-disk": 150,
    "slow-rank": 130,
    "rotating-slow-rank": 120,
    "link-fsdp": 28,
}
USUAL_STEPS = 70


def run(watched, name, folder, times=1.0):
    steps = math.ceil(STEPS.get(name, USUAL_STEPS) * times)
    scenario = scenarios("small")[name]
    return trial.run(
        watched.cluster, scenario, folder / name, run_id=name, spool=watched.spool, steps=steps
    )


def differences(recorded, found):
    wrong = [key for key in ("verdict", "cause") if found[key] != recorded[key]]
    if (gap := share_gap(recorded, found)) > WIDER_GAPS.get(recorded["run_id"], SHARE_GAP):
        wrong.append(f"shares differ by {100 * gap:.1f} points")
    return wrong


def main():
    known = list(scenarios("small"))
    parser = argparse.ArgumentParser(prog="python -m tests.testbed.parity", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="SCENARIO", help=f"default: {', '.join(known)}")
    parser.add_argument("--long", action="store_true", help="scrape every 60 s, six times as long")
    options = parser.parse_args()
    if reason := why_not():
        sys.exit(reason)
    kinds, failures = ("60s",) if options.long else ("1s", "15s", "victoria"), 0
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as folder,
        Cluster() as cluster,
        Watched(cluster, Path(folder), (*kinds, NODE_EXPORTER)) as watched,
    ):
        names = options.names or known
        results = {
            name: run(watched, name, Path(folder), 6 if options.long else 1) for name in names
        }
        for name, result in results.items():
            recorded = trial.diagnosis(result.home, run_id=name)
            print(f"{name}: {recorded['verdict']} {recorded['cause']} {recorded['confidence']}")
            for kind in kinds:
                found = watched.whole_diagnosis(kind, name, recorded["steps"]["count"])
                wrong = differences(recorded, found)
                failures += bool(wrong)
                gap = f"shares within {100 * share_gap(recorded, found):.1f} points"
                print(f"  {kind:14}{found['verdict']} {found['confidence']}, {gap}", *wrong)
            alone = watched.diagnosis(NODE_EXPORTER, *watched.while_stepping(result.home))
            failures += alone["verdict"] not in (recorded["verdict"], "inconclusive")
            print(f"  {NODE_EXPORTER:14}{alone['verdict']} {alone['confidence']}", flush=True)
    sys.exit(f"{failures} failed" if failures else 0)


if __name__ == "__main__":
    main()
