"""The prompts, key hints and rows of the enrollment screen, by workflow stage."""

from rich.segment import Segment

from livecls.audio.samples import RATE_HZ
from livecls.enrollment.workflow import (
    BACKGROUND_DURATION_S,
    DEFAULT_SAMPLE_COUNT,
    SCENE_DURATION_S,
    EnrollmentWorkflow,
)
from livecls.text import escape_unprintable
from livecls.tui.canvas import Row, build_bar
from livecls.tui.palette import DETECTED, LIVE, MUTED, PLAIN, STRONG, WARNING
from livecls.tui.waveform import build_waveform_rows

TASK_CHOICES = {
    "keywords": "Words or phrases, in any language",
    "sounds": "Sounds, such as a doorbell, a clap or your dog",
    "scenes": "Places, such as your kitchen or your office",
}
_RECORDING_KEY_HINTS = (
    ("↑↓", "choose"),
    ("r", "redo"),
    ("d", "drop"),
    ("a", "add"),
    ("esc", "discard"),
    ("q", "quit"),
)
KEY_HINTS = {
    "model": (("enter", "go on"), ("esc", "back")),
    "task": (("↑↓", "choose"), ("enter", "go on"), ("esc", "back")),
    "label": (("enter", "go on"), ("esc", "finish"), ("ctrl+c", "quit")),
    "recording": (("enter", "enough"), *_RECORDING_KEY_HINTS),
    "review": (("enter", "keep"), *_RECORDING_KEY_HINTS),
    "background": (("enter", "skip"),),
    "done": (),
}


def format_prompt(workflow: EnrollmentWorkflow) -> str:
    """Return the instruction for the current stage of `workflow`."""
    if workflow.stage == "model":
        return "Name the model: a new one, or one to teach more."
    if workflow.stage == "task":
        return "What will you teach it?"
    noun, label = workflow.builder.task.display_noun, f"“{workflow.label}”"
    if workflow.stage == "label":
        if workflow.builder.samples:
            return f"Name another {noun}, or just press enter to start listening."
        return f"Name the first {noun}."
    if workflow.stage == "review":
        return f"Press enter to keep {label}."
    if workflow.stage != "recording":
        return "Stay quiet while it samples the room."
    if workflow.is_scene_task:
        return f"Leave it to listen to {label} for {SCENE_DURATION_S} seconds."
    verb, pending_index = (
        "Say" if noun == "word" else "Make the sound",
        workflow.recordings.index(None),
    )
    return f"{verb} {label}, then pause. Take {pending_index + 1} of {len(workflow.recordings)}."


def build_body_rows(
    workflow: EnrollmentWorkflow, *, selected_index: int, width: int, height: int
) -> list[Row]:
    """Return the progress bar, the label list, or the recordings scrolled to `selected_index`."""
    if workflow.stage == "background":
        return [_build_progress_row(workflow.buffered_s, BACKGROUND_DURATION_S, width)]
    if workflow.stage == "label":
        return _build_label_rows(workflow)[-height:]
    item_height = max(1, min(4, height // max(DEFAULT_SAMPLE_COUNT, len(workflow.recordings))))
    rows = [
        row
        for index in range(len(workflow.recordings))
        for row in _build_recording_rows(
            workflow, index, is_selected=index == selected_index, width=width, height=item_height
        )
    ]
    return rows[max(0, (selected_index + 1) * item_height - height) :]


def _build_label_rows(workflow: EnrollmentWorkflow) -> list[Row]:
    rows = []
    for name, label in workflow.builder.labels.items():
        summary = (
            f"{sum(sample.duration_s for sample in label.samples):.0f} s"
            if workflow.is_scene_task
            else f"{len(label.samples)} take{'s' * (len(label.samples) > 1)}"
        )
        name_segment = Segment(escape_unprintable(name), STRONG)
        rows.append([Segment("✓ ", DETECTED), name_segment, Segment(f"  {summary}", MUTED)])
    return rows


def _build_recording_rows(
    workflow: EnrollmentWorkflow, index: int, *, is_selected: bool, width: int, height: int
) -> list[Row]:
    waveform_width, center_y = max(4, min(60, width - 42)), height // 2
    rows: list[Row] = [[] for _ in range(height)]
    if recording := workflow.recordings[index]:
        span, warning = range(recording.start, recording.end), recording.warning
        rows = build_waveform_rows(
            recording.audio, span, WARNING if warning else LIVE, width=waveform_width, height=height
        )
        rows[center_y] += [Segment(f" {len(span) / RATE_HZ:4.1f} s ", MUTED)]
        status_lines = (warning or "✓").split(": ", 1 if center_y + 1 < height else 0)
        rows[center_y] += [Segment(status_lines[0], WARNING if warning else DETECTED)]
        if len(status_lines) > 1:
            rows[center_y + 1] += [Segment(" " * 8 + status_lines[1], MUTED)]
    elif index == workflow.recordings.index(None):
        rows[center_y] = (
            _build_progress_row(workflow.buffered_s, SCENE_DURATION_S, width - 5)
            if workflow.is_scene_task
            else [Segment("listening…", PLAIN)]
        )
    prefix = Segment(
        f"{'▸' if is_selected else ' '}{index + 1:>2}  ", STRONG if is_selected else MUTED
    )
    return [[prefix if y == center_y else Segment(" " * 5), *row] for y, row in enumerate(rows)]


def _build_progress_row(elapsed_s: float, total_s: float, width: int) -> Row:
    countdown = Segment(f"{total_s - elapsed_s:4.0f} s", MUTED)
    return [*build_bar(elapsed_s / total_s, width - 6, LIVE), countdown]
