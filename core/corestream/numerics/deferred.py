"""SciPy, imported on first use.

Loading it takes longer than a whole command that only talks to a service. So modules write
`from corestream.numerics.deferred import scipy`, and then `scipy.linalg.cholesky(...)` inside a function.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["scipy"]


class _DeferredSciPy:
    def __getattr__(self, name: str) -> Any:
        return getattr(import_module("scipy"), name)  # SciPy loads each subpackage when it is asked for.


if TYPE_CHECKING:
    import scipy
else:
    scipy = _DeferredSciPy()
