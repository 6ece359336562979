"""A summary as text."""

from telemetry.summary.figures import Summary
from telemetry.text import report


def render(summary: Summary, width: int) -> str:
    return report.joined(
        *(
            [each.question, *report.wrapped([" ".join(each.sentences)], width, "  ")]
            for each in summary.answers
        )
    )
