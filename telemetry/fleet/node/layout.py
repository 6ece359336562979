"""The paths that deploy uses. Nodes may share a home, so each changes only its own folder."""

import os
import socket
import tempfile
from pathlib import Path

ROOT = ".local/lib/telemetry-fleet"  # Apart from the recordings, which `remove` must never reach.
PYTHON_FILE = "python"
RELEASE_FILE = "release"
SETUP_FILE = "setup.json"
START_FILE = "collector.sh"
PROCESS_FILE = "collector.pid"
LOG_FILE = "collector.log"


def root() -> Path:
    return Path.home() / ROOT


def node_folder() -> Path:
    return root() / "nodes" / socket.gethostname()


def release_folder(name: str) -> Path:
    return root() / "releases" / name


def write_atomically(path: Path, text: str, mode: int = 0o600) -> None:
    """Writes a file so that no reader sees it half-written, or before it has its mode."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".", suffix=".draft")
    try:
        with open(descriptor, "wb") as file:
            file.write(os.fsencode(text))
            os.fchmod(descriptor, mode)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
