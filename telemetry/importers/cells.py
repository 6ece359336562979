"""Parses numbers and rows as spreadsheets save them. Unreadable text raises ValueError."""

import csv
import re
import unicodedata
from typing import Any

DELIMITERS = ",;\t|"
SPACES = re.compile(r"[\s'\u2019\ufffd]|(?<=\d)_")  # Between thousands, or ahead of a cell's text.
CLOCK_FORM = re.compile(r"(?:(\d+) ?d(?:ays?)?,? ?)?(?:(\d+):)?(\d+):(\d\d?(?:[.,]\d+)?)")
UNIT_FORM = re.compile(r"([\d.,]+) ?(ms|us|[dhms])[a-z]*[ :,]*")
EMPTY = frozenset((None, "", "-", "n/a", "N/A", "NA", "#N/A", "null", "None"))
MULTIPLES = {"K": 1e3, "k": 1e3}
UNIT_SECONDS = {"d": 86_400.0, "h": 3600.0, "m": 60.0, "s": 1.0, "ms": 1e-3, "us": 1e-6}


def split(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        return line.split()
    if '"' not in line:
        return [cell.strip() for cell in line.split(delimiter)]
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise ValueError(line) from error
    return [cell.strip() for cell in cells]


def delimiter_of(heading: str) -> str:
    """Returns the delimiter that a heading has most of, or a space if it has none."""
    most = max(DELIMITERS, key=heading.count)
    return most if most in heading else " "


def number(cell: Any, has_decimal_comma: bool = False) -> float:
    """Parses `1234.5`, `1,234.5`, `1.234,5`, `0,5`, `12%` or `2K`.

    `has_decimal_comma` matters only for an ambiguous number such as `1,234`.
    """
    if not isinstance(cell, str) or "," not in cell:
        try:
            return float(cell)
        except ValueError:
            pass
    text = (
        SPACES.sub("", unicodedata.normalize("NFKC", cell))
        .replace("\u2212", "-")
        .removeprefix("=")
        .strip('"')
    )
    if text[-1:] in MULTIPLES:
        return number(text[:-1], has_decimal_comma) * MULTIPLES[text[-1]]
    if text.endswith("%"):
        return number(text[:-1], has_decimal_comma) / 100
    is_grouped = re.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?", text)
    if is_grouped and not (has_decimal_comma and text.count(",") == 1 and "." not in text):
        return float(text.replace(",", ""))
    return float(text.replace(".", "").replace(",", ".") if "," in text else text)


def whole_number(cell: Any) -> int:
    """Parses an integer. A point or a comma before three digits separates thousands."""
    if isinstance(cell, str):
        if cell.isdecimal():
            return int(cell)
        if re.fullmatch(r"[1-9]\d{0,2}([.,]\d{3})+", cell):
            return int(re.sub(r"[.,]", "", cell))
    if not (value := number(cell)).is_integer():
        raise ValueError(cell)
    return int(value)


def duration(cell: Any, unit: float = 1.0, has_decimal_comma: bool = False) -> float:
    """Parses `0.35`, `350ms`, `1h 5m`, `0:01.5` or `1 day, 0:10:00` into seconds.

    `unit` is that of a plain number, in seconds.
    """
    if isinstance(cell, str) and ":" in cell and (found := CLOCK_FORM.fullmatch(cell)):
        days, hours, minutes = (int(part or 0) for part in found.groups()[:3])
        return ((days * 24 + hours) * 60 + minutes) * 60 + number(found[4], True)
    if isinstance(cell, str) and cell[-1:].isalpha() and not UNIT_FORM.sub("", cell):
        parts = UNIT_FORM.findall(cell)
        return sum(number(size, has_decimal_comma) * UNIT_SECONDS[its] for size, its in parts)
    return number(cell, has_decimal_comma) * unit


def is_filled(cell: Any) -> bool:
    return cell not in EMPTY
