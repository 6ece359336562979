"""The copy that is sent to nodes does on real Pythons 3.9 and 3.10 what it does on this one.

Where a test here fails, write the line as 3.9 would have it, or add to `node/backports.py`.
"""

import ast
import functools
import importlib.metadata
import io
import json
import os
import pty
import re
import shutil
import subprocess
import sys
import termios
import zipfile
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

from collectors.storage.recording import LOG_FILES
from telemetry.fleet.bundle import OLDEST_PYTHON, Psutil, bundle_for
from telemetry.fleet.node.backports import NOT_BACKPORTED
from telemetry.fleet.node.records import Platform
from tests import old_pythons
from tests.commands import diagnosed

REPOSITORY = Path(__file__).parents[3]
OLDEST = ".".join(map(str, OLDEST_PYTHON))
# As vermin names them. It takes every `is_integer` for int's, where ours are float's.
BACKPORTED = (
    *("dataclasses.dataclass(kw_only)", "dataclasses.dataclass(slots)", "datetime.UTC"),
    *("enum.StrEnum", "itertools.pairwise", "termios.tcgetwinsize", "termios.tcsetwinsize"),
    *("tomllib", "zip(strict)", "collections.Counter.total", "int.is_integer"),
)
IMPORT_EACH = """
import importlib, sys
for name in sys.argv[1:]:
    try:
        # A package that fails leaves behind the modules that it had imported.
        importlib.import_module(name.rpartition(".")[0] or name)
        importlib.import_module(name)
        print(name)
    except ModuleNotFoundError:
        pass
"""
READ_LOGS = """
import sys, time
from telemetry.importers.follower import LogRecorder
time.time = lambda: 1.8e9
for path in sys.argv[1:]:
    recorder = LogRecorder(sys.stdout.buffer.write)
    recorder.feed(0, open(path, "rb").read(), 1.8e9)
    recorder.close()
"""
USE_BACKPORTS = """
import collectors, collections, dataclasses, datetime, enum, itertools, tomllib
def show(function):
    try:
        print(function())
    except (TypeError, ValueError, dataclasses.FrozenInstanceError) as error:
        print(type(error).__name__)
class Kind(enum.StrEnum):
    FIRST = enum.auto()
    SECOND = "2nd"
@dataclasses.dataclass(frozen=True, kw_only=True, slots=True)
class Record:
    a: int = 1
    b: int
    c: list = dataclasses.field(default_factory=list)
show(lambda: (str(Kind.FIRST), f"{Kind.SECOND:>5}", Kind("2nd"), Kind.FIRST == "first"))
show(lambda: (Record(b=2), dataclasses.replace(Record(b=2, c=[3]), a=0)))
for wrong in (lambda: Record(), lambda: Record(1, 2), lambda: Record(b=1, d=1)):
    show(wrong)
for columns in ([], ["ab", "cd"], ["ab", "c"], ["a", "cd"], [[None], [None]]):
    show(lambda: list(zip(*columns, strict=True)))
    show(lambda: list(zip(*columns, strict=False)))
show(lambda: [list(itertools.pairwise(iter(text))) for text in ("", "a", "abc")])
show(lambda: (collections.Counter("aab").total(), datetime.UTC, tomllib.loads("a.b = 1")))
"""
# It prints its terminal's size, and a line for each step.
JOB = """
import os, time, marks
print("size", *os.get_terminal_size())
for step in range(1, 31):
    with marks.phase("data"):
        time.sleep(0.01)
    marks.step()
    print(f"step {step}/30 loss {1 / step:.4f}", flush=True)
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    bundle = bundle_for(Platform(os.uname().machine, False, "cp39", "3.9", 0), [Psutil.installed()])
    zipfile.ZipFile(io.BytesIO(bundle.data)).extractall(folder)
    return folder


@pytest.fixture(scope="module", params=["3.9", pytest.param("3.10", marks=pytest.mark.extended)])
def old_python(request):
    return old_pythons.find(request.param)


@functools.cache
def printed(python, release, script, *arguments):
    """What a script prints with nothing but the standard library and the release."""
    command = [python, "-E", "-S", "-c", script, *arguments]
    answer = subprocess.run(command, cwd=release, capture_output=True, text=True)
    assert answer.returncode == 0, answer.stderr
    return answer.stdout.splitlines()


def node_modules(release):
    """The modules that import on a bare node."""
    paths = (path for top in ("collectors", "telemetry") for path in (release / top).rglob("*.py"))
    names = (".".join(path.relative_to(release).with_suffix("").parts) for path in paths)
    left_out = (*NOT_BACKPORTED, "telemetry.__main__", "collectors.probe.boot")
    wanted = sorted(n.removesuffix(".__init__") for n in names if not n.startswith(left_out))
    return printed(sys.executable, release, IMPORT_EACH, *wanted)


@pytest.fixture(scope="module")
def node_files(release):
    paths = [REPOSITORY / name.replace(".", "/") for name in node_modules(release)]
    return [path / "__init__.py" if path.is_dir() else path.with_suffix(".py") for path in paths]


def test_every_module_that_a_bare_node_can_import_imports(release, old_python):
    modules = node_modules(release)

    assert {"collectors.recorder.daemon", "telemetry.cli.collect"} < set(modules)
    assert printed(old_python, release, IMPORT_EACH, *modules) == modules


def test_node_side_code_calls_nothing_newer_than_the_backports(node_files):
    flags = [f"-t={OLDEST}-", "--violations", "--no-tips", "-p=2"]
    flags += [word for name in BACKPORTED for word in ("--exclude", name)]
    command = [sys.executable, "-c", "import vermin; vermin.main()", *flags, *node_files]

    answer = subprocess.run(command, capture_output=True, text=True)

    assert answer.returncode == 0, answer.stdout + answer.stderr


def is_too_new(node):
    """Finds what vermin does not: `isinstance(x, A | B)`, and starting Python with -P."""
    if isinstance(node, ast.Call) and ast.unparse(node.func) in ("isinstance", "issubclass"):
        return isinstance(node.args[1], ast.BinOp)
    return isinstance(node, ast.List) and "-P" in [getattr(e, "value", None) for e in node.elts]


def test_node_side_code_has_no_union_at_run_time_and_no_safe_path_flag(node_files):
    trees = {path: ast.parse(path.read_text()) for path in node_files}
    nodes = ((path, node) for path, tree in trees.items() for node in ast.walk(tree))

    assert [f"{path}:{node.lineno}" for path, node in nodes if is_too_new(node)] == []


@pytest.mark.parametrize("library", ["prometheus-client", "psutil", "tomli", "nvidia-ml-py"])
def test_each_library_that_is_sent_supports_the_oldest_python(library):
    needs = importlib.metadata.metadata(library).get("Requires-Python", "")
    assert OLDEST in SpecifierSet(needs), "give it an upper bound in pyproject.toml"


def test_the_backports_behave_as_the_standard_library_does(release, old_python):
    expected = printed(sys.executable, release, USE_BACKPORTS)
    assert printed(old_python, release, USE_BACKPORTS) == expected


def test_logs_are_read_to_the_same_figures(release, old_python):
    folders = (REPOSITORY / "tests/cases", REPOSITORY / "tests/telemetry/importers/captured")
    logs = sorted(path for each in folders for path in each.rglob("*") if path.is_file())

    def figures(python):
        return list(map(json.loads, printed(python, release, READ_LOGS, *logs)))

    assert sum("records" in line for line in figures(sys.executable)) >= 10
    assert figures(old_python) == figures(sys.executable)


def test_a_job_in_a_terminal_is_recorded_whatever_its_folder_holds(release, old_python, tmp_path):
    for name in ("collectors", "telemetry", "random", "runpy"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the job has its own')")
    (tmp_path / "marks.py").write_text((REPOSITORY / "telemetry/marks.py").read_text())
    (tmp_path / "train.py").write_text(JOB)
    (tmp_path / "settings.toml").write_text("prometheus.timeout = '5s'")
    venv_folder = tmp_path / "bare"
    subprocess.run([old_python, "-m", "venv", "--without-pip", venv_folder], check=True)
    python = venv_folder / "bin/python"
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (31, 97))

    answer = subprocess.run(
        [python, "-E", release, "run", "--run-id", "old", "--log", "-", "--", python, "train.py"],
        cwd=tmp_path,
        env={**os.environ, "TELEMETRY_CONFIG": "settings.toml"},
        stdout=terminal,
        stderr=subprocess.PIPE,
        text=True,
    )

    assert answer.returncode == 0, answer.stderr
    assert re.fullmatch(r"telemetry: .*telemetry diagnose old\n", answer.stderr)
    assert os.read(screen, 10) == b"size 97 31"
    assert diagnosed("old")["steps"]["count"] == 30
    (log,) = (tmp_path / "home/runs/old").glob(f"*/{LOG_FILES}")
    assert '"records":30' in log.read_text().replace(" ", "")


def test_stacks_are_sampled_by_a_python_with_no_memfd(release, old_python):
    script = f"""
