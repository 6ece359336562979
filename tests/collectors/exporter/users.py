"""Runs the product as users other than root, who may be unable to read the checkout."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import prometheus_client
import psutil
import pynvml
import pytest

import collectors
import telemetry

SYSTEM_PYTHON = "/usr/bin/python3"


@contextmanager
def public_copy():
    """A folder open to all, with the product and its node-side imports in `library`."""
    check = [SYSTEM_PYTHON, "-c", "import sys; sys.exit(sys.version_info < (3, 11))"]
    if not os.path.exists(SYSTEM_PYTHON) or subprocess.run(check).returncode:
        pytest.skip(f"needs Python 3.11 or later at {SYSTEM_PYTHON}")
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        for package in (collectors, telemetry, psutil, prometheus_client):
            shutil.copytree(package.__path__[0], Path(name, "library", package.__name__))
        shutil.copy(pynvml.__file__, Path(name, "library"))
        subprocess.run(["chmod", "-R", "a+rX", name], check=True)
        os.chmod(name, 0o1777)
        yield Path(name)


def as_user(uid, public):
    """Options for `subprocess`."""
    folders = {"PYTHONPATH": public / "library", "TELEMETRY_SPOOL": public}
    environment = {**folders, "HOME": public / str(uid)}
    identity = {"user": uid, "group": uid, "extra_groups": [], "umask": 0o077}
    return {**identity, "env": environment, "cwd": public}
