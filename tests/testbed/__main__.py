"""`make testbed`: runs scenarios for real, then lifts each bottleneck to see that it was one."""

import argparse
import itertools
import shutil
import sys
import tempfile
from pathlib import Path

from tests.testbed import trial
from tests.testbed.cluster import Cluster, why_not
from tests.testbed.scenarios import SIZES, scenarios


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.testbed", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="SCENARIO", help="default: all")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--times", type=int, default=1)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="save the recordings there")
    options = parser.parse_args()
    if unknown := set(options.names) - set(scenarios("small")):
        parser.error(f"no scenario {unknown}; choose from {', '.join(scenarios('small'))}")
    if reason := why_not():
        sys.exit(reason)
    failures = 0
    print(f"{'':28}{'verdict':30}  step  comp   net   i/o unexp  clock relief")
    with Cluster() as cluster:
        for number, size in itertools.product(range(1, options.times + 1), options.sizes):
            for name in options.names or scenarios(size):
                with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
                    failures += try_one(cluster, name, size, Path(folder))
                    if options.keep:
                        kept = options.keep / f"{name}-{size}-{number}"
                        shutil.rmtree(kept, ignore_errors=True)
                        shutil.copytree(Path(folder, "home"), kept)
    sys.exit(f"{failures} failed" if failures else 0)


def try_one(cluster, name, size, folder):
    scenario = scenarios(size)[name]
    result = trial.run(cluster, scenario, folder, relieve=True)
    found = trial.diagnosis(result.home)
    faults = trial.faults(scenario, result, found)
    answer = f"{found['verdict']} {found['cause']} {found['confidence']}"
    shares = "".join(f"{share:6.0%}" for share in found["shares"].values())
    print(
        f"{name:20}{size:8}{answer:30}{found['step_seconds']['mean']:6.3f}{shares}"
        f"{trial.clock_error(result, found):7.2%}{trial.relief_gain(result):6.1f}x",
        *faults,
        flush=True,
    )
    return bool(faults)


main()
