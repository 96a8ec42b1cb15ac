"""Appends initializers to a serialized ONNX model, since the base install has no `onnx`.

Protocol Buffers merges concatenated messages, so this needs an encoder but no parser.
"""

from livecls.model_format.tensors import Tensors

# Field numbers and enum values of onnx.proto.
_MODEL_GRAPH, _GRAPH_INITIALIZER = 7, 5
_TENSOR_DIMS, _TENSOR_DATA_TYPE, _TENSOR_NAME, _TENSOR_RAW_DATA = 1, 2, 8, 9
_TENSOR_EXTERNAL_DATA, _TENSOR_DATA_LOCATION = 13, 14
_ENTRY_KEY, _ENTRY_VALUE = 1, 2
_EXTERNAL_LOCATION = 1
_DATA_TYPES = {"float32": 1}


def append_initializers(model: bytes, tensors: Tensors, *, external: bool) -> bytes:
    """Return `model` with an initializer for each of `tensors`.

    With `external`, an initializer has no data, and refers to a file that has the tensor's name.
    """
    initializers = []
    for name, tensor in tensors.items():
        fields = [_encode_field(_TENSOR_DIMS, size) for size in tensor.shape]
        fields.append(_encode_field(_TENSOR_DATA_TYPE, _DATA_TYPES[tensor.dtype.name]))
        fields.append(_encode_field(_TENSOR_NAME, name.encode()))
        if external:
            entry = _encode_field(_ENTRY_KEY, b"location")
            entry += _encode_field(_ENTRY_VALUE, name.encode())
            fields.append(_encode_field(_TENSOR_EXTERNAL_DATA, entry))
            fields.append(_encode_field(_TENSOR_DATA_LOCATION, _EXTERNAL_LOCATION))
        else:
            fields.append(_encode_field(_TENSOR_RAW_DATA, tensor.tobytes()))
        initializers.append(_encode_field(_GRAPH_INITIALIZER, b"".join(fields)))
    return model + _encode_field(_MODEL_GRAPH, b"".join(initializers)) if tensors else model


def _encode_field(number: int, value: int | bytes) -> bytes:
    """Encode an integer as wire type 0 (varint), and bytes as wire type 2 (length-delimited)."""
    if isinstance(value, int):
        return _encode_varint(number << 3) + _encode_varint(value)
    return _encode_varint(number << 3 | 2) + _encode_varint(len(value)) + value


def _encode_varint(value: int) -> bytes:
    if value < 0x80:
        return bytes([value])
    return bytes([value & 0x7F | 0x80]) + _encode_varint(value >> 7)
