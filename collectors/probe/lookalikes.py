"""Makes a wrapper behave like the function that it replaces."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

# `warnings` and `logging` pass over a frame whose file name has both of these words in it.
HIDDEN_FILE = "<telemetry wrapper, skipped like importlib._bootstrap>"


class _Builtin:
    """Stands for a module's C function: it never binds as a method, and pickles by its name."""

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


def make_lookalike(wrapper: Any, original: Any, owner: Any = None) -> Any:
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


def drop_own_frame(error: BaseException) -> None:
    """Takes the wrapper that has caught `error` out of its traceback, before a bare `raise`."""
    if (traceback := error.__traceback__) is not None:
        BaseException.with_traceback(error, traceback.tb_next)  # Its class may be frozen.
