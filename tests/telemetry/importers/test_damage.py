"""Whatever happens to a file, it is imported and diagnosed or else refused with a reason."""

import gzip
import re
from itertools import count

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from telemetry.importers.context import Context
from telemetry.importers.scanner import Scanner
from telemetry.importers.text import LineSplitter
from tests.telemetry.importers import jobs, samples

TEXTS = [*samples.STEPS.values(), *samples.COUNTERS.values(), samples.table()]
TEXTS += [jobs.printed(name, jobs.rows()[:25]) for name in jobs.FORMATS]
FILES = [
    *(text.encode() for text in TEXTS),
    samples.events(),
    gzip.compress(TEXTS[0].encode(), 1, mtime=0),
]
ODD_NUMBERS = [b"0", b"", b"-1", b"nan", b"inf", b"1e999", b"9" * 30, b"9" * 400, b"1.2.3", b"99"]
RUNS = count()
seeded = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)


@st.composite
def damaged(draw):
    data = FILES[draw(st.integers(0, len(FILES) - 1))]
    for _ in range(draw(st.integers(1, 4))):
        start, end = sorted(draw(st.integers(0, len(data))) for _ in range(2))
        numbers = [found.span() for found in re.finditer(rb"[\d.]+", data)] or [(0, 0)]
        first, last = numbers[draw(st.integers(0, len(numbers) - 1))]
        odd = draw(st.sampled_from(ODD_NUMBERS))
        choices = (
            data[:end],
            data[:start] + data[end:],
            data[end:] + data[:end],
            data[:start] + draw(st.binary(max_size=8)) + data[start:],
            data[:first] + odd + data[last:],
            data.replace(data[first:last] or b"1", odd),
            data[:start] + FILES[end % len(FILES)] + data[start:],
        )
        data = choices[draw(st.integers(0, len(choices) - 1))]
    return data


@settings(seeded, max_examples=50)
@given(damaged(), st.booleans())
def test_no_damage_gives_a_traceback(user, data, has_company):
    run_id, files = f"run{next(RUNS)}", [user.save("file", data)]
    files += [user.save("nmon", samples.nmon(samples=20))] * has_company
    status, said = user.type("import", run_id, *files)
    if status:
        assert said.startswith("telemetry: cannot import file: ")
    else:
        assert user.ask("diagnose", run_id)["verdict"]


def read_in_pieces(data, size):
    scanner, lines = Scanner(Context(samples.START), wants_counters=False), LineSplitter()
    for start in range(0, len(data), size):
        scanner.read(lines.feed(data[start : start + size]))
    scanner.read(lines.rest())
    scanner.finish()
    found = scanner.line(*scanner.best(), is_last=True)
    return found["records"], found["last_step"], found["singles"], found.get("curves")


@settings(seeded, max_examples=30)
@given(st.sampled_from(list(samples.STEPS)), st.integers(5, 500))
def test_where_the_bytes_are_cut_into_blocks_does_not_matter(name, size):
    data = samples.STEPS[name].encode()
    assert read_in_pieces(data, size) == read_in_pieces(data, len(data))
