"""Converts runs and other records to and from plain lists and dicts, with cattrs.

Archives are written through this, so a change here may change their format. Arrays pass through
as they are, and each store encodes them in its own way.
"""

from collections.abc import Mapping
from typing import Any

import cattrs
import numpy as np
import pandas as pd
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn, override

from collectors.metrics import Series
from telemetry.importers.nccl_info import HOSTS_KEY
from telemetry.importers.schedules import SCHEDULE_KEY
from telemetry.models.counters import Counters, Floats, Trace
from telemetry.models.given import Given
from telemetry.models.run import WINDOW_COLUMNS, Node

# Without detailed validation, bad content raises a KeyError, TypeError or ValueError.
CONVERTER = cattrs.Converter(
    detailed_validation=False, unstruct_collection_overrides={frozenset: sorted}
)
for _scalar in (bool, int, float, str):  # cattrs would turn 8 into 8.0, and None into "None".
    CONVERTER.register_structure_hook(_scalar, lambda value, _: value)
CONVERTER.register_structure_hook_func(
    lambda kind: kind == Floats, lambda values, _: np.asarray(values, float)
)


@CONVERTER.register_unstructure_hook
def _windows_to_columns(windows: pd.DataFrame) -> dict[str, Any]:
    return {name: windows[name].to_numpy() for name in windows.columns}


@CONVERTER.register_structure_hook
def _windows_from_columns(columns: dict[str, Any], _: object) -> pd.DataFrame:
    return pd.DataFrame(columns, dtype=float).reindex(columns=list(WINDOW_COLUMNS))


@CONVERTER.register_unstructure_hook
def _counters_to_rows(counters: Counters) -> list[Any]:
    return [[name, dict(labels), *trace] for (name, labels), trace in counters.traces.items()]


@CONVERTER.register_structure_hook
def _counters_from_rows(rows: list[Any], _: object) -> Counters:
    return Counters(
        {
            Series(name, tuple(sorted(labels.items()))): Trace(*np.array(samples, float))
            for name, labels, *samples in rows
        }
    )


_AS_SERIES = override(rename="series")
CONVERTER.register_unstructure_hook(
    Node, make_dict_unstructure_fn(Node, CONVERTER, counters=_AS_SERIES)
)
CONVERTER.register_structure_hook(
    Node, make_dict_structure_fn(Node, CONVERTER, counters=_AS_SERIES)
)


def given_in_settings(facts: Mapping[str, Any]) -> Given:
    """Returns the schedule, NCCL's network and the job's size among the facts that a log stated."""
    sizes = {name: facts[name] for name in ("nodes", "gpus") if 0 < facts.get(name, 0) < 1e9}
    records = {"schedule": facts.get(SCHEDULE_KEY), "nccl_hosts": facts.get(HOSTS_KEY, ())}
    return CONVERTER.structure({**sizes, **records, "from_log": list(sizes)}, Given)
