import json
import os
import struct
import warnings
from contextlib import closing

import numpy as np
import pytest
from helpers import RATE_HZ, compose_speech, extract_labels, run_cli, write_audio_file
from media import TRANSPORTS, collect_events, decode_file, encode_wav, generate_tone, write_tracks

import livecls
from livecls.audio import demuxing
from livecls.audio.decode import Decoder, read_clip
from livecls.audio.file_search import find_audio_files
from livecls.errors import AudioError, DamagedAudioError

TONE = generate_tone(4)
LIST_CHUNK = b"LIST" + struct.pack("<I", 18) + b"INFOINAM" + struct.pack("<I", 6) + b"caf\xe9\xff\0"


def assert_decodes_to(path, transport, expected):
    samples, damage = decode_file(path, transport)
    assert damage is None
    np.testing.assert_allclose(samples, expected, atol=1e-4)


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("data_size", [0, 2, 32_000, 0x7FFFFFFF, 0x7FFFF000, 0xFFFFFFFF])
def test_wav_with_stale_or_placeholder_size_is_decoded_in_full(tmp_path, transport, data_size):
    (path := tmp_path / "a.wav").write_bytes(encode_wav(TONE, data_size=data_size))
    assert_decodes_to(path, transport, TONE)


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize(
    "trailer", [LIST_CHUNK, b"TAG" + b"\xe9" * 125, b"ID3\x03" + b"\xff" * 999]
)
def test_trailing_wav_metadata_is_not_decoded_as_audio(tmp_path, transport, trailer):
    (path := tmp_path / "a.wav").write_bytes(encode_wav(TONE, trailer=trailer))
    assert_decodes_to(path, transport, TONE)


def test_concatenated_wav_files_are_all_decoded(tmp_path):
    content = encode_wav(TONE, trailer=LIST_CHUNK) + encode_wav(-TONE, dtype="<f4")
    (path := tmp_path / "a.wav").write_bytes(content)
    assert_decodes_to(path, "pipe", np.concatenate((TONE, -TONE)))


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("dtype", [">i2", ">i4", ">f4"])
def test_rifx_is_decoded_as_big_endian(tmp_path, transport, dtype):
    (path := tmp_path / "a.wav").write_bytes(encode_wav(TONE, dtype=dtype))
    assert_decodes_to(path, transport, TONE)


def test_non_utf8_tags_and_unused_options_cause_no_warning(tmp_path):
    for name, codec in (
        ("a.flac", "flac"),
        ("a.m4a", "aac"),
        ("a.mka", "flac"),
        ("a.opus", "libopus"),
    ):
        path = write_tracks(tmp_path / name, [[(0, TONE)]], codec=codec)
        if name != "a.opus":  # Ogg pages have a checksum.
            assert b"Lavf" in path.read_bytes()
            path.write_bytes(path.read_bytes().replace(b"Lavf", b"\xff\xe9\xfe\x80"))
        with warnings.catch_warnings(action="error"):
            assert len(read_clip(path, rate_hz=RATE_HZ)) == pytest.approx(len(TONE), abs=2048)


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.wav", "pcm_s16le"),
        ("a.aiff", "pcm_s16be"),
        ("a.flac", "flac"),
        ("a.m4a", "aac"),
        ("a.mka", "pcm_s16le"),
        ("a.opus", "libopus"),
    ],
)
def test_truncated_file_yields_its_audio_and_then_raises(tmp_path, transport, name, codec):
    options = {"movflags": "faststart"} if codec == "aac" else None
    path = write_tracks(tmp_path / name, [[(0, TONE)]], codec=codec, options=options)
    complete, damage = decode_file(path, transport)
    assert damage is None
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    if (transport, codec) == ("chunked", "libopus"):  # Without a length, it is a live stream.
        with pytest.raises(AudioError, match="incomplete"):
            decode_file(path, transport)
        return
    samples, damage = decode_file(path, transport)
    assert "truncated" in str(damage) and 0.2 < len(samples) / len(complete) < 0.7
    np.testing.assert_allclose(samples, complete[: len(samples)], atol=1e-4)


def test_timestamps_are_preserved_after_a_corrupt_region(model, tmp_path):
    path = write_audio_file(
        tmp_path / "a.flac", compose_speech("yes", "stop", pause_s=6), codec="flac"
    )
    expected, content = collect_events(model, path), bytearray(path.read_bytes())
    start = len(content) // 4
    content[start : start + 10_000] = bytes(10_000)
    path.write_bytes(content)
    events = []
    with pytest.raises(DamagedAudioError), livecls.listen(model, input=path) as listener:
        events.extend(listener)
    assert extract_labels(events) == ["yes", "stop"]
    assert events[1].start_s == pytest.approx(expected[1].start_s, abs=0.12)


