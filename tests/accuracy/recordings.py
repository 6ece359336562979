"""The recordings behind docs/accuracy.md, so that a changed rule can be scored with no root."""

import shutil
import tempfile
from pathlib import Path

from tests.accuracy.truth import FILE
from tests.testbed import kept

FOLDER = Path(__file__).with_name("recorded")


def keep(job):
    """Packs what scoring reads of one job's folder. Checkpoints' paths lose that folder."""
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch)
        shutil.copy(job / FILE, copy)
        for home in filter(Path.exists, (job / "home", job / "exporter")):
            shutil.copytree(home, copy / home.name)
        for notes in copy.rglob("*.notes"):
            notes.write_bytes(notes.read_bytes().replace(bytes(job.resolve()), b"/job"))
        kept.keep(job.name, copy, FOLDER)


def unpack_all(root):
    """Returns a folder under `root` for each kept job."""
    names = sorted(path.name.removesuffix(".tar.xz") for path in FOLDER.glob("*.tar.xz"))
    return [kept.unpack(name, root / name, FOLDER) for name in names]
