"""Selects the engine for a model's architecture and the requested compute device."""

import ctypes
import logging
import pkgutil
import sys
from importlib.util import find_spec
from typing import NamedTuple

from livecls.errors import SettingsError
from livecls.inference.protocols import Engine
from livecls.model_format.architectures import (
    ASNET_ARCHITECTURE,
    LEVEL_ARCHITECTURE,
    TEMPLATE_ARCHITECTURE,
)
from livecls.model_format.archive import ModelFile
from livecls.schema import format_suggestion
from livecls.text import format_install_hint

_COMPUTE_CHOICES = ("auto", "cpu", "cuda", "mps")
_logger = logging.getLogger("livecls")


class _EngineEntry(NamedTuple):
    class_path: str  # "module:class" relative to this package, imported on first use.
    accepts_any_compute: bool = False


# The architectures with their own CPU engine. Any other runs in ONNX Runtime or torch.
_NUMPY_ENGINES = {
    ASNET_ARCHITECTURE: _EngineEntry("asnet_engine:AsnetEngine"),
    TEMPLATE_ARCHITECTURE: _EngineEntry("template_engine:TemplateEngine"),
    LEVEL_ARCHITECTURE: _EngineEntry("level_engine:LevelEngine", accepts_any_compute=True),
}


def open_engine(file: ModelFile, compute: str) -> Engine:
    """Load `file` on `compute`. "auto" uses CUDA if it is available, and otherwise the CPU."""
    if compute not in _COMPUTE_CHOICES:
        suggestion = format_suggestion(compute, _COMPUTE_CHOICES)
        raise SettingsError(f"Unknown compute value {compute!r}. {suggestion}")
    if entry := _NUMPY_ENGINES.get(file.card.architecture):
        if compute in ("cuda", "mps") and not entry.accepts_any_compute:
            raise SettingsError(
                f"{file.card.name} runs only on the CPU, not on {compute}. Use --compute auto."
            )
        engine: Engine = pkgutil.resolve_name(f"{__package__}.{entry.class_path}")(file)
        return engine
    if compute in ("cuda", "mps"):
        return _open_gpu_engine(file, compute)
    if compute == "auto" and _has_cuda_gpu():
        try:
            return _open_gpu_engine(file, "cuda")
        except SettingsError as error:
            _logger.warning("A CUDA GPU was found, but inference falls back to the CPU. %s", error)
    from livecls.inference.onnx_engine import OnnxEngine

    return OnnxEngine(file)


def _open_gpu_engine(file: ModelFile, device: str) -> Engine:
    if not (find_spec("torch") and find_spec("safetensors")):
        raise SettingsError(
            f"Running on {device} needs the gpu extra. {format_install_hint('gpu')}"
        )
    from livecls.inference.torch_engine import TorchEngine

    return TorchEngine(file, device)


def _has_cuda_gpu() -> bool:
    """Query the CUDA driver directly, because importing torch takes seconds."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    device_count = ctypes.c_int()
    error_code = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(device_count))
    return not error_code and device_count.value > 0
