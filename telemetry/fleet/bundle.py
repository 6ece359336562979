"""Builds zips of the code that a node needs, from what is installed here."""

import functools
import hashlib
import importlib.metadata
import importlib.util
import io
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from collectors import VERSION
from telemetry.errors import TelemetryError
from telemetry.fleet.node.records import Platform

OLDEST_PYTHON = (3, 9)  # RHEL 9's and Amazon Linux 2023's.
OWN_PACKAGES = ("telemetry", "collectors")
LIBRARIES = ("prometheus_client", "pynvml", "tomli")  # Only their Python files are sent.
BACKPORTS = "_telemetry_backports"
# These two go at the start of a file's first line, so that line numbers stay as they are.
POSTPONE_ANNOTATIONS = b"from __future__ import annotations; "
INSTALL_BACKPORTS = f"import {BACKPORTS}; {BACKPORTS}.install(); ".encode()
MAIN = b"""import sys

from telemetry.cli import main

try:
    sys.exit(main())
except (ModuleNotFoundError, SyntaxError) as error:  # The rest of the code is for newer Pythons.
    lacks = getattr(error, "name", "newer Python")
    sys.exit(
        f"telemetry: this node's copy only records (it has no {lacks}). "
        "Run that command where telemetry is installed in full."
    )
"""
OLDEST_PSUTIL = 6
# All that `telemetry.fleet.node` imports. It is sent with every command, so it is kept small.
NODE_PROGRAM = (
    *(f"telemetry/{name}.py" for name in ("__init__", "errors", "marks", "settings")),
    *(f"collectors/{name}.py" for name in ("__init__", "metrics", "process")),
    *(f"collectors/storage/{name}.py" for name in ("__init__", "recording")),
    "collectors/probe/",
    "telemetry/fleet/__init__.py",
    "telemetry/fleet/node/",
    f"{BACKPORTS}.py",
    "tomli/",
)


@dataclass(frozen=True)
class Bundle:
    name: str  # The same for the same files, wherever it is made.
    data: bytes


@dataclass(frozen=True, eq=False)
class Psutil:
    """A build of psutil, the only compiled dependency that a node needs."""

    tags: tuple[str, ...]
    files: Mapping[str, bytes]

    @classmethod
    def installed(cls) -> "Psutil":
        wheel = importlib.metadata.distribution("psutil").read_text("WHEEL")
        return cls(_tags(wheel or ""), _files("psutil"))

    @classmethod
    def from_wheel(cls, path: Path) -> "Psutil":
        try:
            with zipfile.ZipFile(path) as wheel:
                files = {name: wheel.read(name) for name in wheel.namelist()}
        except (OSError, zipfile.BadZipFile) as error:
            reason = error.strerror if isinstance(error, OSError) else "it is not a wheel"
            raise TelemetryError(f"cannot read {path}: {reason}.") from None
        facts = [data for name, data in files.items() if name.endswith(".dist-info/WHEEL")]
        if not facts or "psutil/__init__.py" not in files:
            raise TelemetryError(f"{path} is not a wheel of psutil.")
        return cls(_tags(facts[0].decode(errors="replace")), files)

    def fits(self, node: Platform) -> bool:
        return any(
            ("-abi3-" in tag or f"-{node.abi}-" in tag)
            and "linux" in tag
            and ("musllinux" in tag) == node.musl
            and tag.endswith(f"_{node.machine}")
            for tag in self.tags
        )


def bundle_for(node: Platform, builds: Sequence[Psutil]) -> Bundle:
    """Builds a node's bundle with the first psutil that fits, or none if it has its own."""
    psutil = next((build for build in builds if build.fits(node)), None)
    if psutil is None and node.psutil_major < OLDEST_PSUTIL:
        tag = "musllinux_1_2" if node.musl else "manylinux2014"
        raise TelemetryError(
            f"this machine's psutil does not run on the node's {node.machine} Linux. Run `pip "
            f"download psutil --only-binary :all: --platform {tag}_{node.machine} --python-version "
            f"{node.python_version}`, and try again with --psutil-wheel FILE."
        )
    return _bundle(psutil)


@functools.cache
def node_program() -> bytes:
    """Returns the zip of `telemetry.fleet.node`, which is sent with every command."""
    files = _python_files()
    return _zipped({name: data for name, data in files.items() if name.startswith(NODE_PROGRAM)})


@functools.cache
def _bundle(psutil: Psutil | None) -> Bundle:
    files = {**(psutil.files if psutil else {}), **_python_files()}
    files["__main__.py"] = files["telemetry/__main__.py"] = MAIN
    digest = hashlib.sha256()
    for name, data in sorted(files.items()):
        digest.update(f"{name} {len(data)}\n".encode() + data)
    return Bundle(f"{VERSION}-{digest.hexdigest()[:12]}", _zipped(files))


def _python_files() -> dict[str, bytes]:
    """Returns our code and its pure-Python libraries, in the form that runs on OLDEST_PYTHON."""
    files = {
        name: _backported(name, source) if package in OWN_PACKAGES else source
        for package in OWN_PACKAGES + LIBRARIES
        for name, source in _files(package).items()
        if name.endswith(".py")
    }
    files[f"{BACKPORTS}.py"] = files.pop("telemetry/fleet/node/backports.py")
    return files


def _backported(name: str, source: bytes) -> bytes:
    """Makes one of our files run on older Pythons, which cannot evaluate `int | None`."""
    if name.startswith("collectors/probe/") or b"\nfrom __future__ import " in source:
        return source  # It is written for them. The probe also runs inside jobs.
    is_first_import = name in (f"{package}/__init__.py" for package in OWN_PACKAGES)
    return POSTPONE_ANNOTATIONS + (INSTALL_BACKPORTS if is_first_import else b"") + source


@functools.cache
def _files(package: str) -> Mapping[str, bytes]:
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        raise TelemetryError(f"{package} is missing here. Install telemetry again.")
    origin = Path(spec.origin)
    if not spec.submodule_search_locations:
        return {origin.name: origin.read_bytes()}
    return {
        path.relative_to(origin.parent.parent).as_posix(): path.read_bytes()
        for path in origin.parent.rglob("*")
        if path.suffix in (".py", ".so")
    }


def _tags(wheel_facts: str) -> tuple[str, ...]:
    return tuple(line[4:].strip() for line in wheel_facts.splitlines() if line.startswith("Tag:"))


def _zipped(files: Mapping[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in sorted(files.items()):
            archive.writestr(name, data)
    return buffer.getvalue()
