"""`make testbed`: runs scenarios for real, then lifts each bottleneck to see that it was one."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from tests.testbed import kept, trial
from tests.testbed.cluster import Cluster, why_not
from tests.testbed.hard_cases import hard_cases
from tests.testbed.scenarios import SIZES, scenarios

HARD = "hard"


def main():
    sets = {size: scenarios(size) for size in SIZES} | {HARD: hard_cases()}
    parser = argparse.ArgumentParser(prog="python -m tests.testbed", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="SCENARIO", help="default: all")
    parser.add_argument("--sets", nargs="+", choices=sets, default=list(sets))
    parser.add_argument("--times", type=int, default=1)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="save the recordings there")
    parser.add_argument("--fixtures", action="store_true", help="renew those that tests replay")
    options = parser.parse_args()
    known = [name for each in sets.values() for name in each]
    if unknown := set(options.names) - set(known):
        parser.error(f"no scenario {unknown}; choose from {', '.join(dict.fromkeys(known))}")
    if reason := why_not():
        sys.exit(reason)
    failures = 0
    print(f"{'':30}{'verdict':30}  step  comp   net   i/o unexp  clock relief")
    for number in range(1, options.times + 1):
        for group in options.sets:
            for name in [name for name in sets[group] if name in (options.names or known)]:
                with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
                    failures += try_one(sets[group][name], group, Path(folder))
                    home = Path(folder, "home")
                    if options.keep:
                        copy = options.keep / f"{name}-{group}-{number}"
                        shutil.rmtree(copy, ignore_errors=True)
                        shutil.copytree(home, copy)
                    if options.fixtures and group in ("small", HARD):
                        kept.keep(name, home)
    sys.exit(f"{failures} failed" if failures else 0)


def try_one(scenario, group, folder):
    with Cluster(scenario.hosts, scenario.pinned) as cluster:
        result = trial.run(
            cluster, scenario, folder, () if group == HARD else trial.relief(scenario)
        )
    found = trial.diagnosis(result.home)
    faults = trial.faults(scenario, result, found)
    answer = f"{found['verdict']} {found['cause']} {found['confidence']}"
    shares = "".join(f"{share:6.0%}" for share in found["shares"].values())
    clock = f"{trial.clock_error(result, found):7.2%}" if result.report else ""
    relief = f"{trial.relief_gain(result):6.1f}x" if len(result.report) > 1 else ""
    step = found["step_seconds"]["mean"]
    print(
        f"{scenario.name:23}{group:7}{answer:30}{step:6.3f}{shares}{clock}{relief}",
        *faults,
        flush=True,
    )
    return bool(faults)


if __name__ == "__main__":
    main()
