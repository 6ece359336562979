"""Tells whether the code that made a cached result has changed."""

import hashlib
from functools import cache
from pathlib import Path

from collectors import VERSION

OF_RUNS = ("models", "stores")
# A verdict depends on how a run is read and modelled, as well as on the analysis.
OF_VERDICTS = ("analysis", *OF_RUNS)


@cache
def code_version(*packages: str) -> str:
    """Returns a hash of the source of some packages under `telemetry`, or at full paths."""
    root = Path(__file__).parents[2]
    sources = sorted(path for name in packages for path in (root / name).rglob("*.py"))
    return VERSION + hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()
