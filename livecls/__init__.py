"""A light, live audio classifier. Start with `listen`, `load` or `teach`."""

from importlib import import_module

TYPE_CHECKING = False  # Importing `typing` would slow `livecls --help`.
if TYPE_CHECKING:
    from livecls.detection.events import Capture as Capture
    from livecls.detection.events import End as End
    from livecls.detection.events import Event as Event
    from livecls.detection.events import Prediction as Prediction
    from livecls.enrollment.api import teach as teach
    from livecls.errors import LiveclsError as LiveclsError
    from livecls.runtime.listener import Listener as Listener
    from livecls.runtime.listener import listen as listen
    from livecls.runtime.model import Model as Model
    from livecls.runtime.model import load as load
    from livecls.runtime.results import Status as Status

    __version__: str

_MODULE_BY_EXPORT = {
    "Capture": "detection.events",
    "End": "detection.events",
    "Event": "detection.events",
    "Listener": "runtime.listener",
    "LiveclsError": "errors",
    "Model": "runtime.model",
    "Prediction": "detection.events",
    "Status": "runtime.results",
    "listen": "runtime.listener",
    "load": "runtime.model",
    "teach": "enrollment.api",
}
__all__ = list(_MODULE_BY_EXPORT)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version("livecls")
    if name not in _MODULE_BY_EXPORT:
        raise AttributeError(f"module 'livecls' has no attribute {name!r}")
    return getattr(import_module(f"livecls.{_MODULE_BY_EXPORT[name]}"), name)
