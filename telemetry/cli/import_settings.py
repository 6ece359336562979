"""Reports what `telemetry import` found in the output of NCCL and of nccl-tests."""

from typing import Any

from telemetry.importers.nccl_info import NcclInfo
from telemetry.importers.nccl_tests import LINK_TEST_KEY, NcclTests
from telemetry.models.given import Given
from telemetry.stores.imports.imported_files import ImportHeader
from telemetry.stores.serialization import given_in_settings


def describe_file(header: ImportHeader, outcome: str) -> dict[str, Any]:
    """Returns a file's entry in the report, with the keys that other files have."""
    test = header.settings.get(LINK_TEST_KEY)
    return {
        "file": header.file,
        "outcome": outcome,
        "format": NcclTests.name if test else NcclInfo.name,
        "node": header.node,
        **dict.fromkeys(("start", "end", "steps", "counters", "trace")),
        "damaged": test["damaged"] if test else 0,
        "notes": [*header.notes, *nccl_notes(header)],
        "nccl_tests": nccl_test_figures(header),
    }


def nccl_test_figures(header: ImportHeader) -> dict[str, Any] | None:
    test = header.settings.get(LINK_TEST_KEY)
    return {**test["figures"], "link_bytes_per_second": test["rate"]} if test else None


def nccl_notes(header: ImportHeader) -> list[str]:
    """Says what a file's test measured, and which network NCCL chose unless that is a warning."""
    given, test = given_in_settings(header.settings), header.settings.get(LINK_TEST_KEY)
    notes = [test["note"]] if test else []
    if not given.nccl_hosts:
        return notes
    from telemetry.analysis.causes import nccl  # The analysis is slow to load.

    if given.socket_hosts:
        return [*notes, f"In this test, {nccl.describe_sockets(given)}"] if test else notes
    return [*notes, nccl.describe_network(given)]


def socket_warnings(given: Given) -> list[str]:
    if not given.socket_hosts:
        return []
    from telemetry.analysis.causes import nccl

    return [f"{nccl.describe_sockets(given)} {nccl.advise_on_sockets(given)}"]
