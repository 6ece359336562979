"""Small recordings of real testbed runs, which tests replay where running them would take long."""

import io
import json
import tarfile
from pathlib import Path

from collectors.storage.recording import JOB_FILES, json_line

FOLDER = Path(__file__).with_name("recordings")


def names():
    return sorted(path.name.removesuffix(".tar.xz") for path in FOLDER.glob("*.tar.xz"))


def keep(name, home):
    """Without the command line, paths and owner of whoever ran it."""
    FOLDER.mkdir(exist_ok=True)
    with tarfile.open(FOLDER / f"{name}.tar.xz", "w:xz") as archive:
        for path in sorted(path for path in home.rglob("*") if path.is_file()):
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


def unpack(name, home):
    with tarfile.open(FOLDER / f"{name}.tar.xz") as archive:
        archive.extractall(home, filter="data")
    return home
