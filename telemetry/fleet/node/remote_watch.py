"""Runs `telemetry watch` on a node from code held in memory, so that it leaves no file behind."""

import base64
import io
import math
import signal
import sys
import time
import zipfile
from collections.abc import Iterator
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from typing import Any

from collectors.process import open_unnamed_file
from telemetry.errors import TelemetryError

GRACE_SECONDS = 60  # A connection that drops may say nothing, so this process ends itself.
MIN_CLOCK_OFFSET_SECONDS = 1.0  # One message cannot measure a smaller offset.


def _anonymous_file(data: bytes) -> str:
    """Puts data in a file with no name, and returns a path that lasts as long as this process."""
    descriptor = open_unnamed_file("telemetry")
    with open(descriptor, "wb", closefd=False) as opened:
        opened.write(data)
    return f"/proc/self/fd/{descriptor}"


class _Extensions:
    """An import hook for extension modules in a zip, which Python alone cannot import."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        names = (name for name in archive.namelist() if name.endswith(".so"))
        self._names = {name.partition(".")[0].replace("/", "."): name for name in names}

    def find_spec(self, module: str, *_: object) -> ModuleSpec | None:
        if module not in self._names:
            return None
        path = _anonymous_file(self._archive.read(self._names[module]))
        return ModuleSpec(module, ExtensionFileLoader(module, path), origin=path)


def load(data: str) -> None:
    """Adds a bundle to what this process can import."""
    signal.alarm(GRACE_SECONDS)
    bundle = base64.b64decode(data)
    path = _anonymous_file(bundle)
    for name in [name for name in sys.modules if name.partition(".")[0] == "psutil"]:
        del sys.modules[name]  # The node's own, which may be too old.
    sys.path.insert(0, path)
    sys.meta_path.insert(0, _Extensions(zipfile.ZipFile(io.BytesIO(bundle))))
    # Packages that came with the node program hold only some of their modules.
    for name, module in sys.modules.items():
        if name.partition(".")[0] in ("collectors", "telemetry") and hasattr(module, "__path__"):
            module.__path__.append(f"{path}/{name.replace('.', '/')}")


def watch(pids: list[int], seconds: float, flag: str, now: float) -> Iterator[Any]:
    """Watches a job and yields its reports.

    `now` is the time on the user's machine. If this node's clock differs, samples are recorded by
    the user's.
    """
    offset = now - time.time()
    signal.alarm(math.ceil(seconds) + GRACE_SECONDS)

    from collectors.watch import watcher
    from collectors.watch.records import WatchError

    try:
        yield from watcher.watch(
            pids, seconds, flag, offset * (abs(offset) > MIN_CLOCK_OFFSET_SECONDS)
        )
    except WatchError as error:
        raise TelemetryError(str(error)) from None
