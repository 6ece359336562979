"""`telemetry diagnose`."""

import argparse
import json
import shutil
from pathlib import Path

from telemetry import report
from telemetry.analysis import diagnose
from telemetry.cli.selection import chosen_run, stores


def text_width() -> int:
    return min(max(shutil.get_terminal_size((100, 24)).columns, 60), 100)


def main(options: argparse.Namespace) -> int:
    run, _ = chosen_run(options, stores(options))
    diagnosis = diagnose(run, options.what_if)
    if options.html:
        from dashboards.standalone import write_page

        write_page(Path(options.html), run, diagnosis)
    if options.json:
        print(json.dumps(diagnosis.to_json(), indent=2, allow_nan=False))
    else:
        print(report.render(diagnosis, text_width()))
    return 0
