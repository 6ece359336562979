"""Times `telemetry import` and `diagnose` beside Holistic Trace Analysis, on the same traces.

Give folders, each with the traces of one job. With `--repeat N`, a folder's first trace is made N
times as long, by repeating its events.
"""

import argparse
import gzip
import json
import shlex
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.measuring import compile_source, cost_of, environment_in, interleaved, judge, show

PEER = """
import sys
from hta.trace_analysis import TraceAnalysis
analysis = TraceAnalysis(trace_dir=sys.argv[1])
analysis.get_temporal_breakdown(visualize=False)
analysis.get_gpu_kernel_breakdown(visualize=False)
"""


def write_repeated(source, target, times):
    with gzip.open(source) as file:
        trace = json.load(file)
    events = trace["traceEvents"]
    steps = [e for e in events if e["name"].startswith("ProfilerStep#") and e["ph"] == "X"]
    length = max(e["ts"] + e["dur"] for e in steps) - min(e["ts"] for e in steps)

    def later(event, turn):
        args = {
            key: value + turn * 10**8 if key.lower() in ("correlation", "external id") else value
            for key, value in event.get("args", {}).items()
        }
        name, _, number = event["name"].partition("ProfilerStep#")
        name = f"ProfilerStep#{int(number) + turn * len(steps)}" if number else name
        return event | {"name": name, "ts": event["ts"] + turn * length, "args": args}

    trace["traceEvents"] = [later(event, turn) for turn in range(times) for event in events]
    with gzip.open(target, "wt", compresslevel=1) as file:
        json.dump(trace, file)


def ours(folder, then="true"):
    program = shlex.quote(str(Path(sys.executable).with_name("telemetry")))
    line = f'{program} import job "$0" && {then.format(program)}'
    with tempfile.TemporaryDirectory() as home:
        return cost_of(["sh", "-c", line, folder], env=environment_in(Path(home)))


def compare(name, folder, python, rounds):
    size = sum(len(gzip.decompress(path.read_bytes())) for path in folder.glob("*.gz"))
    print(f"{name}: {size / 1e6:.0f} MB of JSON")
    peer = partial(cost_of, [python, "-c", PEER, folder])
    both = partial(ours, folder, "{} diagnose job")
    costs = interleaved(rounds, import_alone=partial(ours, folder), telemetry=both, HTA=peer)
    seconds = {key: show(key, (c.seconds for c in each), "s") for key, each in costs.items()}
    memory = {k: show(k, (c.memory_bytes for c in each), "MB", 1e-6) for k, each in costs.items()}
    judge("5 times as fast", 5 * seconds["telemetry"] <= seconds["HTA"])
    judge("in half the memory", 2 * memory["telemetry"] <= memory["HTA"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--peer", required=True, help="a Python with HolisticTraceAnalysis")
    parser.add_argument("--repeat", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    compile_source()
    for folder in options.folders:
        with tempfile.TemporaryDirectory() as longer:
            if options.repeat > 1:
                first = min(folder.glob("*.gz"))
                write_repeated(first, Path(longer, first.name), options.repeat)
            read = Path(longer) if options.repeat > 1 else folder
            compare(folder.name, read, options.peer, options.rounds)


if __name__ == "__main__":
    main()
