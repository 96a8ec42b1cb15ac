"""Build and validate a session's configuration, before any source or output is opened."""

import signal
from collections.abc import Sequence
from dataclasses import replace

from livecls.audio.sources.factory import STANDARD_INPUT, SourceOptions, open_input
from livecls.audio.sources.protocols import Source
from livecls.detection.thresholds import Thresholds
from livecls.inference.level_engine import DEFAULT_LEVEL_DB
from livecls.labels import LOUD, casefold_label
from livecls.outputs.protocols import OutputRequest
from livecls.outputs.registry import OutputPlan
from livecls.runtime.example_store import describe_applied_corrections
from livecls.runtime.model import Model, create_level_models
from livecls.settings import Settings
from livecls.text import print_error


class SessionConfig:
    """The models, thresholds, source options and outputs that `settings` select.

    `demo` replaces the input with the bundled audio. `raw_rate_hz` is the sample rate of headerless
    16-bit input. The constructor raises a `LiveclsError` if the settings are inconsistent.
    """

    def __init__(
        self,
        settings: Settings,
        models: Sequence[Model],
        *,
        demo: bool = False,
        raw_rate_hz: int | None = None,
    ) -> None:
        self.settings, self.models, self._use_demo = settings, models, demo
        self.source_options = SourceOptions(raw_rate_hz, settings.channel, settings.wait)
        self.auxiliary_models = create_level_models(_get_loud_threshold_db(settings, models))
        cards = [model.card for model in (*models, *self.auxiliary_models)]
        self.thresholds = Thresholds.from_options(
            cards,
            settings.sensitivity,
            settings.parse_label_values("threshold"),
            settings.only,
            cooldown_s=settings.parse_label_values("cooldown"),
            min_duration_s=settings.parse_label_values("min_duration"),
            wake=settings.wake,
            wake_timeout_s=settings.wake_timeout,
            capture_after=settings.capture_after,
        )
        selected_labels = self.thresholds.only
        if self.auxiliary_models and selected_labels:  # --loud adds its label to the --only filter.
            self.thresholds = replace(self.thresholds, only=[*selected_labels, LOUD])
        request = OutputRequest(settings, cards, self.thresholds, selected_labels)
        request.check_labels_enabled(request.clip_labels)  # Validated even without --save-clips.
        self.output_plan = OutputPlan(request)
        if description := describe_applied_corrections(cards):
            print_error(description)

    def open_source(self, *, paced: bool) -> Source:
        """Open the input. If `paced`, a file is read in real time instead of at full speed."""
        if self._use_demo:
            from livecls.audio.sources.demo import DemoSource

            return DemoSource(paced=paced)
        previous_handler = signal.getsignal(signal.SIGINT)
        if self.settings.input == STANDARD_INPUT or "://" in str(self.settings.input):
            # Python's SIGINT handler cannot run while FFmpeg blocks on the first read.
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        try:
            return open_input(self.settings.input, self.source_options._replace(paced=paced))
        finally:
            signal.signal(signal.SIGINT, previous_handler)


def _get_loud_threshold_db(settings: Settings, models: Sequence[Model]) -> float | None:
    """Return the level threshold of `loud` events in dBFS, or None if they are disabled.

    Any setting that references the label enables them, unless a model has a label of that name.
    """
    if not isinstance(settings.loud, bool):
        return settings.loud
    referenced_labels = {
        casefold_label(label)
        for setting_name in ("only", "clip_labels", "on", "cooldown", "min_duration")
        for label in settings.get_referenced_labels(setting_name)
    }
    referenced_labels -= {casefold_label(label) for model in models for label in model.labels}
    return DEFAULT_LEVEL_DB if settings.loud or LOUD in referenced_labels else None
