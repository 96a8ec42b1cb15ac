import dataclasses

import pytest
from fakes import ScriptedMicrophone, install_fake_portaudio
from helpers import compose_speech, generate_noise_floor
from msgspec.structs import replace
from rich.console import Console
from rich.text import Text
from screens import create_app, get_screen_text, render_screen, wait_for_text
from textual.widget import Widget

from livecls.audio.sources.protocols import Block
from livecls.detection.events import Prediction
from livecls.detection.thresholds import Thresholds
from livecls.errors import DeviceError
from livecls.model_format.archive import ModelFile
from livecls.model_format.lookup import get_bundled_models
from livecls.outputs.protocols import Output
from livecls.problem_reporting import FaultState
from livecls.runtime.model import Model, load
from livecls.tui.bars import build_title_row
from livecls.tui.canvas import CachedWidget, Canvas
from livecls.tui.model_panel import ModelPanel
from livecls.tui.ranking import format_prediction_summary
from livecls.tui.spectrogram import Spectrogram


@pytest.mark.parametrize(
    ("size", "use_color"), [((80, 24), True), ((80, 24), False), ((200, 60), True)]
)
async def test_all_widgets_are_displayed(model, monkeypatch, size, use_color):
    if not use_color:
        monkeypatch.setenv("NO_COLOR", "1")
    microphone = ScriptedMicrophone(
        generate_noise_floor(1), Block(compose_speech("yes"), skipped_s=2)
    )
    async with create_app(microphone, model).run_test(size=size) as pilot:
        for text in ("(event)", "sure it is", " 1 yes", " 5 ", "● live", "○ held-out", "level "):
            await wait_for_text(pilot, text)
        for text in ("knows: yes no up down left right on off stop go", "[bold]Desk[/] mic 16 kHz"):
            await wait_for_text(pilot, text)
        for text in ("onnx cpu", "latency", "dropped 2.0 s", "q quit", "▀" if use_color else "▒"):
            await wait_for_text(pilot, text)
        await pilot.press("q")
    assert microphone.closed and pilot.app.return_code == 0


async def test_multiple_models_render_at_any_terminal_size(model):
    microphone = ScriptedMicrophone(compose_speech("yes"))
    async with create_app(microphone, model, load("coscov", compute="cpu")).run_test() as pilot:
        await wait_for_text(pilot, "coscov-keywords")
        await wait_for_text(pilot, "(event)")
        await pilot.resize_terminal(120, 40)
        await wait_for_text(pilot, f"%  {pilot.app.event_list.events[0].model}")
        await pilot.resize_terminal(20, 6)
        microphone.put(generate_noise_floor(3))
        await pilot.pause(0.3)
        await pilot.resize_terminal(80, 24)
        await wait_for_text(pilot, "sure it is: background")


async def test_key_bindings(model):
    microphone = ScriptedMicrophone(generate_noise_floor(1))
    async with create_app(microphone, model).run_test() as pilot:
        await pilot.press("j", "j", "j", "k", "plus", "plus", "minus")
        await wait_for_text(pilot, "sensitivity 6/9   top 3")
        assert pilot.app.controller.session.thresholds.sensitivity == 6
        await pilot.press("space")
        await wait_for_text(pilot, "paused")
        microphone.put(compose_speech("yes"))
        while pilot.app.controller.session.position_s < 3:
            await pilot.pause(0.05)
        await pilot.press("space", "question_mark")
        await wait_for_text(pilot, "cumulative match characteristic")
        await pilot.press("escape", "m", "up", "enter")
        await wait_for_text(pilot, "─ coscov-keywords")
        microphone.put(compose_speech("stop"))
        await wait_for_text(pilot, " 1 stop")
        (event,) = pilot.app.event_list.events
        assert (event.model, event.label) == ("coscov-keywords", "stop") and event.start_s > 4


async def test_warning_when_the_label_filter_excludes_every_label(model):
    async with create_app(ScriptedMicrophone(generate_noise_floor(1)), model).run_test() as pilot:
        pilot.app.controller.thresholds = Thresholds(only=["stop"])
        await pilot.press("m", "down", "enter")
        await wait_for_text(pilot, "no events: --only allows just stop")


async def test_missing_microphone_is_reported_and_the_demo_is_offered(model, monkeypatch):
    install_fake_portaudio(monkeypatch)
    async with create_app(DeviceError("No microphone was found."), model).run_test() as pilot:
        await wait_for_text(pilot, "No microphone was found. Press d for the demo")
        await pilot.press("d")
        await wait_for_text(pilot, "“yes”")
        await wait_for_text(pilot, "→ yes ")
        assert "No microphone" not in get_screen_text(pilot.app)


async def test_microphone_failure_is_reported_and_another_input_can_be_selected(model, monkeypatch):
    install_fake_portaudio(monkeypatch, "[red]Busy")
    async with create_app(
        ScriptedMicrophone(DeviceError("Connection lost.")), model
    ).run_test() as pilot:
        await wait_for_text(pilot, "Connection lost.")
        await pilot.press("i")
        await wait_for_text(pilot, "[red]Busy")
        await pilot.press("enter")
        await wait_for_text(pilot, "Cannot open the microphone '[red]Busy'")


