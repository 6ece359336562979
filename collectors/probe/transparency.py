"""Makes a wrapper behave like the function that it replaces."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

# `warnings` and `logging` pass over a frame whose file name has both of these words in it.
HIDDEN_FILE = "<telemetry wrapper, skipped like importlib._bootstrap>"
MAX_CALL_SITES = 256
# On one line, which becomes that of the call site.
_CALL: Any = lambda callee, arguments, keywords: callee(*arguments, **keywords)  # noqa: E731


class _Builtin:
    """Wraps a module's C function. Like one, it never binds as a method, and pickles by name."""

    def __init__(self, wrapper: Callable[..., Any], original: Any, module: str) -> None:
        self.__wrapped__, self.__doc__, self.__module__ = original, original.__doc__, module
        self._wrapper = wrapper

    @property
    def __call__(self) -> Callable[..., Any]:
        return self._wrapper  # So that a call has no frame of this class's.

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self.__wrapped__)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __reduce_ex__(self, protocol: object) -> str:
        return str(self.__wrapped__.__name__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


def make_transparent(wrapper: Any, original: Any, owner: Any = None) -> Any:
    """Returns what to set on `owner` in place of `original`, so that calls go to `wrapper`.

    It has the original's name and signature, and warnings name its caller. This gives `wrapper`
    new code, so anything that is kept by code object must be set afterwards.
    """
    wrapper.__code__ = wrapper.__code__.replace(co_filename=HIDDEN_FILE)
    if isinstance(original, type(len)) and hasattr(owner, "__spec__"):
        return _Builtin(wrapper, original, owner.__name__)
    import functools
    import inspect

    functools.update_wrapper(wrapper, original)
    if inspect.isfunction(original) and not hasattr(original, "__wrapped__"):
        wrapper.__signature__ = inspect.signature(original)  # `getfullargspec` does not unwrap.
    return wrapper


class CallSites:
    """Calls a C function from a frame that has the file, line and module of the wrapper's caller.

    A warning from C names the innermost frame, even a hidden one, and filters go by its module.
    """

    def __init__(self, on_new: Callable[[Any], None]) -> None:
        self._on_new = on_new
        self._known: dict[tuple[int, int], tuple[Any, Any]] = {}

    def find(self) -> Any:
        """Returns a function of a callee, its arguments and keywords. Call it from the wrapper."""
        try:
            frame = sys._getframe(2)
        except ValueError:  # A thread that C started may have no frame but the wrapper's.
            return _CALL
        known = self._known.get(key := (id(frame.f_code), frame.f_lasti))
        if known is None:
            code = _CALL.__code__.replace(
                co_filename=frame.f_code.co_filename,
                co_name=frame.f_code.co_name,
                co_firstlineno=frame.f_lineno or 1,
            )
            if len(self._known) >= MAX_CALL_SITES:
                self._known.clear()
            # With the caller's code, so that its id is not used again.
            known = self._known[key] = (type(_CALL)(code, frame.f_globals), frame.f_code)
            self._on_new(known[0])
        return known[0]


def drop_own_frame(error: BaseException) -> None:
    """Takes the wrapper that has caught `error` out of its traceback, before a bare `raise`."""
    if (traceback := error.__traceback__) is not None:
        BaseException.with_traceback(error, traceback.tb_next)  # Its class may be frozen.
