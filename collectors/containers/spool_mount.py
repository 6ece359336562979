"""The part of a run's spool that its containers are given.

A container may run as any user, so the folder for its steps is open to all, inside one that only we
can enter. The job's command and the spool's other files stay out of its reach.
"""

import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from collectors import probe
from collectors.probe.faults import suppress
from collectors.probe.records import LOST_INFIX
from collectors.storage.recording import STEP_FILES
from collectors.storage.spool import CONTAINER_STEPS, MAX_UNCOPIED_BYTES, open_plain_file

PROBE_INSIDE, SPOOL_INSIDE = "/.telemetry/probe", "/.telemetry/spool"
BOOT_INSIDE = f"{PROBE_INSIDE}/boot"
DETACHED = "detached"  # The command returns as soon as the container has started.
REMOTE_ENGINE = "elsewhere"  # The container is on another machine.


def copy_probe(target: Path) -> None:
    """Copies the probe's source to `target`, readable by any user whatever our umask."""
    source = Path(probe.__file__).parent
    for path in source.rglob("*.py"):
        copy = target / path.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(path.read_bytes())
    for path in target.rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o644)


@dataclass(frozen=True)
class SpoolMount:
    """The folders of a run's spool that are mounted into its containers."""

    spool: Path

    @property
    def folder(self) -> Path:
        return self.spool / "containers"

    @property
    def probe(self) -> Path:
        return self.folder / "probe"

    @property
    def steps(self) -> Path:
        return self.spool / CONTAINER_STEPS

    def open(self) -> None:
        """Creates the folder, which tells the recorder to look for the job in containers."""
        self.folder.mkdir(mode=0o700, exist_ok=True)

    def populate(self) -> None:
        """Creates the steps folder and a copy of the probe. Several wrappers may do so at once."""
        self.open()
        self.steps.mkdir(exist_ok=True)
        self.steps.chmod(0o777)  # Not sticky, or we could not remove what others wrote.
        if not self.probe.exists():
            with tempfile.TemporaryDirectory(dir=self.folder) as draft:
                copy_probe(Path(draft, "probe"))
                Path(draft, "probe").chmod(0o755)
                with suppress(OSError):  # Another wrapper was quicker.
                    Path(draft, "probe").rename(self.probe)

    def mark(self, fact: str) -> None:
        """Records a fact for the recorder, DETACHED or REMOTE_ENGINE, as an empty file."""
        self.open()
        (self.folder / fact).touch()

    def is_marked(self, fact: str) -> bool:
        return (self.folder / fact).exists()

    def original(self, name: str) -> Path:
        """Returns the file that the probe itself writes, of which the spool may hold a copy."""
        return self.steps / name if (self.steps / name).exists() else self.spool / name

    def copy_to_spool(self) -> None:
        """Appends what the ranks wrote to spool files that we own, which the collector accepts."""
        for path in self.steps.glob("rank*"):
            if path.suffix == ".pause" or LOST_INFIX in path.name:
                continue  # It is rewritten or renamed, and is read where it lies.
            with (
                suppress(OSError),
                open_plain_file(path) as source,
                (self.spool / path.name).open("ab") as copy,
            ):
                os.fchmod(copy.fileno(), 0o644 if path.match(STEP_FILES) else 0o600)
                if source.seek(0, os.SEEK_END) - source.seek(copy.tell()) <= MAX_UNCOPIED_BYTES:
                    shutil.copyfileobj(source, copy)
