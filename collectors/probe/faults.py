"""Reports faults: a warning for those that cost something, and a verbose log of the rest.

Every Python of a job imports this, so it imports nothing that Python has not loaded already.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import TracebackType

VERBOSE_VARIABLE = "TELEMETRY_VERBOSE"
STDERR = 2

_warned: set[str] = set()
_is_silent = False
_logged: dict[tuple[str, int, type], int] = {}


def _write_to_stderr(line: str) -> None:
    """Writes straight to the descriptor, as the job may replace sys.stderr."""
    try:
        # If it is not inheritable, stderr was closed and a file has taken its number.
        if os.get_inheritable(STDERR):
            os.write(STDERR, line.encode(errors="replace"))
    except OSError:
        return


def silence_warnings() -> None:
    """Sends warnings to the verbose log alone, for a job whose user did not ask for the probe."""
    global _is_silent
    _is_silent = True


def warn(message: str) -> None:
    """Prints a message on stderr, once. Not with `warnings`, which a job may make fatal."""
    if message not in _warned:
        _warned.add(message)
        if _is_silent:
            log(message)
        else:
            _write_to_stderr(f"telemetry: {message}\n")


def is_verbose() -> bool:
    return os.environ.get(VERBOSE_VARIABLE, "").lower() not in ("", "0", "false", "no", "off")


def log(message: str) -> None:
    """Adds a line to the verbose log: stderr, or the file whose absolute path the variable is."""
    if not is_verbose():
        return
    line, target = f"telemetry[{os.getpid()}]: {message}\n", os.environ.get(VERBOSE_VARIABLE, "")
    if not os.path.isabs(target):
        _write_to_stderr(line)
        return
    try:
        with open(target, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(line.encode(errors="replace"))
    except OSError as error:
        warn(f"cannot write the verbose log to {target}: {error.strerror}.")


def _tracebacks(error: BaseException) -> list[TracebackType]:
    found, traceback = [], error.__traceback__
    while traceback is not None:
        found.append(traceback)
        traceback = traceback.tb_next
    return found


def _describe_frame(traceback: TracebackType) -> str:
    code = traceback.tb_frame.f_code
    return f"{'/'.join(code.co_filename.split('/')[-2:])}:{traceback.tb_lineno} {code.co_name}"


def log_error(error: BaseException) -> None:
    """Logs a caught error and where it arose, the 1st, 10th, 100th... time at each line."""
    if not is_verbose() or not (tracebacks := _tracebacks(error)):
        return
    caught, raised = tracebacks[0], tracebacks[-1]
    key = (caught.tb_frame.f_code.co_filename, caught.tb_lineno, type(error))
    count = _logged[key] = _logged.get(key, 0) + 1
    if str(count).rstrip("0") == "1":
        origin = f" (from {_describe_frame(raised)})" * (raised is not caught)
        times = f", {count} times" * (count > 1)
        log(f"{_describe_frame(caught)} suppressed {type(error).__name__}: {error}{origin}{times}")


def _is_from_signal_handler(error: BaseException) -> bool:
    if not (callees := _tracebacks(error)[1:]):
        return False
    handlers = map(_signal.getsignal, range(1, _signal.NSIG))
    functions = (getattr(handler, "func", handler) for handler in handlers)  # Of a `partial`.
    codes = [getattr(function, "__code__", None) for function in functions]
    return any(traceback.tb_frame.f_code in codes for traceback in callees)


def raise_if_from_signal_handler(error: Exception) -> None:
    """Raises an error again if it is the job's own: a handler may run in the midst of our code."""
    if _is_from_signal_handler(error):
        raise error


class suppress:
    """Like `contextlib.suppress`, but logs what it hides, and hides no signal handler's error."""

    def __init__(self, *kinds: type[BaseException]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        return None

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if error is None or not isinstance(error, self._kinds) or _is_from_signal_handler(error):
            return False
        log_error(error)
        return True
