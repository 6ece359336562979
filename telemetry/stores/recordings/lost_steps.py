"""Names the ranks that took steps which they could not write."""

from collections.abc import Iterator
from pathlib import Path

from collectors.probe.faults import suppress
from collectors.storage.lost_steps import read_lost_steps
from collectors.storage.recording import LOST_SUFFIX
from telemetry.stores.attempts import Attempt
from telemetry.stores.recordings.folders import NodeFolder
from telemetry.text.units import counted, listed


def describe_losses(attempt: Attempt[NodeFolder]) -> Iterator[str]:
    """Yields one sentence for "Missing", if any steps were lost."""
    own = {file.path for _, file in attempt.step_files}
    counts: dict[Path, int] = {}
    nodes = set()
    for folder in attempt.folders:
        others = {file.path for file in folder.step_files} - own
        for path in sorted(folder.path.glob(f"*{LOST_SUFFIX}")):
            with suppress(OSError):
                if path.with_suffix(".steps") not in others and (lost := read_lost_steps(path)) > 0:
                    counts[path] = lost
                    nodes.add(folder.node)
    if counts:
        ranks = list(dict.fromkeys(path.name[4:].partition("-")[0] for path in counts))
        yield (
            f"{'Up to ' * (len(counts) > 1)}{counted(max(counts.values()), 'step')} of "
            f"rank{'s' * (len(ranks) > 1)} {listed(ranks)}, which the spool on "
            f"{listed(sorted(nodes))} could not take. Free space there, or set TELEMETRY_SPOOL to "
            "another local folder."
        )
