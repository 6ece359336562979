"""The product works where it is installed, away from the checkout.

The fresh environments borrow this one's dependencies, so only the build backend is fetched.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests import old_pythons

CHECKOUT = Path(__file__).parents[2]
NOT_SOURCE = shutil.ignore_patterns(".*", "__pycache__", "build", "dist", "tests", "venv")
JOB = """
import importlib.util, marks, sys, time
assert sys.version_info[:2] == (3, 9)
assert not any(map(importlib.util.find_spec, ("telemetry", "dash", "psutil")))
for _ in range(30):
    with marks.phase("data"):
        time.sleep(0.01)
    marks.step()
"""


def output(*command, **options):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    answer = subprocess.run(command, capture_output=True, text=True, env=environment, **options)
    assert answer.returncode == 0, answer.stdout + answer.stderr
    return answer.stdout


def pip(*arguments):
    output(sys.executable, "-m", "pip", *arguments)


def site_packages(environment):
    [folder] = environment.glob("lib/*/site-packages")
    return folder


def install(requirement, environment):
    venv.create(environment, symlinks=True)
    pip("--python", environment / "bin/python", "install", "--no-deps", requirement)
    # Python does not read the .pth files of a folder that a .pth file names, so the checkout's own
    # editable install stays out of reach.
    (site_packages(environment) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return environment


def installed_files(environment):
    site = site_packages(environment)
    paths = (path for path in site.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {
        str(path.relative_to(site)): path.read_bytes()
        for path in paths
        if not path.relative_to(site).parts[0].endswith(".dist-info")
    }


@pytest.fixture(scope="module")
def installs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installs")
    source = shutil.copytree(CHECKOUT, folder / "source", ignore=NOT_SOURCE)
    shutil.copy(CHECKOUT / ".gitignore", source)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.org")
    for action in ("init", "add .", "commit --no-gpg-sign --no-verify --message=source"):
        output(*git, *action.split(), cwd=source)
    pip("wheel", "--no-deps", "--wheel-dir", folder, source)
    [wheel] = folder.glob("*.whl")
    environments = {
        "wheel": install(wheel, folder / "wheel"),
        "git": install(f"git+{source.as_uri()}", folder / "git"),
    }
    shutil.rmtree(source)
    return environments


@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_install_runs_its_own_modules_and_its_probe_loads(kind, installs, tmp_path):
    names = "telemetry", "collectors", "_cluster_telemetry_launch"
    where = f"for name in {names}: print(__import__(name).__file__)"
    paths = output(installs[kind] / "bin/python", "-c", where, cwd=tmp_path).splitlines()
    assert [Path(path).is_relative_to(installs[kind]) for path in paths] == [True] * len(names)
    said = output(installs[kind] / "bin/telemetry", "doctor", cwd=tmp_path)
    assert re.search(r"^ok +probe", said, re.MULTILINE)


def test_git_url_installs_the_same_files_as_the_wheel(installs):
    assert installed_files(installs["git"]) == installed_files(installs["wheel"])


def test_installed_demo_gives_its_three_verdicts(installs, tmp_path):
    said = output(installs["wheel"] / "bin/telemetry", "demo", cwd=tmp_path)
    assert re.findall(r"^  (demo-\w+) +(\S+?)-BOUND", said, re.MULTILINE) == [
        ("demo-compute", "COMPUTE"),
        ("demo-network", "NETWORK"),
        ("demo-io", "I/O"),
    ], said
    assert "relay" in said
    assert said.splitlines()[-1].strip() == f"{installs['wheel'] / 'bin/telemetry'} dashboard"
    page = tmp_path / "page.html"  # It needs the style sheet and the scripts from the wheel.
    output(installs["wheel"] / "bin/telemetry", "diagnose", "demo-io", "--html", page, cwd=tmp_path)
    assert "<h2>I/O-bound</h2>" in page.read_text()


def assert_probes_a_job_on_python_39(telemetry, folder):
    output(old_pythons.find("3.9"), "-m", "venv", "--without-pip", folder / "training")
    shutil.copy(CHECKOUT / "telemetry/marks.py", folder)
    (folder / "train.py").write_text(JOB)

    output(telemetry, "run", "--", folder / "training/bin/python", "train.py", cwd=folder)

    assert "1 rank, 30 steps" in output(telemetry, "diagnose", "latest", cwd=folder)


def test_a_job_in_another_environment_on_python_39_is_probed(installs, tmp_path):
    assert_probes_a_job_on_python_39(installs["wheel"] / "bin/telemetry", tmp_path)


@pytest.mark.extended  # It downloads every dependency.
@pytest.mark.parametrize("installer", ["uv", "pipx"])
def test_the_readmes_install_works_where_python3_is_39(installer, tmp_path, monkeypatch):
    readme = (CHECKOUT / "README.md").read_text()
    first_line = re.search(r"```sh\n(.*)", readme)[1]
    command = shlex.split(re.search(rf"{installer} (tool )?install [^#]*", first_line)[0])
    clone = shutil.copytree(CHECKOUT, tmp_path / "clone", ignore=NOT_SOURCE)
    (path := tmp_path / "path").mkdir()
    (path / "python3").symlink_to(old_pythons.find("3.9"))
    (path / "python3.11").symlink_to(Path(sys.executable).resolve())
    (path / installer).symlink_to(Path(sys.executable).with_name(installer))
    for name in [name for name in os.environ if name.startswith(("XDG_", "VIRTUAL_ENV"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", str(path))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")

    output(*command, cwd=clone)

    shutil.rmtree(clone)
    assert_probes_a_job_on_python_39(tmp_path / ".local/bin/telemetry", tmp_path)
