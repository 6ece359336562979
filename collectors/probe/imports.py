"""Acts on a module once the job imports it. The probe itself never imports a framework."""

from __future__ import annotations

import sys

from .faults import log, log_error, raise_if_from_signal_handler, warn
from .transparency import drop_own_frame

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable


class _ImportHook:
    """An import finder that runs an action once one named module has been imported."""

    def __init__(self, name: str, action: Callable[[Any], None]) -> None:
        self._name = name
        self._action = action
        self._searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self._name or self._searching:
            return None
        from importlib.util import find_spec

        self._searching = True
        try:
            spec: Any = find_spec(name)
        finally:
            self._searching = False
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader, self.act)
        return spec

    def act(self, module: Any) -> None:
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]
        try:
            self._action(module)
            log(f"hooked {self._name}")
        except Exception as error:
            raise_if_from_signal_handler(error)
            log_error(error)
            warn(f"{self._name} is not fully timed: {error!r}")


class _Loader:
    """Stands in for the real loader until the module runs, then leaves no trace."""

    def __init__(self, loader: Any, action: Callable[[Any], None]) -> None:
        self._loader = loader
        self._action = action

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__spec__.loader = module.__loader__ = self._loader
        try:
            self._loader.exec_module(module)
        except BaseException as error:
            drop_own_frame(error)
            raise
        self._action(module)


def after_import(name: str, action: Callable[[Any], None]) -> None:
    hook = _ImportHook(name, action)
    if name in sys.modules:
        hook.act(sys.modules[name])
    else:
        sys.meta_path.insert(0, hook)
