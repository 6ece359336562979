"""Reads a job's command, and what its probe noted of libraries, variables and the commit."""

from dataclasses import replace

from collectors.storage.recording import COMMAND_FILES
from collectors.storage.spool import read_facts
from telemetry.models.environment import Environment
from telemetry.models.run import Run
from telemetry.stores.attempts import Attempt
from telemetry.stores.recordings.folders import NodeFolder
from telemetry.stores.recordings.notes import ProbeNotes
from telemetry.text.secrets import without_secrets


def with_environment(run: Run, attempt: Attempt[NodeFolder]) -> Run:
    if not attempt.step_files:
        return replace(run, environment=Environment(_command(attempt.folders[0])))
    folder, file = min(attempt.step_files, key=lambda pair: pair[1].rank)
    note = next(iter(ProbeNotes.for_steps_file(file.path).of_kind("environment")), {})
    noted = (note.get("commit"), note.get("versions", {}), note.get("variables", {}))
    return replace(run, environment=Environment(_command(folder), *noted))


def _command(folder: NodeFolder) -> tuple[str, ...]:
    """Returns the command of the node's first wrapper. Older recordings have it in a job file."""
    paths = sorted(folder.path.glob(COMMAND_FILES), key=lambda path: (len(path.name), path.name))
    commands = (facts.get("command") for facts in (*map(read_facts, paths), *folder.jobs))
    words = next((each for each in commands if isinstance(each, list)), [])
    return tuple(without_secrets(list(map(str, words))))
