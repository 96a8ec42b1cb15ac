"""The registry that maps settings to output modules."""

from importlib import import_module

from livecls.outputs.protocols import Output, OutputContext, OutputFactory, OutputRequest
from livecls.problem_reporting import WarningHandler

# Setting name -> (module name, display name), in closing order. Each module defines
# `prepare_outputs(request)`, which validates the request and returns an OutputFactory.
_OUTPUTS = {
    "save_clips": ("clips", "clips"),
    "log": ("event_log", "log"),
    "mqtt": ("mqtt.output", "mqtt"),
    "on": ("commands", "commands"),
}


class OutputPlan:
    """The enabled outputs, validated before any file or connection is opened. False if empty."""

    def __init__(self, request: OutputRequest) -> None:
        self.request = request
        self._factories: dict[str, OutputFactory] = {
            display_name: import_module(f"{__package__}.{module_name}").prepare_outputs(request)
            for setting_name, (module_name, display_name) in _OUTPUTS.items()
            if getattr(request.settings, setting_name)
        }

    def __bool__(self) -> bool:
        return bool(self._factories)

    def open_outputs(self, warn: WarningHandler, *, in_ui: bool) -> list[Output]:
        """Create the outputs, in closing order. `in_ui` is True if the terminal UI is running."""
        context = OutputContext(warn, in_ui, outputs := list[Output]())
        for display_name, factory in self._factories.items():
            for output in factory(context):
                output.name = display_name
                outputs.append(output)
        return outputs
