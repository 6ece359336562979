"""Adds what imported files say of a job's schedule, NCCL's network and a link's measured rate."""

from collections.abc import Iterable
from dataclasses import replace

from telemetry.importers.nccl_tests import LINK_TEST_KEY
from telemetry.models.given import Given
from telemetry.models.run import Run
from telemetry.stores.imports.imported_files import ImportHeader
from telemetry.stores.serialization import given_in_settings


def with_settings(run: Run, of_job: Iterable[ImportHeader], of_all: Iterable[ImportHeader]) -> Run:
    """Adds the settings in this attempt's files, and the link rate of the last test in any file.

    A test's own size and network say nothing of the job's.
    """
    given = Given()
    for header in of_job:
        if header.has_steps or LINK_TEST_KEY not in header.settings:
            given = _merged(given, given_in_settings(header.settings))
    for header in of_all:
        if rate := header.settings.get(LINK_TEST_KEY, {}).get("rate"):
            given = given.overridden_by(Given(rate, is_link_measured=True))
    return replace(run, given=given.overridden_by(run.given))


def _merged(given: Given, more: Given) -> Given:
    """Joins two files' settings. A job's size is the largest, as a file may be of one subgroup."""
    nodes, gpus = (max(given.nodes or 0, more.nodes or 0), max(given.gpus or 0, more.gpus or 0))
    return replace(given.overridden_by(more), nodes=nodes or None, gpus=gpus or None)
