"""Sums each rank's steps as they come, so that a reader of a large run need not."""

import math
from pathlib import Path

from collectors.probe.faults import log, suppress
from collectors.probe.records import FORMAT
from collectors.storage.recording import STEP_FILES, open_to_append
from collectors.storage.spool import open_plain_file, read_header
from collectors.storage.step_formats import fields_of
from collectors.storage.step_sums import BLOCK_BYTES, SUMS_SUFFIX, BlockSummer

MIN_BLOCKS = 32  # A shorter file is never read in windows as long as a block.
MAX_BLOCKS_PER_UPDATE = 4  # Of all ranks. It bounds the cost: faster ranks' sums fall behind.


class _SumsFile:
    """Writes the sums of one steps file."""

    def __init__(self, steps: Path) -> None:
        self._steps, self._summer = steps, BlockSummer()
        with open_plain_file(steps) as file:
            header, self._read_bytes = read_header(file), file.tell()
        self._written_bytes = 0
        self._can_go_on = header.get("format") == FORMAT and bool(fields_of(header))

    def due_blocks(self, steps_bytes: int) -> int:
        return (steps_bytes - self._read_bytes) // BLOCK_BYTES if self._can_go_on else 0

    def extend(self, recording: Path, blocks: int) -> None:
        """Sums more blocks, and appends what the file lacks: an earlier recorder may be ahead."""
        rows = b""
        with open_plain_file(self._steps) as file:
            file.seek(self._read_bytes)
            try:
                for _ in range(blocks):
                    rows += self._summer.add(file.read(BLOCK_BYTES))
            except Exception as error:  # Whatever a job wrote, its recording goes on.
                log(f"{self._steps} is summed no further: {error}")
                self._can_go_on = False
        self._read_bytes += blocks * BLOCK_BYTES
        if rows:
            with open_to_append(recording / (self._steps.stem + SUMS_SUFFIX)) as file:
                if file.tell() < self._written_bytes:
                    raise FileNotFoundError(f"the sums of {self._steps} were removed")
                file.write(rows[file.tell() - self._written_bytes :])
            self._written_bytes += len(rows)


class SumsWriter:
    """Keeps a sums file in the recording for each long steps file in a folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[Path, _SumsFile] = {}

    def update(self, recording: Path, most_blocks: float = MAX_BLOCKS_PER_UPDATE) -> None:
        """Sums new blocks, first those of the rank that is furthest behind. It raises nothing."""
        for due, path in sorted(self._find_due(), reverse=True):
            if blocks := int(min(due, most_blocks)):
                most_blocks -= blocks
                try:
                    self._files[path].extend(recording, blocks)
                except OSError:  # The next update starts again from the first step.
                    del self._files[path]

    def catch_up(self, recording: Path) -> None:
        """Sums every whole block, however long that takes."""
        self.update(recording, math.inf)

    def _find_due(self) -> list[tuple[int, Path]]:
        found = []
        for path in self._folder.glob(STEP_FILES):
            with suppress(OSError):
                if (size := path.lstat().st_size) >= MIN_BLOCKS * BLOCK_BYTES:
                    if path not in self._files:
                        self._files[path] = _SumsFile(path)
                    found.append((max(self._files[path].due_blocks(size), 0), path))
        return found
