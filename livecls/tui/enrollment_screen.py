"""The enrollment screen: forwards keys and audio to a workflow and displays its state."""

from collections.abc import Callable
from functools import partial
from typing import ClassVar

import numpy as np
from rich.segment import Segment
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.widgets import Input, OptionList, Static

from livecls.audio.samples import RATE_HZ, Resampler, Samples
from livecls.enrollment.workflow import EnrollmentWorkflow
from livecls.errors import LiveclsError
from livecls.labels import MAX_LABEL_LENGTH
from livecls.text import escape_unprintable
from livecls.tui import bars, enrollment_view
from livecls.tui.canvas import Canvas
from livecls.tui.palette import LIVE, MUTED, STRONG
from livecls.tui.waveform import build_waveform_rows

_DISCARD_CONFIRMATION = "Press esc again to discard these takes."
_WAVEFORM_SAMPLES = 4 * RATE_HZ
_MIN_WAVEFORM_PEAK = 0.1  # Limits normalization, so that the noise floor is not drawn full scale.


class EnrollmentScreen(ModalScreen[None]):
    """The UI of an `EnrollmentWorkflow`. It is dismissed when the stage becomes "done"."""

    AUTO_FOCUS = ""
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "confirm_stage"),
        Binding("escape", "cancel_stage"),
        Binding("up", "move_selection(-1)"),
        Binding("down", "move_selection(1)"),
        Binding("r", "edit_recordings('redo')"),
        Binding("d,delete,backspace", "edit_recordings('delete')"),
        Binding("a", "edit_recordings('add')"),
        Binding("q", "app.quit"),
    ]

    def __init__(self, workflow: EnrollmentWorkflow) -> None:
        super().__init__()
        self.workflow, self._selected_index, self._message = workflow, 0, ""
        self._recent_audio: Samples = np.zeros(_WAVEFORM_SAMPLES, np.float32)
        self._resampler, self._rate_hz = Resampler(RATE_HZ, RATE_HZ), RATE_HZ
        self._title_bar, self._key_hints = Canvas(id="title"), Canvas(id="keys")
        self._prompt = Static(id="prompt", markup=False)
        self._warnings = Static(id="warnings", markup=False)
        default_name = workflow.suggested_model.name if workflow.suggested_model else ""
        self._name_input = Input(default_name, max_length=MAX_LABEL_LENGTH, compact=True)
        self._task_list = OptionList(*enrollment_view.TASK_CHOICES.values(), compact=True)
        self._body = Canvas(id="recordings")
        self._input_waveform = Canvas(title="Microphone", id="waveform")
        self._drawn_state: tuple[object, ...] = ()

    def compose(self) -> ComposeResult:
        yield self._title_bar
        with Vertical(id="workflow"):
            yield from (self._prompt, self._name_input, self._task_list, self._body, self._warnings)
        yield from (self._input_waveform, self._key_hints)

    def on_mount(self) -> None:
        self.draw_frame("")

    def feed_audio(self, samples: Samples, rate_hz: int) -> None:
        """Resample `samples` to 16 kHz for the workflow, and select any recording they complete."""
        if rate_hz != self._rate_hz:
            self._resampler, self._rate_hz = Resampler(rate_hz, RATE_HZ), rate_hz
        samples, previous_recordings = self._resampler(samples), list(self.workflow.recordings)
        self._recent_audio = np.concatenate((self._recent_audio, samples))[-_WAVEFORM_SAMPLES:]
        self._call_workflow(partial(self.workflow.feed_audio, samples))
        recording_pairs = zip(previous_recordings, self.workflow.recordings, strict=False)
        for index, (previous, current) in enumerate(recording_pairs):
            if previous is not current:
                self._selected_index = index

    def draw_frame(self, input_notice: str) -> None:
        """Draw the workflow's state. `input_notice` describes an input fault, or is empty."""
        workflow, stage = self.workflow, self.workflow.stage
        if stage == "done" or not self._input_waveform.is_mounted:
            return
        messages = filter(None, (input_notice, self._message, *workflow.warnings))
        warning_text = "\n".join(map(escape_unprintable, messages))
        prompt = enrollment_view.format_prompt(workflow)
        if (state := (stage, prompt, warning_text)) != self._drawn_state:
            self._drawn_state = state
            self._prompt.update(escape_unprintable(prompt))
            self._warnings.update(warning_text)
            self._name_input.display = stage in ("model", "label")
            self._task_list.display = stage == "task"
            controls = self._name_input, self._task_list
            self.set_focus(next((control for control in controls if control.display), None))
            name = "" if stage == "model" else escape_unprintable(workflow.store.name)
            title = [Segment("livecls teach  ", STRONG), Segment(name, LIVE)]
            self._title_bar.set_rows([[*title, Segment("   No audio is stored.", MUTED)]])
            self._key_hints.set_rows([bars.build_key_hints_row(enrollment_view.KEY_HINTS[stage])])
        if not self._input_waveform.size.area:
            return
        width, height = self._body.size
        self._body.set_rows(
            enrollment_view.build_body_rows(
                workflow, selected_index=self._selected_index, width=width, height=height
            )
        )
        width, height = self._input_waveform.size
        highlight = range(_WAVEFORM_SAMPLES if stage in ("recording", "background") else 0)
        rows = build_waveform_rows(
            self._recent_audio,
            highlight,
            LIVE,
            width=width,
            height=height,
            min_peak=_MIN_WAVEFORM_PEAK,
        )
        self._input_waveform.set_rows(rows)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        workflow, text = self.workflow, event.value.strip()
        if workflow.stage == "model":
            self._run_command(partial(workflow.set_model_name, text))
        elif workflow.stage == "label" and (text or workflow.builder.samples):
            self._run_command(
                partial(workflow.start_label, text) if text else workflow.finish_stage
            )
        self._selected_index = 0
        if not self._message:
            self._name_input.clear()

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        task = list(enrollment_view.TASK_CHOICES)[event.option_index]
        self._run_command(partial(self.workflow.select_task, task))

    def action_confirm_stage(self) -> None:
        if self.workflow.stage == "background":
            self._run_command(self.workflow.finish_stage)
        elif any(self.workflow.recordings):
            self._run_command(self.workflow.save_label)

    def action_cancel_stage(self) -> None:
        workflow = self.workflow
        if any(workflow.recordings) and self._message != _DISCARD_CONFIRMATION:
            self._message = _DISCARD_CONFIRMATION
            return
        self._run_command(workflow.discard_label if workflow.recordings else workflow.finish_stage)

    def action_move_selection(self, delta: int) -> None:
        last_index = len(self.workflow.recordings) - 1
        self._selected_index = max(0, min(self._selected_index + delta, last_index))

    def action_edit_recordings(self, operation: str) -> None:
        workflow = self.workflow
        if workflow.recordings:
            commands: dict[str, Callable[[], None]] = {
                "redo": partial(workflow.redo_recording, self._selected_index),
                "delete": partial(workflow.delete_recording, self._selected_index),
                "add": workflow.add_recording,
            }
            self._run_command(commands[operation])
            self.action_move_selection(0)

    def _run_command(self, command: Callable[[], object]) -> None:
        """Run `command` and redraw immediately, so that the focus is set before the next key."""
        self._message = ""
        self._call_workflow(command)
        self.draw_frame("")

    def _call_workflow(self, method: Callable[[], object]) -> None:
        """Call `method`, display any `LiveclsError`, and dismiss the screen once it is done."""
        if self.workflow.stage == "done":
            return
        try:
            method()
        except LiveclsError as error:
            self._message = str(error)
        if self.workflow.stage in ("done",):  # mypy rejects `==` after the narrowing above.
            self.dismiss()
