"""Seeded jobs, each a random series of actions, run with and without telemetry."""

import random
import textwrap

import pytest

from tests.faults.twins import run_both, spooled_steps

SHOW_STATE = """
def show_state():
    '''Prints the threads, descriptors and signal settings. The spool's files are the probe's.'''
    print("threads", sorted(each.name for each in threading.enumerate()), threading.active_count())
    spool = os.environ.get("TELEMETRY_RUN_SPOOL", "\\0")
    for number in range(3, 1024):
        if os.path.exists(path := f"/proc/self/fd/{number}"):
            target = os.readlink(path)
            if not target.startswith(spool):
                print("descriptor", number, target.partition(":")[0], os.get_inheritable(number))
    print("blocked", sorted(map(int, signal.pthread_sigmask(signal.SIG_BLOCK, []))))
    print("pending", sorted(map(int, signal.sigpending())))
    handlers = map(signal.getsignal, sorted(signal.valid_signals()))
    print("handlers", [getattr(each, "__name__", each) for each in handlers], flush=True)

held = []
"""
ACTIONS = {
    "step": "steps({n})",
    "settle": "settle()",
    "phase": "with telemetry.phase({phase!r}): steps({n})",
    "print": "print({n}); print({n}, file=sys.stderr)",
    "warn": "import warnings; warnings.warn('number {n}')",
    "open": "held.append(os.open('file{n}', os.O_WRONLY | os.O_CREAT | os.O_APPEND))",
    "write": "for each in held: os.write(each, b'{n},'); os.fsync(each)",
    "close all": "os.closerange(3, 1024); held.clear(); settle()",
    "chdir": "here = os.getcwd(); os.chdir('/'); steps({n}); os.chdir(here)",
    "umask": "os.umask(0o077)",
    "handle": "signal.signal(signal.{signal}, lambda number, _: print('got', number))",
    "block": """
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.{signal}])
        os.kill(os.getpid(), signal.{signal})
    """,
    "join all": """
        threading.Thread(target=print, args=[{n}], name="helper").start()
        for each in set(threading.enumerate()) - {{threading.current_thread()}}:
            each.join()
    """,
    "fork": """
        if not os.fork():
            steps({n} % 2)
            show_state()
            sys.exit({n} % 3)
        print(os.wait()[1])
    """,
    "child": """
        import subprocess
        code = "import os, sys; print(sorted(os.listdir('/proc/self/fd'))); sys.exit({n})"
        print(subprocess.run([sys.executable, "-c", code], close_fds=False).returncode)
    """,
    "caught exit": """
        try:
            sys.exit({n})
        except SystemExit as error:
            print(error.code)
    """,
    "at exit": "import atexit; atexit.register(print, 'goodbye {n}')",
}
ENDINGS = (
    "pass",
    "sys.exit({n})",
    "sys.exit('a message')",
    "sys.exit(1, 2)",
    "raise ValueError({n})",
    "raise KeyboardInterrupt",
    "os._exit({n})",
    "os.kill(os.getpid(), signal.SIGKILL)",
)
SEEDS = [*range(16), *(pytest.param(n, marks=pytest.mark.extended) for n in range(16, 200))]


def write_job(seed):
    chance = random.Random(seed)

    def filled(template):
        return textwrap.dedent(template).format(
            n=chance.randint(1, 40),
            phase=chance.choice(["data", "compute", "checkpoint"]),
            signal=chance.choice(["SIGTERM", "SIGUSR1", "SIGHUP", "SIGRTMIN"]),
        )

    actions = [*chance.choices(list(ACTIONS.values()), k=12), ACTIONS["settle"]]
    chance.shuffle(actions)
    body = (f"{filled(action)}\nshow_state()" for action in actions)
    return "\n".join([SHOW_STATE, *body, filled(ENDINGS[seed % len(ENDINGS)]), ""])


@pytest.mark.parametrize("seed", SEEDS)
def test_job_cannot_tell_that_it_is_recorded(seed, tmp_path):
    alone, recorded = run_both(tmp_path, write_job(seed), wrapped=seed % 5 == 0)
    assert recorded == alone
    assert alone.stdout.count("threads") >= 13, alone.stderr
    assert spooled_steps()
