"""Writes a table as CSV, in which text stays text for a spreadsheet."""

from typing import TextIO

import pandas as pd

from telemetry.text.spreadsheets import as_cell


def write(table: pd.DataFrame, file: TextIO) -> None:
    texts = {
        str(name): column.map(as_cell) for name, column in table.select_dtypes("category").items()
    }
    table.assign(**texts).to_csv(file, index=False, date_format="%Y-%m-%dT%H:%M:%S.%fZ")
