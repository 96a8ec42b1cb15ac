"""A recording's start time, from its metadata, its name or the options."""

import os
import struct
from datetime import datetime
from pathlib import Path

import av
import numpy as np
import pytest
from media import encode_wav

from livecls.annotation.name_times import TimeError, compile_time_format, parse_name_time
from livecls.annotation.start_times import (
    TimeOptions,
    find_start_time,
    parse_start_time,
    parse_time_zone,
)
from livecls.errors import SettingsError

PARIS = parse_time_zone("Europe/Paris")


def encode_chunk(chunk_id, content):
    return struct.pack("<4sI", chunk_id, len(content)) + content + b"\0" * (len(content) % 2)


def encode_comment(text):
    return encode_chunk(b"LIST", b"INFO" + encode_chunk(b"ICMT", text + b"\0"))


def encode_bext(text):
    return encode_chunk(b"bext", (bytes(320) + text).ljust(602, b"\0"))


def write_wav(path, trailer=b""):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(encode_wav(np.zeros(32_000), trailer=trailer))
    return path


def find_iso_time(path, warn=pytest.fail, **options):
    return find_start_time(path, TimeOptions(**{"zone": PARIS} | options), warn).isoformat()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("20260102_220005.WAV", "2026-01-02T22:00:05"),
        ("24F3190361DA539A_20260102_220005T.WAV", "2026-01-02T22:00:05"),
        ("S4A01234_0+1_20260102$220005.wav", "2026-01-02T22:00:05"),
        ("SwiftOne_20260102_220005Z.wav", "2026-01-02T22:00:05+00:00"),
        ("SwiftOne_20260102_220005_-0500.wav", "2026-01-02T22:00:05-05:00"),
        ("S20260102T220005-0500.flac", "2026-01-02T22:00:05-05:00"),
        ("20260102_220005-2300.wav", "2026-01-02T22:00:05"),
        ("20260102220005.wav", "2026-01-02T22:00:05"),
        ("VID_20260102_220005250.mp4", "2026-01-02T22:00:05.250000"),
        ("2026-01-02 22-00-05.mkv", "2026-01-02T22:00:05"),
        ("2026-01-02T22:00:05+01:00.wav", "2026-01-02T22:00:05+01:00"),
        ("2026_01_02_22h00m05s.wav", "2026-01-02T22:00:05"),
        ("2026-01-02 22.30.wav", "2026-01-02T22:30:00"),
        ("Recording 2026-01-02 at 9.00.05\u202fPM.mov", "2026-01-02T21:00:05"),
        ("Recording 2026-01-02 at 9.00.05 pm.mov", "2026-01-02T21:00:05"),
        ("25-01-2026 22-00-05.wav", "2026-01-25T22:00:05"),
        ("02.02.2026 22.00.05.wav", "2026-02-02T22:00:05"),
        ("ZOOM0001.WAV", None),
        ("2026-01-02.wav", None),
        ("19700101_000005.WAV", None),
        ("20261302_220005.wav", None),
        ("5-259169-A-5.wav", None),
    ],
)
def test_a_name_gives_its_time(name, expected):
    time = parse_name_time(Path(name))
    assert (time and time.isoformat()) == expected


@pytest.mark.parametrize(
    ("name", "time_format", "expected"),
    [
        ("01-02-2026_22-00-05.wav", "%d-%m-%Y_%H-%M-%S", "2026-02-01T22:00:05"),
        ("1.2.2026 22.00.05.wav", "%m.%d.%Y %H.%M.%S", "2026-01-02T22:00:05"),
        ("260102-220005.WAV", "%y%m%d-%H%M%S", "2026-01-02T22:00:05"),
        ("20260102_0001.wav", "%Y%m%d_%H%M", "2026-01-02T00:01:00"),
        ("20260102_220005-20260102_230005.wav", "%Y%m%d_%H%M%S", "2026-01-02T22:00:05"),
    ],
)
def test_an_ambiguous_name_suggests_the_format_that_resolves_it(name, time_format, expected):
    with pytest.raises(TimeError, match=r"could mean .* or ") as error:
        parse_name_time(Path(name))
    assert f"'{time_format}'" in str(error.value)
    assert find_iso_time(Path(name), time_format=time_format) == f"{expected}+01:00"


def test_a_time_format_may_span_directories():
    path = Path("/card/2026-07-02/0530.wav")
    assert find_iso_time(path, time_format="%Y-%m-%d/%H%M") == "2026-07-02T05:30:00+02:00"
    with pytest.raises(TimeError, match="no time in the format"):
        find_iso_time(path, time_format="%Y%m%d_%H")


