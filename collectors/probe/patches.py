"""Wraps a framework's functions, so that neither our faults nor torch.compile's tracing matter."""

from __future__ import annotations

import functools
from collections.abc import Generator
from typing import Any, Callable

from .timeline import Timeline

Timing = Generator[None, Any, None]
Arguments = tuple[Any, ...]
Keywords = dict[str, Any]
# Gets a call's arguments and yields once, for the call itself. The yield gives the type of the
# exception that the call raised, or None. Returning before the yield leaves the call untimed.
Around = Callable[..., Timing]
FAILED = object()  # In place of the result of a call that raised.


def argument(arguments: Arguments, keywords: Keywords, index: int, name: str) -> Any:
    return arguments[index] if len(arguments) > index else keywords.get(name)


class _NativeMethod:
    """Wraps a C++ method for instances of exactly its class.

    For a Python subclass, pybind11 would take the wrapper for an override and call it without end.
    """

    def __init__(self, owner: type, original: Any, wrapper: Any) -> None:
        self._owner, self._original, self._wrapper = owner, original, wrapper

    def __get__(self, instance: Any, kind: type | None = None) -> Any:
        method = self._wrapper if type(instance) is self._owner else self._original
        return method.__get__(instance, kind)


class Trail:
    """Where compiled code leaves word that it has passed a hook.

    A call from compiled code would break its graph. An assignment is replayed after the graph.
    """

    def __init__(self) -> None:
        self.subject: Any = None


class Patcher:
    def __init__(self, timeline: Timeline, torch: Any = None) -> None:
        self._timeline, self._frames = timeline, None
        if torch is not None:
            self._frames = getattr(getattr(torch._C, "_dynamo", None), "eval_frame", None)
            is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", None)
            timeline.is_compiling = is_compiling or torch._utils.is_compiling
        self._is_compiling = timeline.is_compiling
        marks = (Timeline.step, Timeline.experiment, Timeline.enter_phase, Timeline.leave_phase)
        for entry in (Patcher._resume, *marks):
            self._keep_eager(entry, callees_too=True)
        self._keep_eager(_NativeMethod.__get__)

    def wrap(self, owner: Any, name: str, around: Around) -> None:
        setattr(owner, name, self._wrapped(getattr(owner, name), around))

    def bracket(
        self, owner: Any, name: str, before: Any, after: Any = None, is_native: bool = False
    ) -> None:
        """Replaces a function with its `bracketed` form. `is_native` is for pybind11's methods."""
        wrapper = self.bracketed(getattr(owner, name), before, after)
        if is_native:
            wrapper = _NativeMethod(owner, vars(owner)[name], wrapper)
        setattr(owner, name, wrapper)

    def bracketed(self, original: Any, before: Any, after: Any = None) -> Any:
        """Wraps a function at less cost than `wrap`, for calls that come many times a step.

        `before` gets the call's arguments. Unless it returns None, `after` then gets what it
        returned and the call's result, or FAILED.
        """
        is_compiling, timeline = self._is_compiling, self._timeline

        @functools.wraps(original)
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            if is_compiling():
                return original(*arguments, **keywords)
            state, result = None, FAILED
            try:
                if not timeline.stopped:
                    state = before(*arguments, **keywords)
            except Exception as error:
                timeline.stop(error)
            try:
                result = original(*arguments, **keywords)
                return result
            finally:
                if state is not None:
                    try:
                        after(state, result)
                    except Exception as error:
                        timeline.stop(error)

        self._keep_eager(wrapper)
        for callback in filter(None, (before, after, timeline.stop)):
            self._keep_eager(getattr(callback, "func", callback), callees_too=True)
        return wrapper

    def adapt(self, owner: Any, name: str, change: Callable[[Any], Any]) -> None:
        """Passes what each call returns through `change`."""
        original, timeline = getattr(owner, name), self._timeline

        @functools.wraps(original)
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            result = original(*arguments, **keywords)
            try:
                return result if timeline.stopped else change(result)
            except Exception as error:
                timeline.stop(error)
                return result

        setattr(owner, name, wrapper)

    def hook(
        self, action: Callable[[Any], None], trail: Trail | None = None
    ) -> Callable[..., None]:
        """A callback for the framework to call. `action` gets the first argument."""
        is_compiling, timeline = self._is_compiling, self._timeline

        def callback(subject: Any = None, *_: Any) -> None:
            if is_compiling():
                if trail is not None:
                    trail.subject = subject
                return
            try:
                if not timeline.stopped:
                    action(subject)
            except Exception as error:
                timeline.stop(error)

        self._keep_eager(callback, callees_too=True)
        return callback

    def _wrapped(self, original: Any, around: Around) -> Any:
        is_compiling, resume = self._is_compiling, self._resume

        @functools.wraps(original)
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            if is_compiling():
                return original(*arguments, **keywords)
            timing, raised = around(arguments, keywords), None
            if not resume(timing, None):
                return original(*arguments, **keywords)
            try:
                return original(*arguments, **keywords)
            except BaseException as error:
                raised = type(error)
                raise
            finally:
                resume(timing, raised)

        self._keep_eager(wrapper)
        return wrapper

    def _resume(self, timing: Timing, raised: Any) -> bool:
        try:
            if self._timeline.stopped:
                return False
            if raised is None:  # Cheaper than `send`, which ends in an exception.
                return next(timing, True) is None
            timing.send(raised)
        except StopIteration:
            pass
        except Exception as error:
            self._timeline.stop(error)
        return False

    def _keep_eager(self, function: Any, callees_too: bool = False) -> None:
        """After a graph break, torch.compile would otherwise try to compile the probe itself."""
        frames: Any = self._frames
        if hasattr(frames, "set_code_exec_strategy"):
            skip, default = frames._FrameAction.SKIP, frames._FrameAction.DEFAULT
            strategy = frames._FrameExecStrategy(skip, skip if callees_too else default)
            frames.set_code_exec_strategy(function.__code__, strategy)
        elif hasattr(frames, "skip_code"):
            frames.skip_code(function.__code__)
