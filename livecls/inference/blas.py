"""Single-threaded BLAS: extra threads do not speed up small matrices and busy-wait between hops."""

from contextlib import AbstractContextManager

import numpy  # noqa: F401 (ThreadpoolController finds only libraries that are already loaded)
from threadpoolctl import ThreadpoolController

_BLAS_CONTROLLER = ThreadpoolController().select(user_api="blas")


def limit_blas_threads() -> AbstractContextManager[object]:
    """Return a context manager within which NumPy's BLAS uses one thread."""
    limiter: AbstractContextManager[object] = _BLAS_CONTROLLER.limit(limits=1)
    return limiter
