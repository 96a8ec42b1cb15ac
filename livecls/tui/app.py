"""The main screen. A timer draws the updates that the inference thread has buffered."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Static

from livecls.audio.sources.devices import list_microphones
from livecls.audio.sources.factory import open_microphone
from livecls.audio.sources.protocols import Source
from livecls.audio.sources.streams import rescan_devices
from livecls.detection.thresholds import Thresholds
from livecls.errors import DeviceError, LiveclsError
from livecls.labels import join_labels, resolve_labels
from livecls.model_format.archive import read_card
from livecls.model_format.card import collect_event_labels
from livecls.model_format.lookup import get_named_models
from livecls.runtime.model import Model, add_keywords_to_models, load
from livecls.text import escape_unprintable
from livecls.tui import bars, palette
from livecls.tui.canvas import CachedWidget, Canvas, Frame
from livecls.tui.controller import DEVICE_TIMEOUT_S, SessionContext, SessionController
from livecls.tui.dialogs import HelpDialog, KeywordDialog, SelectionDialog
from livecls.tui.event_list import EventList
from livecls.tui.model_panel import ModelPanel
from livecls.tui.spectrogram import Spectrogram
from livecls.workers import call_with_timeout

if TYPE_CHECKING:
    from livecls.enrollment.workflow import EnrollmentWorkflow
    from livecls.tui.enrollment_screen import EnrollmentScreen

# Two hops per frame. Textual's compositor dominates the UI's CPU time, which scales with this rate.
_FRAME_INTERVAL_S = 0.16
_LATENCY_INTERVAL_S = 1.0
_NO_INPUT_HINT = " Press d for the demo, or i for an input."


class ListenApp(App[None]):
    """Displays one session's predictions, events, spectrogram and status."""

    CSS_PATH = "app.tcss"
    TITLE = "livecls"
    ENABLE_COMMAND_PALETTE = False
    VERTICAL_BREAKPOINTS = [(0, "-short"), (36, "-tall")]  # noqa: RUF012
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("space,p", "toggle_pause"),
        Binding("k", "adjust_top_k(1)"),
        Binding("j,K", "adjust_top_k(-1)"),
        Binding("plus,equals_sign", "adjust_sensitivity(1)"),
        Binding("minus", "adjust_sensitivity(-1)"),
        Binding("m", "select_model"),
        Binding("i", "select_input"),
        Binding("d", "play_demo"),
        Binding("t", "start_enrollment"),
        Binding("w", "add_keyword"),
        Binding("l", "toggle_theme"),
        Binding("x", "mark_false_positive"),
        Binding("question_mark,h,f1", "show_help"),
        Binding("q", "quit"),
        Binding("ctrl+c", "quit", priority=True),
    ]

    def __init__(
        self,
        source: Source | DeviceError,
        models: Sequence[Model],
        thresholds: Thresholds,
        *,
        top_k: int,
        compute: str,
        theme: str = "auto",
        workflow: "EnrollmentWorkflow | None" = None,
        context: SessionContext | None = None,
    ) -> None:
        """If `source` is an error, display it and offer the demo. `workflow` starts enrollment."""
        super().__init__()
        for is_dark in True, False:
            self.register_theme(palette.create_theme(is_dark=is_dark))
        self.theme = palette.resolve_theme_name(theme)
        self.controller = SessionController(models, thresholds, context or SessionContext())
        self.workflow = workflow
        self._enrollment_screen: EnrollmentScreen | None = None
        self._initial_source, self._compute, self.top_k = source, compute, top_k
        self._panels = list[ModelPanel]()
        self._title_bar, self._status_bar = Canvas(id="title"), Canvas(id="status")
        self._notice, self._notice_text = Static(id="notice", markup=False), ""
        self._panel_container = CachedWidget(id="models")
        self._spectrogram, self.event_list = Spectrogram(), EventList()
        self._latency_s = 0.0

    def compose(self) -> ComposeResult:
        key_hints = Canvas(id="keys")
        key_hints.rows = [bars.build_key_hints_row()]
        spectrogram_frame = Frame(self._spectrogram, title="Sound", id="spectrogram")
        yield from (self._title_bar, self._notice, self._panel_container)
        yield CachedWidget(spectrogram_frame, self.event_list, id="lower")
        yield from (self._status_bar, key_hints)

    def on_mount(self) -> None:
        self.controller.start(self._initial_source)
        self._reset_widgets()
        if self.workflow:
            self._open_enrollment_screen(self.workflow)
        self.set_interval(_FRAME_INTERVAL_S, self._draw_frame)
        self.set_interval(_LATENCY_INTERVAL_S, self._update_latency)

    def on_unmount(self) -> None:
        self.controller.context.dispatcher.request_shutdown()
        self.controller.stop()

    def action_toggle_pause(self) -> None:
        if (session := self.controller.session) is not None:
            session.paused = not session.paused

    def action_adjust_top_k(self, delta: int) -> None:
        max_label_count = max(len(model.labels) for model in self.controller.models)
        self.top_k = max(1, min(self.top_k + delta, max_label_count))

    def action_adjust_sensitivity(self, delta: int) -> None:
        thresholds = self.controller.thresholds
        self.controller.set_thresholds(
            thresholds.replace_sensitivity(thresholds.sensitivity + delta)
        )

    def action_toggle_theme(self) -> None:
        self.theme = "light" if self.current_theme.dark else "dark"

    def action_show_help(self) -> None:
        self.push_screen(HelpDialog([model.card for model in self.controller.models]))

    def action_play_demo(self) -> None:
        from livecls.audio.sources.demo import DemoSource

        # Demo events must not run commands or reach the log.
        self._switch_input(partial(DemoSource, paced=True), enable_outputs=False)

    def action_start_enrollment(self) -> None:
        from livecls.enrollment.workflow import EnrollmentWorkflow

        if self.controller.buffer.has_ended:
            self.notify("Teaching needs an input. Press i to choose one.", severity="warning")
            return
        models = (
            model for model in self.controller.models if model.card.is_enrolled and model.path
        )
        self._open_enrollment_screen(EnrollmentWorkflow(suggested_model=next(models, None)))

    def action_add_keyword(self) -> None:
        def handle_entry(text: str | None) -> None:
            if not text:
                return
            with self._report_errors():
                models = add_keywords_to_models(self.controller.models, [text], self._compute)
                self._set_models(models)
                labels = collect_event_labels(model.card for model in models)
                self.controller.allow_labels(resolve_labels([text.partition("=")[0]], labels))

        self.push_screen(KeywordDialog(), handle_entry)

    def action_mark_false_positive(self) -> None:
        controller = self.controller

        def handle_selection(index: int | None) -> None:
            if index is not None:
                with self._report_errors():
                    old_model, new_model = controller.corrections.mark_false_positive(clips[index])
                    self._set_models(
                        [new_model if model is old_model else model for model in controller.models],
                        keep_clips=True,
                    )
                    self.event_list.false_positive_ids.add(clips[index].event.id)

        with self._report_errors():
            clips = controller.corrections.get_recent_clips()
            choices = [
                f"{self.event_list.format_timestamp(clip.event)}  {clip.event.label}"
                for clip in clips
            ]
            self.push_screen(SelectionDialog("Which event was wrong?", choices), handle_selection)

    def action_select_model(self) -> None:
        loaded_models = {model.name: model for model in self.controller.models}
        available_models = get_named_models() | loaded_models
        names = list(available_models)

        def handle_selection(index: int | None) -> None:
            if index is not None:
                with self._report_errors():
                    name = names[index]
                    self._set_models([loaded_models.get(name) or load(name, compute=self._compute)])

        dialog = SelectionDialog(
            "Model",
            names,
            current_choice=self.controller.models[0].name,
            descriptions=list(map(_describe_model, available_models.values())),
        )
        self.push_screen(dialog, handle_selection)

    def action_select_input(self) -> None:
        try:
            if self.controller.buffer.has_ended:
                call_with_timeout(DEVICE_TIMEOUT_S, rescan_devices)
            devices = call_with_timeout(DEVICE_TIMEOUT_S, list_microphones)
        except DeviceError:
            devices = []

        def handle_selection(index: int | None) -> None:
            if index == len(devices):
                self.action_play_demo()
            elif index is not None:
                self._switch_input(
                    partial(open_microphone, devices[index], self.controller.context.source_options)
                )

        names = [*(device.name for device in devices), "demo"]
        source_name = self.controller.session.source.name if self.controller.session else ""
        dialog = SelectionDialog("Input", names, current_choice=source_name)
        self.push_screen(dialog, handle_selection)

    @contextmanager
    def _report_errors(self) -> Iterator[None]:
        try:
            yield
        except LiveclsError as error:
            self.notify(escape_unprintable(str(error)), severity="error", markup=False)

    def _open_enrollment_screen(self, workflow: "EnrollmentWorkflow") -> None:
        from livecls.enrollment.summary import format_false_positive_estimate
        from livecls.tui.enrollment_screen import EnrollmentScreen

        controller, previous_models = self.controller, self.controller.models

        def handle_dismiss(_: None) -> None:
            self._enrollment_screen, models = None, previous_models
            if new_model := workflow.model:
                # `new_model` replaces its previous version and any trained model for its task.
                models = [new_model] + [
                    model
                    for model in previous_models
                    if model.path != new_model.path
                    and (model.card.is_enrolled or model.card.task != new_model.card.task)
                ]
                controller.allow_labels(new_model.card.event_labels)
                message = format_false_positive_estimate(new_model.file.card)
                self.notify(message, title="Saved", timeout=8, markup=False)
            elif not previous_models and workflow.store.existing_file:
                models = [load(workflow.store.path, compute="cpu")]
            self._set_models(models)
            if not models:
                self.exit()

        self.workflow, self._enrollment_screen = workflow, EnrollmentScreen(workflow)
        self._set_models([])  # Enrollment recordings must not trigger events.
        if controller.session is not None:
            controller.session.paused = False
        self.push_screen(self._enrollment_screen, handle_dismiss)

    def _set_models(self, models: Sequence[Model], *, keep_clips: bool = False) -> None:
        self.controller.set_models(models, keep_clips=keep_clips)
        self._panels = [ModelPanel(model.card) for model in models]
        self._panel_container.remove_children()
        self._panel_container.mount_all(self._panels)
        self.screen_stack[0].set_class(len(models) > 1, "multi-model")

    def _switch_input(
        self, open_source: Callable[[], Source], *, enable_outputs: bool = True
    ) -> None:
        self.controller.switch_source(open_source, enable_outputs=enable_outputs)
        self._reset_widgets()

    def _reset_widgets(self) -> None:
        controller, session = self.controller, self.controller.session
        self._set_models(controller.models)
        self.event_list.reset(controller.captions, is_live=bool(session and session.source.live))

    def _update_latency(self) -> None:
        self._latency_s = self.controller.session.latency_s if self.controller.session else 0.0

    def _draw_frame(self) -> None:
        self._dispatch_updates()
        controller, session = self.controller, self.controller.session
        state, notice = controller.get_display_status()
        if self._enrollment_screen:
            self._enrollment_screen.draw_frame(notice)
            return
        notice += _NO_INPUT_HINT * controller.buffer.has_ended
        if notice != self._notice_text:
            self._notice_text, self._notice.display = notice, bool(notice)
            self._notice.update(escape_unprintable(notice))
        width = self._title_bar.size.width
        title_row = bars.build_title_row(
            state,
            controller.context.dispatcher.outputs,
            sensitivity=controller.thresholds.sensitivity,
            top_k=self.top_k,
            width=width,
        )
        self._title_bar.set_rows([title_row])
        engine_names = ", ".join(dict.fromkeys(model.engine.name for model in controller.models))
        status_row = bars.build_status_row(
            session, engine_names=engine_names, latency_s=self._latency_s, width=width
        )
        self._status_bar.set_rows([status_row])
        for panel in self._panels:
            panel.draw_frame(top_k=self.top_k)
        self._spectrogram.draw_frame()
        self.event_list.draw_frame(
            position_s=session.position_s if session else 0.0,
            show_model_names=len(controller.models) > 1,
        )

    def _dispatch_updates(self) -> None:
        controller = self.controller
        for warning in controller.context.warnings.pop_items():
            self.notify(escape_unprintable(warning), severity="warning", timeout=20, markup=False)
        for event in controller.buffer.events.pop_items():
            self.event_list.add_event(event)
        for update in controller.buffer.updates.pop_items():
            if controller.session is not None:
                audio_consumer = self._enrollment_screen or self._spectrogram
                audio_consumer.feed_audio(update.samples, controller.session.source.rate_hz)
                controller.corrections.handle_update(update)
            for panel, result in zip(self._panels, update.results, strict=False):
                panel.handle_result(result)
            if not self._latency_s:
                self._update_latency()


def _describe_model(model: Model | Path) -> str:
    try:
        card = model.card if isinstance(model, Model) else read_card(model)
    except LiveclsError:
        return "cannot be read"
    return join_labels(card.event_labels)
