import numpy as np
from enrollment_samples import (
    change_speed,
    create_confusable_phrase,
    create_speed_variants,
    generate_scene,
)
from fakes import ScriptedMicrophone
from helpers import compose_speech, detect_events, extract_labels, generate_noise_floor
from screens import create_app, get_screen_text, wait_for_text

import livecls
from livecls.enrollment.storage import ModelStore
from livecls.enrollment.workflow import EnrollmentWorkflow

PHRASE = "he went on reading"


def play_phrases(microphone, *phrases):
    microphone.put(*np.array_split(compose_speech(*phrases), 8 * len(phrases)))


async def test_keyword_enrolled_in_the_ui_is_detected(model):
    microphone, recordings = ScriptedMicrophone(), create_speed_variants("window")
    async with create_app(microphone, model).run_test() as pilot:
        await pilot.press("t")
        await wait_for_text(pilot, "Name the model")
        await pilot.press(*"bcnn", "enter")
        await wait_for_text(pilot, "is a bundled model's name")
        await pilot.press("2", "enter")
        await wait_for_text(pilot, "What will you teach it?")
        await pilot.press("enter", *"[b]q窓", "enter")
        await wait_for_text(pilot, "Say “[b]q窓”, then pause. Take 1 of 5.")
        play_phrases(
            microphone,
            (recordings[0] * 40).clip(-1, 1),
            recordings[1],
            PHRASE,
            recordings[3],
            recordings[4],
        )
        for text in ("Press enter to keep", "clipped", "unlike the others", "⣿"):
            await wait_for_text(pilot, text)
        await pilot.press("up", "up", "d", "up", "up", "r")
        await wait_for_text(pilot, "Take 1 of 4.")
        play_phrases(microphone, recordings[0])
        await wait_for_text(pilot, "Press enter to keep")
        assert get_screen_text(pilot.app).count("✓") == 4
        await pilot.press("enter")
        await wait_for_text(pilot, "✓ [b]q窓  4 takes")
        assert livecls.load("bcnn2").card.taught["[b]q窓"].takes == 4
        await pilot.press("enter")
        await wait_for_text(pilot, "Stay quiet")
        microphone.put(compose_speech("window", pause_s=4.5))
        await wait_for_text(pilot, "so the sample starts again")
        microphone.put(generate_noise_floor(5.1))
        await wait_for_text(pilot, "knows: [b]q窓")
        play_phrases(microphone, "stop", change_speed("window"))
        await wait_for_text(pilot, "(event)")
        assert extract_labels(pilot.app.event_list.events) == ["[b]q窓"]


async def test_confusable_label_produces_a_warning_and_can_be_discarded():
    enrolled_model = livecls.teach("robot", {"window": create_speed_variants("window")})
    microphone = ScriptedMicrophone()
    async with create_app(microphone, enrolled_model).run_test(size=(120, 40)) as pilot:
        await pilot.press("t", "enter", *"again", "enter")
        await wait_for_text(pilot, "Take 1 of 5")
        play_phrases(
            microphone, *(change_speed("window", speed) for speed in (0.92, 0.96, 1, 1.03, 1.06))
        )
        await wait_for_text(pilot, "'window' and 'again' sound alike")
        await pilot.press("escape", "escape", "escape")
        await wait_for_text(pilot, "knows: window")
    assert livecls.load("robot").file == enrolled_model.file


async def test_marked_false_positive_is_suppressed(model):
    enrolled_model = livecls.teach("robot", {"read on": create_speed_variants(PHRASE)})
    confusable_phrase, microphone = create_confusable_phrase(), ScriptedMicrophone()
    async with create_app(microphone, enrolled_model).run_test() as pilot:
        play_phrases(microphone, confusable_phrase)
        await wait_for_text(pilot, "(event)")
        await pilot.press("x")
        await wait_for_text(pilot, "Which event was wrong?")
        await pilot.press("enter")
        await wait_for_text(pilot, "marked wrong")
        for corrected_model in (*pilot.app.controller.session.models, livecls.load("robot")):
            events = detect_events(
                corrected_model, compose_speech(confusable_phrase, change_speed(PHRASE), pause_s=3)
            )
            assert [event.start_s > 4 for event in events] == [True]


def test_scene_enrollment_uses_one_recording_and_skips_the_background_stage():
    workflow = EnrollmentWorkflow(ModelStore("house"), "scenes")
    workflow.start_label("kitchen")
    for block in np.array_split(generate_scene("tap", 31), 100):
        workflow.feed_audio(block)
    assert workflow.stage == "review"
    workflow.save_label()
    workflow.finish_stage()
    assert workflow.stage == "done"
    assert extract_labels(
        detect_events(livecls.load("house"), generate_scene("tap", 15, seed=1))
    ) == ["kitchen"]
