"""SciPy, imported on first use.

Loading it takes longer than a whole command that only talks to a service. So modules write
`from corestream.numerics.deferred import scipy`, and then `scipy.linalg.cholesky(...)` inside a function.
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = ["scipy"]


class _DeferredPackage:
    """Stands for a package, and imports each subpackage when it is first asked for."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, subpackage: str) -> ModuleType:
        if subpackage.startswith("_"):  # `inspect` and `doctest` ask any object for such names.
            raise AttributeError(subpackage)
        module = import_module(f"{self._name}.{subpackage}")
        setattr(self, subpackage, module)
        return module


if TYPE_CHECKING:
    import scipy
else:
    scipy = _DeferredPackage("scipy")
