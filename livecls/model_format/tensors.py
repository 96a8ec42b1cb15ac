"""Decoding of the safetensors member with NumPy, since the base install has no `safetensors`."""

from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

type Tensors = dict[str, NDArray[Any]]

_HEADER_LENGTH_BYTES = 8
_DTYPES = {"F16": "<f2", "F32": "<f4"}


class _TensorEntry(msgspec.Struct):
    dtype: str
    shape: list[int]
    data_offsets: tuple[int, int]


def decode_tensors(content: bytes, names: list[str]) -> Tensors:
    """Return read-only views of the floating-point tensors `names` in the safetensors `content`.

    Raise `KeyError` if a tensor is missing, and `ValueError` if `content` is invalid.
    """
    data_start = _HEADER_LENGTH_BYTES + int.from_bytes(content[:_HEADER_LENGTH_BYTES], "little")
    header = msgspec.json.decode(content[_HEADER_LENGTH_BYTES:data_start], type=dict[str, Any])
    data, tensors = memoryview(content)[data_start:], {}
    for name in names:
        entry = msgspec.convert(header[name], _TensorEntry)
        values = np.frombuffer(data[slice(*entry.data_offsets)], _DTYPES[entry.dtype])
        tensors[name] = values.reshape(entry.shape)
    return tensors
