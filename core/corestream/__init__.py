"""Streaming coresets for Gaussian mixtures, k-means and k-center.

The public names are listed in `__init__.pyi`. Each is imported on first use, so that a program pays only for
what it uses.
"""

import lazy_loader

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