@pytest.mark.parametrize("arguments", [["--input"], ["classify"]])
def test_commands_print_the_partial_result_and_exit_with_1(tmp_path, arguments):
    content = encode_wav(compose_speech("yes", pause_s=0), data_size=400_000)
    (path := tmp_path / "a.wav").write_bytes(content)
    result = run_cli(*arguments, path)
    (record,), (message,) = map(json.loads, result.stdout.splitlines()), result.stderr.splitlines()
    assert record.get("top", [record])[0]["label"] == "yes"
    assert result.returncode == 1 and b"truncated" in message


def test_python_api_returns_the_partial_result_with_a_warning(model, tmp_path, caplog):
    (path := tmp_path / "a.wav").write_bytes(encode_wav(compose_speech("yes"), data_size=400_000))
    errors = []
    assert model.classify(path, on_damage=errors.append).top[0].label == "yes"
    assert len(errors) == 1 and not caplog.messages
    assert model.classify(path).top[0].label == "yes"
    assert len(read_clip(path, rate_hz=RATE_HZ)) == len(compose_speech("yes"))
    assert caplog.messages == [str(errors[0])] * 2


def test_mp3_shorter_than_its_header_only_logs_a_warning(tmp_path, caplog):
    path = write_audio_file(tmp_path / "a.mp3", TONE, codec="libmp3lame")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert decode_file(path)[1] is None and "may be truncated" in caplog.text


@pytest.mark.parametrize("name", ["a.mkv", "a.mov"])
def test_audio_shorter_than_the_video_is_not_truncated(tmp_path, name):
    assert_decodes_to(write_tracks(tmp_path / name, [[(0, TONE)]], video_s=12), "file", TONE)


@pytest.mark.parametrize("transport", ["file", "pipe"])
@pytest.mark.parametrize(
    ("gain", "full_scale"), [(8, 1), *((2**bits, 2**bits) for bits in (7, 15, 23, 31))]
)
def test_float_samples_are_scaled_and_not_clipped(tmp_path, transport, gain, full_scale):
    (path := tmp_path / "a.wav").write_bytes(encode_wav(TONE * gain, dtype="<f4"))
    assert_decodes_to(path, transport, TONE * gain / full_scale)


def test_quiet_start_of_a_float_file_has_the_same_scale_as_the_rest(tmp_path):
    expected = np.concatenate((generate_tone(12) / 1000, TONE))
    (path := tmp_path / "a.wav").write_bytes(encode_wav(expected * 2**15, dtype="<f4"))
    assert_decodes_to(path, "file", expected)


def test_corrupt_float_samples_do_not_change_the_scale(tmp_path):
    samples = TONE.copy()
    samples[:1000] = np.frombuffer(np.random.default_rng(0).bytes(4000), "<f4")
    with np.errstate(invalid="ignore"):
        (path := tmp_path / "a.wav").write_bytes(encode_wav(samples, dtype="<f4"))
    decoded, _ = decode_file(path)
    assert np.abs(decoded).max() <= 16
    np.testing.assert_array_equal(decoded[1000:], TONE[1000:])


@pytest.mark.parametrize(("start_s", "gap_s"), [(0, 0.5), (0, 5), (3, 0), (7, 3000)])
def test_event_times_follow_the_container_timestamps(model, tmp_path, start_s, gap_s):
    first, second = compose_speech("yes", pause_s=0.1), compose_speech("stop")
    second_s = start_s + len(first) / RATE_HZ + gap_s
    path = write_tracks(tmp_path / "a.mka", [[(start_s, first), (second_s, second)]])
    events = collect_events(model, path)
    assert extract_labels(events) == ["yes", "stop"]
    assert [event.start_s for event in events] == pytest.approx(
        [start_s + 1, second_s + 1], abs=0.15
    )


@pytest.mark.parametrize(
    ("name", "video_s", "expected_s"), [("a.mp4", 9, 4), ("a.ts", 9, 4), ("a.ts", 0, 1)]
)
def test_time_zero_is_the_start_of_the_earliest_track(model, tmp_path, name, video_s, expected_s):
    path = write_tracks(
        tmp_path / name, [[(3, compose_speech("yes"))]], codec="aac", video_s=video_s
    )
    (event,) = collect_events(model, path)
    assert event.start_s == pytest.approx(expected_s, abs=0.2)


