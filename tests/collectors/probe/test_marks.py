import shutil

import pytest

from collectors.probe.records import PHASES
from telemetry import marks

from .jobs import MOST_OF_A_PAUSE, PAUSE
from .launch import run_source, step_files

LOOP = f"""
    import time

    for _ in range(3):
        for name in {PHASES[:-1]}:
            with telemetry.phase(name):
                time.sleep({PAUSE})
        time.sleep({PAUSE})
        telemetry.step()
"""


def only_steps(spool):
    (file,) = step_files(spool)
    return file.windows()


@pytest.mark.parametrize("statement", ["import telemetry", "import copied as telemetry"])
def test_marks_time_a_loop_in_any_framework(spool, statement):
    shutil.copy(marks.__file__, spool.with_name("copied.py"))
    assert run_source(spool, f"\n    {statement}{LOOP}").stderr == ""
    steps = only_steps(spool)
    assert list(steps["step"]) == [1, 2, 3]
    assert (steps[list(PHASES)] >= MOST_OF_A_PAUSE).all(axis=None)


def test_marks_do_nothing_without_the_probe(spool):
    source = """
        import telemetry
        with telemetry.phase("data"):
            print("ran")
        telemetry.step()
    """
    job = run_source(spool, source, probed=False)
    assert (job.stdout, job.stderr, step_files(spool)) == ("ran\n", "", [])


def test_unknown_phase_warns_once_and_lists_the_known(spool):
    source = f"""
        import time, telemetry
        for _ in range(2):
            with telemetry.phase("loading"):
                time.sleep({PAUSE})
            telemetry.step()
    """
    (warning,) = run_source(spool, source).stderr.splitlines()
    assert "'loading' is booked as other. The phases are data, compute" in warning
    assert (only_steps(spool)["other"] >= MOST_OF_A_PAUSE).all()


def test_exception_passes_through_a_phase_and_ends_it(spool):
    source = """
        import telemetry
        try:
            with telemetry.phase("data"):
                raise KeyError
        except KeyError:
            telemetry.step()
        telemetry.step()
    """
    run_source(spool, source)
    assert list(only_steps(spool)["data"] > 0) == [True, False]


def test_phase_in_a_background_thread_costs_the_step_nothing(spool):
    source = """
        import threading, telemetry

        def prefetch():
            with telemetry.phase("data"):
                pass

        telemetry.step()
        thread = threading.Thread(target=prefetch)
        thread.start()
        thread.join()
        telemetry.step()
    """
    run_source(spool, source)
    assert list(only_steps(spool)["data"]) == [0, 0]


def test_what_a_loader_does_inside_is_part_of_its_cost(spool):
    source = f"""
        import time, telemetry
        with telemetry.phase("data"), telemetry.phase("communication"):
            time.sleep({PAUSE})
        telemetry.step()
    """
    run_source(spool, source)
    assert only_steps(spool)["data"].item() >= MOST_OF_A_PAUSE
    assert only_steps(spool)["communication"].item() == 0
