"""`telemetry diagnose`."""

import argparse
import json
import shutil

from collectors.recording import default_home
from telemetry import report
from telemetry.analysis import diagnose
from telemetry.stores.recordings import Recordings


def text_width() -> int:
    return min(max(shutil.get_terminal_size((100, 24)).columns, 60), 100)


def main(options: argparse.Namespace) -> int:
    diagnosis = diagnose(Recordings(default_home()).load(options.run_id, options.attempt))
    if options.json:
        print(json.dumps(diagnosis.to_json(), indent=2, allow_nan=False))
    else:
        print(report.render(diagnosis, text_width()))
    return 0
