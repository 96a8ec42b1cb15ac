import shutil
import ssl
from itertools import islice

import pytest
from helpers import compose_speech, extract_labels, write_audio_file
from media import encode_wav, serve_directory, write_tracks
from servers import AudioStreamServer, create_certificate, requires_openssl

import livecls
from livecls.errors import AudioError, DamagedAudioError


def collect_labels(model, url):
    """Stop after 5 events, so that a replay fails the test instead of hanging it."""
    with livecls.listen(model, input=url, on_status=id) as listener:
        return extract_labels(islice(listener, 5))


def write_playlist(directory, segment_urls):
    audio = compose_speech("yes", pause_s=2)
    write_tracks(directory / "a.ts", [[(0, audio)]], codec="aac")
    entries = "".join(f"#EXTINF:{len(audio) / 16_000},\n{url}\n" for url in segment_urls)
    (directory / "a.m3u8").write_text(
        f"#EXTM3U\n#EXT-X-TARGETDURATION:4\n{entries}#EXT-X-ENDLIST\n"
    )


def create_tls_context(directory):
    directory.mkdir(exist_ok=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*(paths := create_certificate(directory)))
    return context, paths[0]


@pytest.mark.parametrize("framing", ["length", "chunked", "close"])
@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.wav", "pcm_s16le"), ("a.mp3", "libmp3lame"), ("a.opus", "libopus"), ("a.m4a", "aac")],
)
def test_complete_file_is_processed_once(model, tmp_path, framing, name, codec):
    write_audio_file(tmp_path / name, compose_speech("yes", "stop", pause_s=0.8), codec=codec)
    with serve_directory(tmp_path, framing=framing) as url:
        assert collect_labels(model, f"{url}/{name}") == ["yes", "stop"]


def test_file_with_a_streaming_header_is_processed_once(model, tmp_path):
    (tmp_path / "a.wav").write_bytes(
        encode_wav(compose_speech("yes", pause_s=0), data_size=0xFFFFFFFF)
    )
    with serve_directory(tmp_path, framing="chunked") as url:
        assert collect_labels(model, f"{url}/a.wav") == ["yes"]


def test_closed_live_stream_is_reopened(model):
    with AudioStreamServer() as server:
        server.put(compose_speech("yes", pause_s=2), None, compose_speech("stop", pause_s=2), None)
        server.put(compose_speech("stop", pause_s=2))
        with livecls.listen(model, input=server.url, on_status=id) as listener:
            assert extract_labels(islice(listener, 2)) == ["yes", "stop"]


@pytest.mark.parametrize("framing", ["length", "chunked"])
def test_finite_playlist_is_processed_once(model, tmp_path, framing):
    write_playlist(tmp_path, ["a.ts", "a.ts"])
    with serve_directory(tmp_path, framing=framing) as url:
        assert collect_labels(model, f"{url}/a.m3u8") == ["yes", "yes"]


def test_missing_playlist_segment_is_reported(model, tmp_path):
    write_playlist(tmp_path, ["a.ts", "missing.ts", "a.ts"])
    with serve_directory(tmp_path) as url, pytest.raises(DamagedAudioError):
        collect_labels(model, f"{url}/a.m3u8")


@requires_openssl
def test_playlist_segment_with_an_untrusted_certificate_is_rejected(model, tmp_path, monkeypatch):
    trusted_context, certificate_path = create_tls_context(tmp_path / "trusted")
    untrusted_context, _ = create_tls_context(tmp_path / "untrusted")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate_path))
    with (
        serve_directory(tmp_path, tls_context=trusted_context) as playlist_url,
        serve_directory(tmp_path, tls_context=untrusted_context) as segment_url,
    ):
        write_playlist(tmp_path, [f"{segment_url}/a.ts"])
        assert collect_labels(model, f"{playlist_url}/a.ts") == ["yes"]
        with pytest.raises(AudioError, match="certificate"):
            collect_labels(model, f"{playlist_url}/a.m3u8")


@requires_openssl
def test_trust_store_may_be_a_directory(model, tmp_path, monkeypatch):
    context, certificate_path = create_tls_context(tmp_path)
    (trust_directory := tmp_path / "certs").mkdir()
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
    monkeypatch.setenv("SSL_CERT_DIR", str(trust_directory))
    write_audio_file(tmp_path / "a.wav", compose_speech("yes"))
    with serve_directory(tmp_path, tls_context=context) as url:
        with pytest.raises(AudioError, match="untrusted certificate"):
            collect_labels(model, f"{url}/a.wav")
        shutil.copy(certificate_path, trust_directory / "0123abcd.0")
        assert collect_labels(model, f"{url}/a.wav") == ["yes"]
