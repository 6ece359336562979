"""Keeps text from being taken for a formula by a spreadsheet."""

from telemetry.text.report import printable

FORMULA_STARTS = ("=", "+", "-", "@")


def as_cell(value: object) -> object:
    """Marks text that a spreadsheet would take for a formula. Quotes alone do not prevent that."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(FORMULA_STARTS) else text