@pytest.mark.parametrize("name", ["a.mka", "a.mov"])
def test_default_track_is_decoded(tmp_path, name):
    path = write_tracks(tmp_path / name, [[(0, TONE * 0)], [(0, TONE)]], default_index=1)
    assert_decodes_to(path, "file", TONE)


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize(
    ("name", "first_codec", "second_codec"),
    [
        ("a.ogg", "libopus", "libopus"),
        ("a.ogg", "flac", "libopus"),
        ("a.mp3", "libmp3lame", "libmp3lame"),
    ],
)
def test_format_may_change_mid_stream(tmp_path, transport, name, first_codec, second_codec):
    first = write_tracks(tmp_path / name, [[(0, TONE)]], codec=first_codec).read_bytes()
    path = write_audio_file(
        tmp_path / name, TONE, codec=second_codec, rate_hz=48_000, layout="stereo"
    )
    path.write_bytes(first + path.read_bytes())
    samples, damage = decode_file(path, transport)
    rate_hz = 48_000 if first_codec == "libopus" else RATE_HZ  # Opus always decodes at 48 kHz.
    assert damage is None and len(samples) / rate_hz == pytest.approx(8, abs=0.2)
    assert np.abs(np.fft.rfft(samples[-2 * rate_hz : -rate_hz])).argmax() == 440


@pytest.mark.parametrize("transport", TRANSPORTS[1:])
@pytest.mark.parametrize(("name", "codec"), [("a.m4a", "aac"), ("a.caf", "alac")])
def test_trailing_index_needs_no_seekable_input(tmp_path, transport, name, codec):
    noise = np.random.default_rng(0).normal(0, 0.1, 20 * RATE_HZ)
    path = write_audio_file(tmp_path / name, noise, codec=codec)
    assert_decodes_to(path, transport, decode_file(path)[0])


def test_spool_limit_does_not_apply_to_fragmented_mp4(tmp_path, monkeypatch):
    monkeypatch.setattr(demuxing, "MAX_SPOOL_BYTES", 1000)
    with pytest.raises(AudioError, match="pass the path"):
        decode_file(write_audio_file(tmp_path / "a.m4a", TONE, codec="aac"), "pipe")
    options = {"movflags": "empty_moov", "frag_duration": "500000"}
    path = write_tracks(tmp_path / "b.mp4", [[(0, TONE)]], codec="aac", options=options)
    assert_decodes_to(path, "pipe", decode_file(path)[0])


def test_channel_count_error_states_the_limit(tmp_path):
    (path := tmp_path / "a.wav").write_bytes(encode_wav(np.zeros((100, 65))))
    with pytest.raises(AudioError, match="65 channels, and the maximum is 64"):
        Decoder(path)


def test_block_size_is_bounded_over_all_channels(tmp_path):
    frames = np.zeros((70_000, 32), np.float32)
    (path := tmp_path / "a.wav").write_bytes(encode_wav(frames, rate_hz=768_000))
    with closing(Decoder(path)) as decoder:
        sizes = [len(samples) for samples in decoder.read_samples()]
    assert sum(sizes) == len(frames) and max(sizes) * 32 <= 2**20


@pytest.mark.skipif(os.name == "nt", reason="symbolic links need a privilege")
def test_directory_scan_follows_symbolic_links_once(tmp_path):
    root = tmp_path / "recordings"
    names = [f"z/a.{suffix}" for suffix in ("3gpp", "QTA", "ts", "mts", "ogv", "flv")]
    for name in *names, "notes.txt", ".hidden/a.wav", "../external/b.wav", "../other/c.wav":
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    for name, target in ("linked", "../external"), ("alias", "z"), ("z/cycle", ".."), ("up", ".."):
        (root / name).symlink_to(target)
    skipped = []
    assert find_audio_files(root, skipped.append) == sorted(
        root / name for name in [*names, "linked/b.wav"]
    )
    assert skipped == [root / "notes.txt"]


def test_classify_reports_skipped_files_and_continues_past_an_empty_directory(tmp_path):
    write_audio_file(tmp_path / "clips" / "a.wav", TONE)
    (tmp_path / "clips" / "b.unknown").touch()
    (tmp_path / "empty").mkdir()
    result = run_cli("classify", tmp_path / "empty", tmp_path / "clips")
    assert (result.returncode, len(result.stdout.splitlines())) == (1, 1)
    assert b"no audio files" in result.stderr and b"b.unknown" in result.stderr
