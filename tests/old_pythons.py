"""Real Pythons 3.9 and 3.10, as RHEL 9, Amazon Linux 2023 and Ubuntu 22.04 have them."""

import functools
import shutil
import subprocess
from pathlib import Path

import pytest

VERSIONS = ("3.9", "3.10")


@functools.cache
def find(version):
    """Returns the interpreter from the PATH or from pyenv, and skips the test if there is none."""
    in_pyenv = Path.home().glob(f".pyenv/versions/{version}.*/bin/python")
    for python in filter(None, (shutil.which(f"python{version}"), *in_pyenv)):
        ask = [python, "-c", "import sys; print(sys.executable)"]
        answer = subprocess.run(ask, capture_output=True, text=True)
        if answer.returncode == 0:  # pyenv has a shim on the PATH for versions that are not chosen.
            return Path(answer.stdout.strip()).resolve()
    return pytest.skip(f"needs python{version}")


def for_hosts(hosts):
    return dict(zip(hosts, map(find, VERSIONS), strict=True))
