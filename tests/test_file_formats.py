import http.server
import struct
import threading

import av
import numpy as np
import pytest
from helpers import compose_speech, extract_labels, load_demo_phrase, write_audio_file
from media import collect_events

from livecls.audio.decode import read_clip
from livecls.audio.wav import encode_pcm_wav
from livecls.errors import AudioError


@pytest.mark.parametrize(
    ("name", "codec", "rate_hz", "layout"),
    [
        ("a.wav", "pcm_u8", 16_000, "mono"),
        ("a.wav", "pcm_s24le", 96_000, "5.1"),
        ("a.wav", "pcm_f32le", 44_100, "stereo"),
        ("a.flac", "flac", 22_050, "stereo"),
        ("a.mp3", "libmp3lame", 16_000, "mono"),
        ("a.opus", "libopus", 48_000, "stereo"),
        ("a.m4a", "aac", 44_100, "stereo"),
        ("a.webm", "libopus", 48_000, "mono"),
        ("a.ts", "aac", 48_000, "stereo"),
        ("a.mpg", "mp2", 44_100, "stereo"),
        ("12:30 [ü] 100%.aiff", "pcm_s16be", 32_000, "mono"),
    ],
)
def test_events_are_independent_of_file_format(model, tmp_path, name, codec, rate_hz, layout):
    audio = compose_speech("off", "stop")
    path = write_audio_file(tmp_path / name, audio, codec=codec, rate_hz=rate_hz, layout=layout)
    events = collect_events(model, path)
    expected = collect_events(model, write_audio_file(tmp_path / "expected.wav", audio))
    assert extract_labels(events) == extract_labels(expected) == ["off", "stop"]
    assert events[1].start_s == pytest.approx(expected[1].start_s, abs=0.12)


@pytest.mark.parametrize(
    ("format_tag", "dtype", "scale"), [(1, ">i2", 2**15), (1, ">i4", 2**31), (3, ">f4", 1)]
)
def test_big_endian_wav_round_trips(tmp_path, format_tag, dtype, scale):
    data = (np.repeat(load_demo_phrase("yes"), 2) * scale).astype(dtype).tobytes()
    sample_size = int(dtype[-1])
    header = struct.pack(
        ">HHIIHHH", format_tag, 2, 16_000, 32_000 * sample_size, 2 * sample_size, 8 * sample_size, 0
    )
    chunks = (b"fmt ", header), (b"data", data), (b"LIST", b"loud" * 99)
    body = b"WAVE" + b"".join(
        name + struct.pack(">I", len(payload)) + payload for name, payload in chunks
    )
    (path := tmp_path / "a,, b.wav").write_bytes(b"RIFX" + struct.pack(">I", len(body)) + body)
    np.testing.assert_allclose(read_clip(path, rate_hz=16_000), load_demo_phrase("yes"), atol=1e-4)
    path.write_bytes(path.read_bytes()[:30])
    with pytest.raises(AudioError, match="Convert it"):
        read_clip(path, rate_hz=16_000)


def test_audio_track_of_a_video_is_decoded(model, tmp_path):
    with av.open(str(tmp_path / "a.mp4"), "w") as file:
        video_stream = file.add_stream("mpeg4", rate=1, width=32, height=32)
        audio_stream = file.add_stream("aac", rate=16_000, layout="mono")
        frame = av.AudioFrame.from_ndarray(compose_speech("yes", "stop")[None], "fltp", "mono")
        frame.sample_rate = 16_000
        file.mux(
            [*video_stream.encode(av.VideoFrame(32, 32, "yuv420p")), *video_stream.encode(None)]
        )
        file.mux([*audio_stream.encode(frame), *audio_stream.encode(None)])
    assert extract_labels(collect_events(model, tmp_path / "a.mp4")) == ["yes", "stop"]


@pytest.mark.parametrize("sample_count", [0, 1, 100])
def test_very_short_file_is_classified_as_silence(model, tmp_path, sample_count):
    (path := tmp_path / "a.wav").write_bytes(
        encode_pcm_wav(np.zeros(sample_count, np.int16), 44_100)
    )
    assert (collect_events(model, path), model.classify(path).top[0].label) == ([], "_silence_")


def test_concatenated_and_truncated_files_decode_and_corrupt_file_raises(model, tmp_path):
    mp3_path = write_audio_file(tmp_path / "a.mp3", compose_speech("yes"), codec="libmp3lame")
    mp3_path.write_bytes(2 * mp3_path.read_bytes())
    flac_path = write_audio_file(
        tmp_path / "a.flac", compose_speech("yes", pause_s=3), codec="flac"
    )
    flac_path.write_bytes(flac_path.read_bytes()[:-999])
    assert extract_labels(collect_events(model, mp3_path)) == ["yes", "yes"]
    assert extract_labels(collect_events(model, flac_path)) == ["yes"]
    m4a_path = write_audio_file(tmp_path / "a.m4a", compose_speech("yes", pause_s=5), codec="aac")
    content = m4a_path.read_bytes()
    m4a_path.write_bytes(content[:2000] + b"\xaa" * 20_000 + content[22_000:])
    with pytest.raises(AudioError, match="damaged"):
        collect_events(model, m4a_path)


def test_local_playlist_makes_no_network_request(model, tmp_path):
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/a.ts"
        playlist = tmp_path / "list.m3u8"
        playlist.write_text(
            f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}\n#EXT-X-ENDLIST\n"
        )
        with pytest.raises(AudioError):
            collect_events(model, playlist)
        server.shutdown()
    assert requests == []
