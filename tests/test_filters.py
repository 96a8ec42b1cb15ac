"""Event filters (cooldown, minimum duration, level) and channel selection."""

import av
import numpy as np
import pytest
from enrollment_samples import generate_scene
from helpers import (
    RATE_HZ,
    compose_speech,
    detect_events,
    extract_labels,
    generate_noise_floor,
    get_error_line,
    load_demo_phrase,
    parse_json_lines,
    run_cli,
    write_audio_file,
)
from hypothesis import given
from hypothesis import strategies as st
from tones import generate_tone

import livecls
from livecls.audio.mixer import Mixer


def detect_labels_with_cli(path, *flags):
    return extract_labels(parse_json_lines(run_cli("--input", path, *flags), "event"))


def test_cooldown_is_per_label_and_starts_at_last_event(tmp_path):
    path = write_audio_file(tmp_path / "a.wav", compose_speech(*["yes", "stop"] * 3))
    assert detect_labels_with_cli(path, "--cooldown", "yes=5") == [
        "yes",
        "stop",
        "stop",
        "yes",
        "stop",
    ]
    labels = detect_labels_with_cli(path, "--cooldown", "60", "--cooldown", "stop=0")
    assert labels == ["yes", "stop", "stop", "stop"]
    (tmp_path / "a.toml").write_text("[cooldown]\nYes = 60\n")
    assert detect_labels_with_cli(path, "--config", tmp_path / "a.toml").count("yes") == 1


def test_min_duration_filters_short_keywords(yes_stop_path):
    assert detect_labels_with_cli(
        yes_stop_path, "--min-duration", "yes=1.5", "--min-duration", "0.2"
    ) == ["stop"]


def test_loud_events_are_filtered_by_level_and_duration(tmp_path):
    impulse = 4 * generate_tone(500, 0.1)
    long_tone = 3 * generate_tone(200, 4)
    quiet_tone = 0.2 * generate_tone(900, 1)
    path = write_audio_file(
        tmp_path / "a.wav", compose_speech(impulse, long_tone, quiet_tone, pause_s=3)
    )
    assert detect_labels_with_cli(path) == []
    assert (
        detect_labels_with_cli(path, "--only", "loud")
        == detect_labels_with_cli(path, "--loud")
        == ["loud"] * 2
    )
    assert detect_labels_with_cli(path, "--loud", "-40") == ["loud"] * 3
    event, end = parse_json_lines(run_cli("--input", path, "--loud", "--min-duration", "loud=2"))
    assert (event["id"], end["id"], end["type"]) == (1, 1, "end")
    assert (end["start_s"], event["at_s"], end["end_s"]) == pytest.approx((4.1, 6.6, 8.1), abs=0.4)
    assert detect_labels_with_cli(path, "--loud", "--min-duration", "5") == []
    with livecls.listen(input=path, loud_db=-40, cooldown_s={"loud": 8}) as listener:
        assert [round(event.start_s) for event in listener] == [1, 11]


def test_scene_respects_min_duration_and_ends_when_next_scene_is_suppressed(tmp_path):
    livecls.teach("house", {name: generate_scene(name, 30) for name in ("fan", "tap")})
    path = write_audio_file(
        tmp_path / "a.wav",
        np.concatenate((generate_scene("tap", 14, 1), generate_scene("fan", 30, 1))),
    )
    assert detect_labels_with_cli(path, "--model", "house") == ["tap", "fan"]
    assert detect_labels_with_cli(path, "--model", "house", "--min-duration", "20") == ["fan"]
    repeated_scene_path = write_audio_file(
        tmp_path / "b.wav",
        np.concatenate([generate_scene(name, 16, 1) for name in ("tap", "fan", "tap")]),
    )
    lines = parse_json_lines(
        run_cli("--input", repeated_scene_path, "--model", "house", "--cooldown", "99")
    )
    assert [(line["type"], line["id"]) for line in lines] == [
        ("event", 1),
        ("event", 2),
        ("end", 2),
    ]
    _, end = parse_json_lines(run_cli("--input", path, "--model", "house", "--only", "tap"))
    assert (end["type"], end["id"]) == ("end", 1) and end["end_s"] == pytest.approx(14, abs=3)


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        (["--cooldown", "stpo=3"], "Did you mean 'stop'"),
        (["--min-duration", "soon"], "Write it as"),
        (["--cooldown", "-1"], "cooldown_s must be in [0, 604800]"),
        (["--loud", "80"], "-90 to 0"),
        (["--on", "yse=true"], "Did you mean 'yes'"),
        (["--on", "true"], "LABEL=COMMAND"),
        (["--on", "yes=true", "--only", "no"], "never fires"),
        (["--clip-labels", "lefy"], "Did you mean 'left'"),
        (["--clips-mb", "0"], "clips_mb"),
        (["--mqtt", "http://me:secret@127.0.0.1"], "Expected mqtt://"),
        (["--channel", "2"], "no channel 2"),
    ],
)
def test_invalid_option_prints_one_error_line_and_creates_no_log(
    flags, expected_message, yes_stop_path, tmp_path
):
    error_line = get_error_line(
        run_cli("--input", yes_stop_path, "--log", tmp_path / "a.db", *flags)
    )
    assert (
        expected_message in error_line
        and "secret" not in error_line
        and not (tmp_path / "a.db").exists()
    )


def test_channel_option_selects_one_channel(tmp_path):
    planes = np.stack(
        [np.resize(compose_speech(word), 2 * RATE_HZ + 8000) for word in ("yes", "stop")]
    )
    with av.open(str(path := tmp_path / "a.wav"), "w") as file:
        track = file.add_stream("pcm_s16le", rate=RATE_HZ, layout="stereo")
        frame = av.AudioFrame.from_ndarray(planes, "fltp", "stereo")
        frame.sample_rate = RATE_HZ
        file.mux([*track.encode(frame), *track.encode(None)])
    assert [detect_labels_with_cli(path, "--channel", channel) for channel in (1, 2)] == [
        ["yes"],
        ["stop"],
    ]


@pytest.mark.parametrize("gains", [(1, -1), (0, 1), (0, 1, 0, -1, 0, 0), (1, -0.9, 1)])
def test_silent_or_inverted_channel_does_not_cancel_downmix(model, gains):
    frames = np.outer(audio := compose_speech("yes"), gains) + np.equal(gains, 0) * 0.01
    np.testing.assert_allclose(Mixer()(frames), audio, rtol=0.05, atol=1e-6)
    assert extract_labels(detect_events(model, frames)) == ["yes"]


@given(st.lists(st.integers(1, 30), max_size=5))
def test_in_phase_channels_are_averaged_for_any_chunking(split_indices):
    left = np.concatenate((generate_noise_floor(0.1), load_demo_phrase("yes")))
    right = 0.3 * left + generate_noise_floor(len(left) / RATE_HZ)[::-1]
    frames, mixer = np.column_stack((left, right)), Mixer()
    mixed = np.concatenate(
        [mixer(chunk) for chunk in np.split(frames, 320 * np.sort(split_indices).astype(int))]
    )
    np.testing.assert_allclose(mixed, frames.mean(axis=1), atol=1e-6)
