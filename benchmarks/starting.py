"""How long commands take to get going."""

import sys
import time
from functools import partial

from benchmarks.measuring import cost_of, environment_in, interleaved, judge, show
from tests.commands import TELEMETRY
from tests.testbed import kept

ROUNDS = 15
CLOCK = (sys.executable, "-c", "import time; print(time.time())")


def measure(folder):
    kept.unpack("link-ddp", folder / "home")

    def seconds(*command):
        return cost_of(command, env=environment_in(folder)).seconds

    def until_first_line(*command):
        started = time.time()
        return float(cost_of(command, env=environment_in(folder)).output) - started

    cases = {
        "bare Python": partial(until_first_line, *CLOCK),
        "a wrapped Python's first line": partial(until_first_line, TELEMETRY, "run", "--", *CLOCK),
        "telemetry --help": partial(seconds, TELEMETRY, "--help"),
        "import pandas": partial(seconds, sys.executable, "-c", "import pandas"),
        "diagnose, 16 steps": partial(seconds, TELEMETRY, "diagnose", "job"),
    }
    found = interleaved(ROUNDS, **cases)
    bare, wrapped, helped, pandas, diagnosed = (show(*case, "ms", 1e3) for case in found.items())
    judge("a job starts within 0.2 s of bare Python", wrapped - bare <= 0.2)
    judge("--help ends within 0.2 s of bare Python", helped - bare <= 0.2)
    judge("diagnose takes at most 1.5 times `import pandas`", diagnosed <= 1.5 * pandas)