@pytest.mark.parametrize(
    ("trailer", "expected"),
    [
        (encode_bext(b"2026:01:0222-00-05"), "22:00:05+01:00"),
        (
            encode_chunk(b"guan", b"GUANO|Version: 1.0\nTimestamp: 2026-01-02T22:00:05-04:00\n")
            + encode_bext(b"2026-06-0600:00:00"),
            "22:00:05-04:00",
        ),
        (
            encode_chunk(b"odd ", b"x") + encode_chunk(b"guan", b"Timestamp:2026-01-02 22:00:05\0"),
            "22:00:05+01:00",
        ),
        (encode_comment(b"Recorded at 22:00:05 02/01/2026 (UTC) by AudioMoth 2"), "22:00:05+00:00"),
        (
            encode_comment(b"Recorded at 22:00:05 02/01/2026 (UTC-3:30) during deployment 5"),
            "22:00:05-03:30",
        ),
    ],
    ids=["bext", "guano", "guano-local", "audiomoth", "audiomoth-offset"],
)
def test_wav_metadata_gives_its_time(tmp_path, trailer, expected):
    assert find_iso_time(write_wav(tmp_path / "a.wav", trailer)) == f"2026-01-02T{expected}"


def test_a_container_gives_its_creation_time(tmp_path):
    with av.open(path := tmp_path / "a.m4a", "w") as container:
        container.metadata["creation_time"] = "2026-01-02T22:00:05Z"
        stream = container.add_stream("aac", rate=16_000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.float32), "fltp", "mono")
        frame.sample_rate = 16_000
        container.mux([*stream.encode(frame), *stream.encode(None)])
    assert find_iso_time(path) == "2026-01-02T22:00:05+00:00"


@pytest.mark.parametrize("text", [b"1970-01-0100:00:05", b"0000-00-0000:00:00", b""])
def test_unset_metadata_falls_back_to_the_name(tmp_path, text):
    path = write_wav(tmp_path / "20260702_220005.wav", encode_bext(text))
    assert find_iso_time(path) == "2026-07-02T22:00:05+02:00"


def test_metadata_that_contradicts_the_name_is_used_with_a_warning(tmp_path):
    comment, warnings = encode_comment(b"Recorded at 22:00:05 02/01/2026 (UTC) by AudioMoth"), []
    expected = "2026-01-02T22:00:05+00:00"
    assert find_iso_time(write_wav(tmp_path / "20260103_033005.wav", comment)) == expected
    path = write_wav(tmp_path / "20250102_220005.wav", comment)
    assert find_iso_time(path, warnings.append) == expected
    assert len(warnings) == 1 and "2025-01-02 22:00:05 by its name" in warnings[0]
    assert find_iso_time(path, origin="name") == "2025-01-02T22:00:05+01:00"


def test_the_modification_time_is_used_only_on_request_and_is_the_end(tmp_path):
    mtime = datetime.fromisoformat("2026-01-02T22:00:05+01:00").timestamp()
    os.utime(path := write_wav(tmp_path / "a.wav"), (mtime, mtime))
    with pytest.raises(TimeError, match="no start time"):
        find_iso_time(path)
    start_time = datetime.fromisoformat(find_iso_time(path, origin="mtime"))
    assert start_time.timestamp() == pytest.approx(mtime - 2, abs=0.01)


@pytest.mark.parametrize("name", ["20251026_023000.wav", "20250330_023000.wav"])
def test_a_time_in_a_clock_change_needs_an_offset(name):
    with pytest.raises(TimeError, match="clock change"):
        find_iso_time(Path(name), origin="name")
    time = find_iso_time(Path(name), origin="name", zone=parse_time_zone("UTC+5:30"))
    assert time.endswith("T02:30:00+05:30")


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        *((parse_time_zone, text) for text in ("Mars/Base", "UTC+99", "Europe", "/x")),
        *((parse_start_time, text) for text in ("2026-01-02", "22:00", "0001-01-01 00:00")),
        *(
            (compile_time_format, text)
            for text in ("%H%M", "%Y%m%d%H%Q", "%Y%m%d%H%H", "%Y%m%d%H%")
        ),
    ],
)
def test_an_invalid_option_is_rejected_with_its_value(parse, text):
    with pytest.raises(SettingsError) as error:
        parse(text)
    assert repr(text) in str(error.value)
