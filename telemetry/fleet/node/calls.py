"""Answers the operator's calls, a line of JSON each, until the connection ends."""

import dataclasses
import json
import sys
from collections.abc import Callable, Iterator
from typing import Any

from telemetry.errors import TelemetryError
from telemetry.fleet.node import deployment, recordings, releases, visit
from telemetry.fleet.node.records import MARK

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "platform": releases.platform,
    "claim_release": releases.claim,
    "unpack": releases.unpack,
    "deploy": deployment.deploy,
    "status": deployment.status,
    "remove": deployment.remove,
    "recordings_home": recordings.find_home,
    "list_files": recordings.list_files,
    "read_files": recordings.read_files,
    "load": visit.load,
    "watch": visit.watch,
}


def serve() -> None:
    for line in sys.stdin.buffer:
        name, arguments = json.loads(line)
        try:
            result = FUNCTIONS[name](**arguments)
            for value in result if isinstance(result, Iterator) else [result]:
                _answer("value", value)
        except (TelemetryError, OSError) as error:
            _answer("error", str(error))
        else:
            _answer("end", None)


def _answer(kind: str, value: Any) -> None:
    print(MARK + json.dumps([kind, value], default=dataclasses.asdict), flush=True)
