"""Array type aliases, and the npz encoding that model files use."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Arrays = Mapping[str, Array]
type Probabilities = NDArray[np.float32]


def encode_npz(arrays: Arrays) -> bytes:
    """Return `arrays` as a compressed npz archive. Object arrays are rejected."""
    np.savez_compressed(content := io.BytesIO(), allow_pickle=False, **arrays)
    return content.getvalue()