import os, sys
vars(os).pop("memfd_create", None)  # As in conda-forge's.
os.environ["PATH"] = {str(Path(sys.executable).parent)!r}
from collectors.stacks.py_spy import PySpy
with PySpy.recording(int(sys.argv[1]), 100, 1) as spy:
    while not spy.has_ended:
        spy.wait_for_sample(1)
    print(spy.read_changes())
"""
    spin = "def spin():\n    print()\n    while True: pass\nspin()"
    with subprocess.Popen([old_python, "-uc", spin], stdout=subprocess.PIPE) as job:
        try:
            job.stdout.readline()
            (changes,) = printed(old_python, release, script, str(job.pid))
        finally:
            job.kill()

    assert "'spin'" in changes


def test_a_command_whose_syntax_is_too_new_gives_no_traceback(release, old_python, tmp_path):
    copy = shutil.copytree(release, tmp_path / "copy")
    (copy / "telemetry/cli/runs.py").write_text("{}[0, *()]")

    answer = subprocess.run([old_python, "-E", copy, "runs"], capture_output=True, text=True)

    assert answer.stderr.startswith("telemetry: this node's copy only records (it has no newer")


def test_other_commands_work_or_say_that_this_copy_only_records(release, old_python):
    def run(*words):
        command = [old_python, "-E", "-S", release, *words]
        return subprocess.run(command, capture_output=True, text=True)

    assert re.search(r"^ok +probe", run("doctor").stdout, re.MULTILINE)
    assert run("prune").returncode == 0
    for words in (["diagnose", "latest"], ["demo"]):
        assert run(*words).stderr.startswith("telemetry: this node's copy only records")
