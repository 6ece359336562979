"""Parses numbers and rows as spreadsheets save them. Unreadable text raises ValueError."""

import csv
import re
from typing import Any

DELIMITERS = ",;\t|"
SPACES = re.compile(r"[\s'\u2019\ufffd]|(?<=\d)_")  # Between thousands, or ahead of a cell's text.


def split(line: str, delimiter: str) -> list[str]:
    if '"' not in line:
        return [cell.strip() for cell in line.split(delimiter)]
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise ValueError(line) from error
    return [cell.strip() for cell in cells]


def delimiter_of(heading: str) -> str:
    return max(DELIMITERS, key=heading.count)


def number(cell: Any, has_decimal_comma: bool = False) -> float:
    """Parses `1234.5`, `1,234.5`, `1.234,5`, `0,5` or `12%`.

    `has_decimal_comma` matters only for an ambiguous number such as `1,234`.
    """
    if not isinstance(cell, str) or "," not in cell:
        try:
            return float(cell)
        except ValueError:
            pass
    text = SPACES.sub("", cell).replace("\u2212", "-").removeprefix("=").strip('"')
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
