"""`python -m tests.docs.test_docs` prints the table of metrics afresh."""

import re
from pathlib import Path

import pytest

from collectors.metrics import METRICS
from collectors.run_metrics import RANK_LABELS, RUN_LABELS
from telemetry import settings
from telemetry.cli.options import build_parser

REPOSITORY = Path(__file__).parents[2]
PAGES = [
    REPOSITORY / "README.md",
    REPOSITORY / "CONTRIBUTING.md",
    *sorted(REPOSITORY.glob("docs/*.md")),
]


def metric_table():
    def labels(metric):
        text = " ".join(metric.labels)
        for group, name in ((RANK_LABELS, "*rank*"), (RUN_LABELS, "*run*")):
            text = text.replace(" ".join(group), name)
        return ", ".join(text.split())

    rows = (f"| `{m.name}` | {labels(m)} | {m.help} |\n" for m in METRICS.values())
    return "| name | labels | meaning |\n|---|---|---|\n" + "".join(rows)


def test_table_of_metrics_is_as_declared():
    assert metric_table() in (REPOSITORY / "docs/metrics.md").read_text()


def flags(parser):
    for action in parser._actions:
        yield from (flag for flag in action.option_strings if flag not in ("-h", "--help"))
        for command in action.choices.values() if isinstance(action.choices, dict) else ():
            yield from flags(command)


def test_every_flag_and_setting_is_in_the_manual():
    manual = " ".join(page.read_text() for page in PAGES)
    names = {*flags(build_parser()), *(key.split(".")[-1] for key in settings.KEYS)}
    assert [name for name in names if name not in manual] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


if __name__ == "__main__":
    print(metric_table(), end="")
