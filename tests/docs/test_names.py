"""A name in the product's source means one thing."""

import re
from collections import Counter
from pathlib import Path

from telemetry.analysis import thresholds

ROOT = Path(__file__).parents[2]
SOURCE = "\n".join(
    path.read_text()
    for package in ("collectors", "dashboards", "telemetry")
    for path in (ROOT / package).rglob("*.py")
)


def test_no_class_name_is_defined_twice():
    counts = Counter(re.findall(r"^class (\w+)", SOURCE, re.MULTILINE))
    assert [name for name, count in counts.items() if count > 1] == []


def test_every_threshold_is_used():
    used = set(re.findall(r"thresholds\.([A-Z_]+)", SOURCE))
    assert set(filter(str.isupper, vars(thresholds))) == used
