"""Serves calls from the user's machine, one line of JSON each, until the connection ends."""

import dataclasses
import json
import sys
from collections.abc import Callable, Iterator
from typing import Any

from telemetry.errors import TelemetryError
from telemetry.fleet.node import deployment, recordings, releases, remote_watch
from telemetry.fleet.node.records import REPLY_PREFIX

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
    "load": remote_watch.load,
    "watch": remote_watch.watch,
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
    print(REPLY_PREFIX + json.dumps([kind, value], default=dataclasses.asdict), flush=True)