async def test_panel_ignores_stale_results_from_the_previous_model(model):
    microphone = ScriptedMicrophone()
    async with create_app(microphone, load("coscov", compute="cpu")).run_test() as pilot:
        await wait_for_text(pilot, "Waiting for audio")
        stale_result = model.stream().feed(compose_speech("yes"))
        pilot.app.query_one(ModelPanel).handle_result(stale_result)
        await pilot.pause(0.3)
        assert stale_result.events and "Waiting for audio" in get_screen_text(pilot.app)


async def test_labels_are_not_parsed_as_markup():
    file = ModelFile.read(get_bundled_models()["vqccm-keywords"])
    labels = ["[/b]はい\x1b" if label == "yes" else label for label in file.card.labels]
    card = replace(file.card, name="[red]custom", labels=labels)
    model = Model(dataclasses.replace(file, card=card), compute="cpu")
    async with create_app(ScriptedMicrophone(compose_speech("yes")), model).run_test() as pilot:
        for text in (" 1 [/b]はい\\x1b", "knows: [/b]はい", "[red]custom"):
            await wait_for_text(pilot, text)


@pytest.mark.parametrize(
    ("probabilities", "top_k", "expected_summary"),
    [
        ([0.0, 0.0, 1.0], 5, "99% sure it is: background"),
        ([0.559, 0.4, 0.041], 5, "95% sure it is one of: go, no"),
        ([0.559, 0.4, 0.041], 1, "55% sure it is: go"),
    ],
)
def test_format_prediction_summary(probabilities, top_k, expected_summary):
    prediction = Prediction("m", 0, ["go", "no", "_silence_"], probabilities, top_k)
    assert format_prediction_summary(prediction) == expected_summary


async def test_theme_follows_colorfgbg_and_the_toggle_key(model, monkeypatch):
    def classify_brightness(app):
        styles = [style for text, style, _ in render_screen(app) if any(map(str.isalpha, text))]
        is_background_light = {sum(style.bgcolor.triplet) > 384 for style in styles}
        return is_background_light, {sum(style.color.triplet) > 384 for style in styles}

    monkeypatch.setenv("COLORFGBG", "0;15")
    async with create_app(ScriptedMicrophone(compose_speech("yes")), model).run_test() as pilot:
        await wait_for_text(pilot, "(event)")
        assert classify_brightness(pilot.app) == ({True}, {False})
        await pilot.press("l")
        await pilot.pause(0.3)
        assert classify_brightness(pilot.app) == ({False}, {True})


def test_title_bar_flags_an_output_while_it_has_a_fault():
    output = Output()
    output.name, output.fault = "mqtt", FaultState(lambda _: None)

    def render_title():
        row = build_title_row("listening", [output], sensitivity=5, top_k=5, width=78)
        return "".join(segment.text for segment in row)

    output.fault.report_failure("Connection lost.")
    assert "→ mqtt! " in render_title() and len(render_title()) == 78
    output.fault.report_recovery()
    assert "→ mqtt " in render_title()


async def test_prerendered_spectrogram_equals_the_generic_rendering(model):
    def parse_cells(ansi_text):
        text = Text.from_ansi(ansi_text)
        return [
            (glyph, text.get_style_at_offset(Console(), offset))
            for offset, glyph in enumerate(text.plain)
        ]

    microphone = ScriptedMicrophone(compose_speech("yes", pause_s=0.5))
    async with create_app(microphone, model).run_test() as pilot:
        await wait_for_text(pilot, "▀")
        spectrogram, console = pilot.app.query_one(Spectrogram), pilot.app.console
        width, height = spectrogram.size
        for y in range(height):
            actual = spectrogram.build_strip(y, width).render(console)
            expected = Canvas.build_strip(spectrogram, y, width).render(console)
            assert parse_cells(actual) == parse_cells(expected) and "\x1b[" in actual


async def test_cached_lines_are_current_after_updates_theme_changes_and_resizes(model):
    def get_cells(strips):
        return [[(glyph, style) for text, style, _ in strip for glyph in text] for strip in strips]

    def assert_caches_are_current(app):
        for widget in app.query(CachedWidget):
            crop = widget.outer_size.region
            cached_cells = get_cells(widget.render_lines(crop))
            widget.refresh()
            assert cached_cells == get_cells(Widget.render_lines(widget, crop)), widget

    microphone = ScriptedMicrophone(compose_speech("yes"))
    async with create_app(microphone, model).run_test() as pilot:
        await wait_for_text(pilot, " 1 yes")
        assert_caches_are_current(pilot.app)
        await pilot.press("l")
        await pilot.pause(0.3)
        assert_caches_are_current(pilot.app)
        await pilot.resize_terminal(120, 40)
        microphone.put(compose_speech("stop"))
        await wait_for_text(pilot, " 1 stop")
        assert_caches_are_current(pilot.app)


async def test_a_keyword_typed_while_listening_is_detected_beside_the_commands(model):
    microphone, phrase = ScriptedMicrophone(generate_noise_floor(1)), "he went on reading"
    async with create_app(microphone, model).run_test() as pilot:
        await pilot.press("w", *"quiet", "escape", "w", *phrase, "enter")
        await wait_for_text(pilot, "go, he went on")
        microphone.put(generate_noise_floor(0.1), compose_speech("stop", phrase))
        await wait_for_text(pilot, f"sure it is: {phrase}")
        assert [event.label for event in pilot.app.event_list.events] == ["stop", phrase]
