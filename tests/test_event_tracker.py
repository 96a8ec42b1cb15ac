"""Event ids and open events: in the tracker, in a session, and when cached outputs are replayed."""

import numpy as np
import pytest
from fakes import RecordingObserver, ScriptedMicrophone, wait_until
from helpers import (
    RATE_HZ,
    compose_speech,
    detect_events,
    extract_labels,
    generate_noise_floor,
    list_imported_modules,
    load_demo_audio,
    run_cli,
)

import livecls
from livecls.audio.sources.protocols import Block
from livecls.detection.events import EventKind, Prediction
from livecls.detection.localizer import Offset, Onset
from livecls.detection.thresholds import Thresholds
from livecls.detection.tracker import EventTracker
from livecls.evaluation.conditions import TrialSegment
from livecls.evaluation.scoring import Trial
from livecls.runtime.session import Session


def create_onset(kind, label, at_s, *, confidence=0.9):
    prediction = Prediction("model", at_s, [label], [confidence])
    return Onset(kind, label, confidence, at_s - 1, at_s - 0.5, at_s, prediction)


def test_overlapping_sounds_of_two_models_have_distinct_ids_and_matching_ends():
    tracker, dog = EventTracker(), create_onset(EventKind.INTERVAL, "dog", 2)
    changes = tracker.track_detections([[dog, create_onset(EventKind.INTERVAL, "cat", 3)], [dog]])
    assert [(event.id, event.label) for event in changes.events] == [
        (1, "dog"),
        (2, "dog"),
        (3, "cat"),
    ]
    changes = tracker.track_detections([[], [Offset("detection", "dog", 4, 5)]])
    assert [(end.id, end.start_s, end.end_s, end.at_s) for end in changes.ends] == [(2, 1, 4, 5)]
    assert [(event.id, event.end_s) for event in changes.closed_events] == [(2, 4)]
    assert [event.id for event in tracker.open_events] == [1, 3]


def test_simultaneous_keywords_keep_their_order_and_duplicates_are_discarded():
    first = create_onset(EventKind.UTTERANCE, "go", 3, confidence=0.7)._replace(
        start_s=1, end_s=1.5
    )
    second = create_onset(EventKind.UTTERANCE, "left", 3, confidence=0.99)
    tracker = EventTracker()
    changes = tracker.track_detections([[first, second], [second._replace(confidence=0.6)]])
    assert [(event.label, event.confidence) for event in changes.events] == [
        ("go", 0.7),
        ("left", 0.99),
    ]
    assert tracker.open_events == ()


def test_sound_within_its_cooldown_has_no_event_and_no_end():
    detections = [
        detection
        for at_s in (2, 6, 20)
        for detection in (
            create_onset(EventKind.INTERVAL, "dog", at_s),
            Offset("detection", "dog", at_s + 1, at_s + 2),
        )
    ]
    changes = EventTracker(Thresholds(cooldown_s={"dog": 10})).track_detections([detections])
    assert [(event.id, event.at_s) for event in changes.events] == [(1, 2), (2, 20)]
    assert [(end.id, end.at_s) for end in changes.ends] == [(1, 4), (2, 22)]


def test_scene_has_an_end_only_if_the_next_scene_is_suppressed():
    scenes = [("quiet", 5), ("traffic", 10), ("quiet", 15), ("water", 20)]
    detections = [create_onset(EventKind.STATE, label, at_s) for label, at_s in scenes]
    tracker = EventTracker(Thresholds(cooldown_s={"quiet": 60}))
    changes = tracker.track_detections([[*detections, Offset("reset", "", 30, 30)]])
    assert [(event.label, event.end_s) for event in changes.closed_events] == [
        ("quiet", 9),
        ("traffic", 14),
        ("water", 30),
    ]
    assert [(end.label, end.end_s) for end in changes.ends] == [("traffic", 14)]
    assert tracker.open_events == ()


def pause_session(session):
    session.paused = True
    session.source.put(generate_noise_floor(0.1))


@pytest.mark.parametrize(
    "interrupt",
    [
        lambda session: session.source.put(Block(generate_noise_floor(0.1), skipped_s=3)),
        lambda session: session.source.put(Block(np.zeros(0, "f"), error_message="Unplugged.")),
        lambda session: setattr(session, "models", []),
        pause_session,
    ],
    ids=["gap", "disconnection", "new models", "pause"],
)
def test_interruption_closes_the_open_scene(interrupt):
    observer, microphone = RecordingObserver(), ScriptedMicrophone(generate_noise_floor(12))
    session = Session(microphone, [livecls.load("asnet")], observer, thresholds=Thresholds())
    session.start()
    wait_until(lambda: observer.events)
    assert list(observer.updates[-1].open_events) == observer.events[-1:]
    interrupt(session)
    wait_until(lambda: not observer.updates[-1].open_events)
    session.stop()
    *_, closed_event = [event for update in observer.updates for event in update.closed_events]
    assert (closed_event.id, closed_event.end_s) == (observer.events[-1].id, 12)


def test_current_status_excludes_gaps(model):
    observer, empty_samples = RecordingObserver(), np.zeros(0, np.float32)
    microphone = ScriptedMicrophone(Block(generate_noise_floor(1), skipped_s=3))
    session = Session(microphone, [model], observer, thresholds=Thresholds())
    session.start()
    wait_until(lambda: observer.updates)
    assert (observer.statuses[0].state, session.status.state) == ("dropped", "listening")
    microphone.put(Block(empty_samples, error_message="Unplugged."), None)
    wait_until(lambda: observer.has_ended)
    assert session.status is observer.statuses[-1] is observer.updates[-1].status
    assert session.status.state == "disconnected"


@pytest.mark.parametrize("name", ["vqccm", "vqccm-sounds", "asnet"])
@pytest.mark.parametrize("threshold", [0.4, 0.8])
def test_replay_matches_a_stream_with_the_same_threshold(name, threshold, monkeypatch):
    monkeypatch.setattr("livecls.evaluation.replay._HOPS_PER_CHUNK", 50)
    model = livecls.load(name, compute="cpu")
    audio = compose_speech(load_demo_audio()[: 20 * RATE_HZ], pause_s=10)
    expected = detect_events(model, audio, threshold=threshold)
    thresholds = Thresholds(confidence_overrides={"*": threshold})
    actual = Trial(model, [TrialSegment(audio)]).get_events(thresholds)
    assert [event[:2] for event in actual] == [(event.at_s, event.label) for event in expected]
    assert extract_labels(actual)


def test_history_does_not_import_the_runtime(yes_stop_path, tmp_path):
    run_cli("--input", yes_stop_path, "--log", tmp_path / "a.db")
    modules = list_imported_modules("history", tmp_path / "a.db", "--json")
    assert "livecls.outputs.json_lines" in modules and "livecls.runtime" not in modules
