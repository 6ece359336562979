"""Small recordings of real testbed runs, which tests replay where a live run is slow or varies."""

import io
import json
import tarfile
from pathlib import Path

from collectors.storage.recording import COMMAND_FILES, JOB_FILES, json_line
from telemetry.stores.cache.fingerprint import CACHE

FOLDER = Path(__file__).with_name("recordings")  # Made by `telemetry run`.
WATCHES = Path(__file__).with_name("watches")  # Made by `telemetry watch`.
NODE_EXPORTER_ARCHIVES = Path(__file__).with_name("node_exporter")  # Made by `telemetry archive`.


def names():
    return sorted(path.name.removesuffix(".tar.xz") for path in FOLDER.glob("*.tar.xz"))


def keep(name, home, folder=FOLDER):
    """Packs a home's files, without the command line, paths and owner of whoever ran the job."""
    folder.mkdir(exist_ok=True)
    with tarfile.open(folder / f"{name}.tar.xz", "w:xz") as archive:
        for path in sorted(path for path in home.rglob("*") if path.is_file()):
            if path.match(COMMAND_FILES) or path.parent.name == CACHE:
                continue
            data = path.read_bytes()
            if path.match(JOB_FILES):
                lines = map(json.loads, data.splitlines())
                private = ("command", "home")
                data = b"".join(
                    json_line({k: v for k, v in line.items() if k not in private}) for line in lines
                )
            member = tarfile.TarInfo(str(path.relative_to(home)))
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))


def unpack(name, home, folder=FOLDER):
    with tarfile.open(folder / f"{name}.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # New in Python 3.11.4.
        archive.extractall(home)
    return home
