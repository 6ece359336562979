"""Each job here would notice a careless probe. It must run just as it does alone."""

import signal
import subprocess
import sys

import pytest

from collectors.wrapper.command import probed_environment
from tests.faults.twins import run_both, same_both_ways, spooled_steps


def test_job_that_joins_all_its_threads_ends(tmp_path):
    source = """
        steps(3)
        threading.Thread(target=time.sleep, args=[0.1]).start()
        for thread in threading.enumerate():
            if thread is not threading.current_thread():
                thread.join()
        settle()
        print(threading.active_count())
    """
    assert same_both_ways(tmp_path, source).stdout == "1\n"
    assert spooled_steps() == [4]


@pytest.mark.parametrize("count", [4, 1015], ids=["four files", "every number"])
def test_job_that_closes_our_descriptors_keeps_its_files_and_its_steps(count, tmp_path):
    source = f"""
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048))
        steps(19)
        settle()
        os.closerange(3, 1024)
        files = [open(f"file{{n}}", "wb", buffering=0) for n in range({count})]
        for file in files:
            file.write(b"the job's own")
        steps(20)
        wait_for_probe(lambda: spooled("*.pause"))
        steps(20)
        wait_for_probe(lambda: not spooled("*.pause"))
        for file in files:
            file.write(b" data")
    """
    assert set(same_both_ways(tmp_path, source).files.values()) == {b"the job's own data"}
    assert spooled_steps() == [60]


def test_job_gets_the_descriptors_that_it_gets_alone(tmp_path):
    source = "steps(1); print([os.open(os.devnull, os.O_RDONLY) for _ in range(3)])"
    assert same_both_ways(tmp_path, source).stdout == "[3, 4, 5]\n"


def test_warning_stays_out_of_a_file_that_has_taken_the_place_of_stderr(tmp_path):
    source = """
        os.close(2)
        with open("data", "w") as file, telemetry.phase("no such phase"):
            print(file.fileno(), file=file)
    """
    assert same_both_ways(tmp_path, source).files == {"data": b"2\n"}


@pytest.mark.parametrize("name", ["SIGTERM", "SIGRTMIN"])
def test_signal_that_the_job_has_blocked_waits_for_it(name, tmp_path):
    source = f"""
        settle()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.{name}])
        os.kill(os.getpid(), signal.{name})
        settle()
        open("checkpoint", "w").write("saved")
        print(signal.sigwait([signal.{name}]) == signal.{name})
    """
    assert same_both_ways(tmp_path, source).files == {"checkpoint": b"saved"}


def test_every_signal_to_the_wrapper_reaches_the_job(tmp_path):
    source = """
        names = "RTMIN RTMAX PWR IO PROF VTALRM SYS ABRT WINCH".split()
        numbers = [getattr(signal, f"SIG{name}") for name in names]
        signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
        steps(1)
        for number in numbers:
            os.kill(os.getppid() if "TELEMETRY_RUN_SPOOL" in os.environ else os.getpid(), number)
            print(signal.sigtimedwait(numbers, 30).si_signo)
    """
    assert (
        same_both_ways(tmp_path, source, wrapped=True).stdout.split()[0] == f"{signal.SIGRTMIN:d}"
    )


def test_error_from_the_jobs_signal_handler_is_not_taken_for_ours(tmp_path):
    source = """
        def preempted(*_):
            raise TimeoutError

        signal.signal(signal.SIGALRM, preempted)
        steps(1)
        for _ in range(20):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.002)
                deadline = time.monotonic() + 20
                while time.monotonic() < deadline:
                    steps(1)
                sys.exit("the error was swallowed")
            except TimeoutError:
                print("caught")
    """
    assert same_both_ways(tmp_path, source).stdout == "caught\n" * 20


