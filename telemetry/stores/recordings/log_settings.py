"""Adds the schedule and NCCL's network from the output that was read while a job ran."""

from dataclasses import replace

from collectors.probe.faults import suppress
from collectors.storage.recording import LOG_FILES, json_lines
from collectors.storage.spool import open_plain_file
from telemetry.models.given import Given
from telemetry.models.run import Run
from telemetry.stores.attempts import Attempt
from telemetry.stores.recordings.folders import NodeFolder
from telemetry.stores.serialization import given_in_settings
from telemetry.stores.stored_files import BAD_CONTENT, DamagedFileError


def with_log_settings(run: Run, attempt: Attempt[NodeFolder]) -> Run:
    """Joins what every node's log says, as each may have only its own node's lines."""
    given = Given()
    for path in (path for folder in attempt.folders for path in folder.path.glob(LOG_FILES)):
        with suppress(OSError, DamagedFileError, *BAD_CONTENT), open_plain_file(path) as file:
            lines = json_lines(b"".join(line for line in file if b'"facts"' in line))
            if facts := [line["facts"] for line in lines if "facts" in line]:
                given = given.overridden_by(given_in_settings(facts[-1]))
    return replace(run, given=given.overridden_by(run.given))
