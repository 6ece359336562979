"""The public surface only grows. Add a line to surface.txt for each new name, and remove none."""

import inspect
import json
from pathlib import Path

import telemetry
from collectors.metrics import METRICS
from collectors.storage.recording import default_home
from telemetry import cli, settings
from telemetry.cli.options import build_parser
from telemetry.models.diagnosis import Cause, Confidence, Verdict
from tests.accuracy import recordings
from tests.released.test_formats import unpack
from tests.telemetry.importers import samples
from tests.telemetry.traces.generated import Job
from tests.testbed import kept

LISTED = Path(__file__).with_name("surface.txt")


def commands(parser, words):
    yield words
    for action in parser._actions:
        yield from (f"{words} {flag}" for flag in action.option_strings if flag[:2] == "--")
        if isinstance(action.choices, dict):
            for name, command in action.choices.items():
                yield from commands(command, f"{words} {name}")


def keys(value, path=""):
    if isinstance(value, list):
        for each in value:
            yield from keys(each, f"{path}[]")
    elif isinstance(value, dict):
        for key, each in value.items():
            yield (inner := f"{path}.{key}".lstrip("."))
            if inner not in ("a", "b"):  # A comparison holds two whole diagnoses.
                yield from keys(each, inner)


def json_keys(capsys, folder):
    def printed(command, *words):
        assert cli.main([command, *map(str, words), "--json"]) == 0
        return {f"json {command} {key}" for key in keys(json.loads(capsys.readouterr().out))}

    unpack(1)
    (folder / "log").write_text(samples.openseq2seq())
    (folder / "nmon").write_text(samples.nmon())
    found = printed("import", "new", folder / "log", folder / "nmon", "--zone", "UTC")
    (folder / "trace").write_text(json.dumps(Job(ranks=2, python=9, transfer=9).traces()[0]))
    found |= printed("import", "traced", folder / "trace")
    found |= printed("estimate", "--parameters", "1M", "--nodes", 2, "--link", "1G")
    found |= printed("compare", "job", "archived", "--fail-if-slower", "1000%")
    found |= printed("runs")
    for run_id in ("job", "imported", "new", "traced", "Sweep 1", "Sweep 1/1"):
        found |= printed("diagnose", run_id)
    for name in ("hang", "changing", "slow-rank"):
        (kept.unpack(name, folder) / "runs/job").rename(default_home() / "runs" / name)
        found |= printed("diagnose", name)
    loop = kept.unpack("tracker-blocks", folder / "loop", recordings.LOOPS)
    (loop / "home/runs/job").rename(default_home() / "runs/loop")
    found |= printed("diagnose", "loop")
    return found


def surface(capsys, folder):
    functions = ((name, getattr(telemetry, name)) for name in telemetry.__all__)
    return {
        *(
            name
            for name in commands(build_parser(), "command")
            if " " in name and "--help" not in name
        ),
        *(f"python {name}({', '.join(inspect.signature(f).parameters)})" for name, f in functions),
        *(f"setting {key}" for key in settings.KEYS),
        *(f"metric {name}" for name in METRICS),
        *(f"metric {name} {label}" for name, metric in METRICS.items() for label in metric.labels),
        *(
            f"{kind.__name__.lower()} {each}"
            for kind in (Verdict, Cause, Confidence)
            for each in kind
        ),
        *json_keys(capsys, folder),
    }


def test_surface_is_as_listed(capsys, tmp_path):
    listed, found = set(LISTED.read_text().splitlines()), surface(capsys, tmp_path)
    assert sorted(listed - found) == [], "these were promised"
    assert sorted(found - listed) == [], "these are new"