LOOKS = """
        import copy, inspect, logging, pickle, traceback, warnings
        from sys import exit as early_exit
        import torch

        class Holder:
            flush, leave = os.fsync, sys.exit

        model = torch.nn.Linear(1, 1)
        model(torch.ones(1)).backward()

        for function in (os.fsync, os.fdatasync, sys.exit, early_exit, torch.save):
            assert pickle.loads(pickle.dumps(function)) is copy.deepcopy(function) is function
            print(function.__name__, inspect.isbuiltin(function), function.__doc__[:30])
        print(os.fsync, inspect.signature(os.fsync), inspect.getfullargspec(os.fsync))
        for function in (torch.save, torch.autograd.backward, torch.nn.Module.train, model.train):
            print(inspect.getfullargspec(function)[:5], inspect.getsource(function)[:30])
        with open("file", "w") as file:
            Holder().flush(file.fileno())
        try:
            Holder().leave(4)
        except SystemExit as error:
            print(error.code)

        class Loud(torch.utils.data.Dataset):
            def __len__(self):
                return 1

            def __getitem__(self, _):
                logging.warning("logged", stacklevel=6)
                return 0

        logging.basicConfig(format="%(filename)s:%(lineno)d")
        list(torch.utils.data.DataLoader(Loud()))
        torch.autograd.backward(model(torch.ones(1)), grad_variables=torch.ones(1))  # Deprecated.
        model(torch.ones(1)).backward(create_graph=True)  # This warning comes from C++.
        try:
            torch.ones(1).backward()
        except RuntimeError:
            traceback.print_exc()

        for _ in range(600):
            model = torch.nn.Sequential(model)
        wrapper = torch.nn.Module.train
        print(model.eval().training, model.train().training, torch.nn.Module.train is wrapper)
        torch.save(1, "no/such/folder")
"""


def test_wrapped_functions_look_and_fail_like_their_originals(tmp_path):
    alone = same_both_ways(tmp_path, LOOKS, status=1)
    assert alone.stdout.endswith("False True True\n")
    assert "job.py" in alone.stderr.partition("FutureWarning")[0].splitlines()[-1]
    assert "create_graph" in alone.stderr
    assert spooled_steps() == [3]


def test_fault_of_ours_before_a_save_does_not_reach_the_job(tmp_path):
    source = """
        import torch

        def broken(*_):
            raise ZeroDivisionError

        if hooks := sys.modules.get("_cluster_telemetry_probe.checkpoint_hooks"):
            hooks.argument = broken
        torch.save([1], "checkpoint")
        print(torch.load("checkpoint"))
        os.remove("checkpoint")
    """
    alone, probed = run_both(tmp_path, source)
    assert (probed.status, probed.stdout) == (alone.status, alone.stdout) == (0, "[1]\n")
    [warning] = probed.stderr.splitlines()
    assert "the probe failed: ZeroDivisionError" in warning


def test_job_with_one_thread_forks_with_one_thread(tmp_path):
    """From Python 3.12, a fork warns if the kernel counts more than one just after it."""
    source = """
        import warnings
        warnings.simplefilter("always")
        os.register_at_fork(after_in_parent=lambda: print(len(os.listdir("/proc/self/task"))))
        steps(1)
        if spool := sys.modules.get("_cluster_telemetry_probe.spool"):
            spool.WARNS_OF_THREADS_AT_FORK, spool.OPEN_SECONDS = True, 30
        for _ in range(3):
            steps(2)
            if not os.fork():
                os._exit(0)
            os.wait()
    """
    assert same_both_ways(tmp_path, source).stdout == "1\n" * 3
    assert spooled_steps() == [7]


def test_python_that_takes_no_step_imports_next_to_nothing(tmp_path):
    def modules(environment):
        command = [sys.executable, "-c", "import sys; print(*sys.modules)"]
        return set(subprocess.check_output(command, env=environment, text=True).split())

    added = modules(probed_environment(tmp_path)) - modules(None)
    ours = {name for name in added if name.startswith("_cluster_telemetry_probe")}
    assert added - ours <= {"__future__", "sitecustomize", *sys.builtin_module_names}
    assert 0 < len(ours) <= 10
