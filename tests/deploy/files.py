"""The files under deploy/, and the programs that check them."""

import subprocess
import sys
from pathlib import Path

import yaml

from tests.servers import program

REPOSITORY = Path(__file__).parents[2]
DEPLOY = REPOSITORY / "deploy"
RULE_FILES = [DEPLOY / "prometheus" / f"{kind}-rules.yml" for kind in ("recording", "alert")]


def documents(name):
    return list(yaml.safe_load_all((DEPLOY / name).read_text()))


def daemon_sets():
    return documents("kubernetes/daemonset.yml")[1]["items"]


def rules():
    groups = (group for path in RULE_FILES for group in documents(path)[0]["groups"])
    return [rule for group in groups for rule in group["rules"]]


def checked(name, *arguments):
    """All that a validator printed. It may be on the path, or installed beside this Python."""
    command = [program(name, Path(sys.executable).with_name(name)), *arguments]
    answer = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert answer.returncode == 0, answer.stdout
    return answer.stdout
