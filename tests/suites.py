"""Divides the tests between `make test` and `make test-all`, and reports what the first left out.

`make test` must pass without root or system packages, in under 5 minutes on two cores. It runs
every test file that is not listed here. A test in such a file may still skip, with its reason.
"""

from collections import Counter
from pathlib import Path

TESTS = Path(__file__).parent

# The files and folders under tests/ that `make test-all` runs, by what they need.
LEFT_TO_TEST_ALL = {
    "root": (
        "collectors/exporter/test_owners.py",
        "collectors/sources/test_namespaces.py",
        "collectors/watch/test_command.py",
        "faults",
    ),
    "root, sshd, Open MPI, Slurm and Podman": (
        "telemetry/fleet/test_connection.py",
        "telemetry/fleet/test_deploy.py",
        "telemetry/fleet/test_host_keys.py",
        "telemetry/fleet/test_old_nodes.py",
        "telemetry/fleet/test_pull.py",
        "telemetry/fleet/test_shared_home.py",
        "telemetry/fleet/test_system_client.py",
        "telemetry/fleet/test_watch.py",
        "testbed",
    ),
    "Prometheus, VictoriaMetrics and validators": (
        "collectors/exporter/test_jobs.py",
        "dashboards/test_scraped.py",
        "dashboards/test_stores.py",
        "deploy",
        "telemetry/prometheus",
    ),
    "Python 3.9": ("telemetry/fleet/test_old_pythons.py",),
    "JAX, Flax and Optax": ("collectors/probe/test_jax.py",),
    "Chromium": (
        "dashboards/test_browser_stopping.py",
        "dashboards/test_browser_view.py",
        "dashboards/test_browser_widths.py",
        "dashboards/test_pages.py",
        "dashboards/test_report.py",
    ),
    "git and a package index": ("telemetry/test_install.py",),
    "more time": (
        "collectors/test_stall_hook.py",
        "telemetry/comparing/test_real_runs.py",
        "telemetry/exports/test_trackers.py",
    ),
    "g++ and the CUDA build of PyTorch": ("simgpu",),
    "a real NVIDIA GPU": ("gpu",),
}
# These lie in a folder above, but only replay recordings, so `make test` runs them.
REPLAYS = ("testbed/test_replay.py", "testbed/test_rhythm.py", "testbed/test_node_exporter.py")


def suite_of(test_file):
    """Returns "quick" if `make test` runs the file, and "rest" if `make test-all` does."""
    path = test_file.relative_to(TESTS)
    is_listed = any(path.is_relative_to(p) for paths in LEFT_TO_TEST_ALL.values() for p in paths)
    return "rest" if is_listed and str(path) not in REPLAYS else "quick"


def describe_what_was_left_out(skip_reasons):
    """Yields the lines that end `make test`."""
    if skip_reasons:
        yield "Skipped on this machine:"
        for reason, count in Counter(skip_reasons).most_common():
            yield f"  {count:3}  {reason}"
    yield "Left to `make test-all` (see CONTRIBUTING.md), because they need:"
    for needs, paths in LEFT_TO_TEST_ALL.items():
        folders = dict.fromkeys(str(Path(p).parent) if p.endswith(".py") else p for p in paths)
        whole = [name if name in paths else f"part of {name}" for name in folders]
        yield f"  {needs}: {', '.join(whole)}"
