"""The CLI as a subprocess: output formats, input sources, signals and error messages."""

import json
import os
import signal
import subprocess
from contextlib import suppress
from datetime import datetime
from importlib.util import find_spec

import numpy as np
import pytest
from helpers import (
    CLI_COMMAND,
    compose_speech,
    convert_to_int16,
    extract_labels,
    generate_noise_floor,
    get_error_line,
    list_imported_modules,
    load_demo_phrase,
    parse_json_lines,
    run_cli,
    start_cli,
    write_audio_file,
)

from livecls.audio.wav import encode_pcm_wav


def test_event_and_prediction_lines_have_the_documented_fields(yes_stop_path):
    lines = parse_json_lines(
        run_cli("--model", "vqccm", "--input", yes_stop_path, "--predictions", "--top-k", 3)
    )
    events = [line for line in lines if line["type"] == "event"]
    predictions = [line for line in lines if line["type"] == "prediction"]
    assert extract_labels(events) == ["yes", "stop"]
    assert set(events[0]) == set("type id model label confidence start_s end_s at_s time".split())
    assert datetime.fromisoformat(events[0]["time"]).tzinfo is not None
    assert set(predictions[0]) == {"type", "model", "at_s", "top", "cmc"}
    assert len(predictions) == len(compose_speech("yes", "stop")) // 1280
    assert {(len(line["top"]), len(line["cmc"])) for line in predictions} == {(3, 3)}
    assert [line["at_s"] for line in lines] == sorted(line["at_s"] for line in lines)


def test_demo_audio_produces_keyword_events():
    labels = extract_labels(parse_json_lines(run_cli("--demo")))
    assert labels[:2] == ["yes", "stop"] and len(labels) >= 6


def test_stdin_accepts_a_container_or_raw_pcm(yes_stop_path, tmp_path):
    mp3_path = write_audio_file(
        tmp_path / "a.mp3", compose_speech("yes", "stop"), codec="libmp3lame", rate_hz=44_100
    )
    raw_pcm = convert_to_int16(compose_speech("yes", "stop")).tobytes()
    for flags, audio in (
        ([], yes_stop_path.read_bytes()),
        ([], mp3_path.read_bytes()),
        (["--rate", 16000], raw_pcm),
    ):
        result = run_cli("--input", "-", *flags, stdin=audio)
        assert extract_labels(parse_json_lines(result)) == ["yes", "stop"]
    assert "--rate" in get_error_line(run_cli("--input", "-", stdin=raw_pcm))


@pytest.mark.skipif(os.name == "nt", reason="Unix signals")
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_open_stdin_pipe_emits_events_before_eof_and_exits_on_signal(signal_number):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*CLI_COMMAND, "--input", "-", "--rate", "16000"], **pipes) as process:
        process.stdin.write(convert_to_int16(compose_speech("yes", pause_s=0.7)).tobytes())
        process.stdin.flush()
        assert json.loads(process.stdout.readline())["label"] == "yes"
        process.send_signal(signal_number)
        assert (process.wait(30), process.stderr.read()) == (0, b"")


def test_closed_stdout_pipe_exits_with_0_and_empty_stderr(tmp_path):
    audio_path = write_audio_file(tmp_path / "a.wav", generate_noise_floor(120))
    command = [*CLI_COMMAND, "--predictions", "--input", audio_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.wait(30), process.stderr.read()) == (0, b"")


@pytest.mark.skipif(os.name == "nt", reason="needs a Unix terminal")
def test_long_file_writes_progress_to_stderr_and_only_json_to_stdout(tmp_path):
    audio = np.concatenate(
        (convert_to_int16(compose_speech("yes")), np.zeros(1800 * 16_000, np.int16))
    )
    (path := tmp_path / "a.wav").write_bytes(encode_pcm_wav(audio, 16_000))
    (parent_fd, child_fd), terminal_output = os.openpty(), b""
    options = {"stderr": child_fd, "env": os.environ | {"TERM": "xterm"}}
    with start_cli("--input", path, "--on", "yes=exit 3", **options) as process:
        os.close(child_fd)
        with suppress(OSError):
            while chunk := os.read(parent_fd, 65536):
                terminal_output += chunk
        assert extract_labels(map(json.loads, process.stdout)) == ["yes"] and process.wait() == 0
    os.close(parent_fd)
    assert (
        b"Listening" in terminal_output
        and b"100%" in terminal_output
        and b"failed with status 3" in terminal_output
    )


def test_invalid_input_prints_a_one_line_error(tmp_path):
    (tmp_path / "notes.wav").write_text("not audio")
    (tmp_path / "empty.mp3").touch()
    for input_path, expected_hint in (
        ("missing\n.wav", "does not exist"),
        (tmp_path / "notes.wav", "Give an audio file"),
        (tmp_path / "empty.mp3", "Give an audio file"),
        (tmp_path, "livecls classify"),
    ):
        assert expected_hint in get_error_line(run_cli("--input", input_path))


def test_missing_portaudio_names_the_package_and_allows_file_input(tmp_path, yes_stop_path):
    (tmp_path / "sounddevice.py").write_text("raise OSError('PortAudio library not found')")
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    assert "libportaudio2" in get_error_line(run_cli(env=env))
    assert "libportaudio2" in get_error_line(run_cli("devices", env=env))
    result = run_cli("--input", yes_stop_path, env=env)
    assert extract_labels(parse_json_lines(result)) == ["yes", "stop"]


def test_missing_microphone_hint_depends_on_configured_outputs(tmp_path):
    (tmp_path / "sounddevice.py").write_text(
        "class default: device = -1, -1\nquery_hostapis = query_devices = tuple"
    )
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    assert "--demo" in get_error_line(run_cli(env=env))
    assert "--wait" in get_error_line(run_cli("--log", tmp_path / "a.db", env=env))


@pytest.mark.parametrize(
    ("arguments", "expected_hint"),
    [
        ("--top-k 0", "above 0"),
        ("--demo --input a", "not allowed with"),
        ("clasify", "'classify'"),
        ("demo", "livecls --demo"),
        ("speech.wav", "--input"),
        ("--modle bcnn", "--model?"),
        ("--json classify a.wav", "comes first"),
    ],
)
def test_usage_error_exits_with_2_and_suggests_a_correction(arguments, expected_hint):
    result = run_cli(*arguments.split())
    assert result.returncode == 2 and expected_hint in result.stderr.decode().splitlines()[0]


@pytest.mark.parametrize(
    ("line", "expected_completion"),
    [
        ("livecls hi", "history"),
        ("livecls classify --top", "--top-k"),
        ("livecls --model bcnn-s", "bcnn-sounds"),
        ("livecls --task sounds --only cat,roo", "cat,rooster"),
    ],
)
def test_shell_completion_returns_the_matching_candidate(tmp_path, line, expected_completion):
    completion_variables = {"_ARGCOMPLETE": "1", "COMP_LINE": line, "COMP_POINT": str(len(line))}
    run_cli(
        env=os.environ
        | completion_variables
        | {"_ARGCOMPLETE_STDOUT_FILENAME": str(tmp_path / "completions")}
    )
    assert (tmp_path / "completions").read_text().strip() == expected_completion


@pytest.mark.parametrize("except_clause", ["", "\nexcept KeyboardInterrupt: raise ImportError"])
def test_sigint_during_import_exits_with_130_and_empty_stderr(tmp_path, except_clause):
    code = f"import signal\ntry: signal.raise_signal(signal.SIGINT){except_clause}\nfinally: pass"
    (tmp_path / "numpy.py").write_text(code)
    (tmp_path / "sitecustomize.py").write_text(  # Background jobs inherit SIG_IGN for SIGINT.
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    )
    result = run_cli("--demo", env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert (result.returncode, result.stderr) == (130, b"")


def test_missing_extra_error_includes_the_install_command(tmp_path):
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError(name='torch')")
    error_line = get_error_line(
        run_cli("train", tmp_path, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    )
    installer = "-m pip install" if find_spec("pip") else "uv pip install --python"
    assert installer in error_line and "livecls[train]" in error_line


def test_classify_recurses_into_directories_and_continues_after_an_invalid_clip(tmp_path):
    write_audio_file(tmp_path / "b" / "[x] ü.WAV", load_demo_phrase("yes"))
    write_audio_file(tmp_path / "c.flac", load_demo_phrase("stop"), codec="flac")
    for filename in ("a.wav", ".DS_Store", "._c.flac", "notes.txt"):
        (tmp_path / filename).write_text("not audio")
    result = run_cli("classify", "--json", tmp_path)
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    actual = [(line["type"], line["file"], line["top"][0]["label"]) for line in lines]
    assert actual == [
        ("clip", str(tmp_path / "b" / "[x] ü.WAV"), "yes"),
        ("clip", str(tmp_path / "c.flac"), "stop"),
    ]
    (error_line,) = result.stderr.decode().splitlines()
    assert result.returncode == 1 and "a.wav" in error_line


def test_unused_dependencies_are_not_imported(yes_stop_path):
    imported_modules = list_imported_modules("--input", yes_stop_path, "--compute", "cpu")
    assert "onnxruntime" in imported_modules
    assert not imported_modules & {"torch", "librosa", "scipy", "textual", "livecls.training"}
    assert not list_imported_modules("--help") & {"numpy", "onnxruntime", "sounddevice", "rich"}


@pytest.mark.skipif(os.name == "nt", reason="the benchmark needs Unix")
def test_bench_reports_cpu_load_and_peak_memory_within_the_limit():
    measurement, _ = parse_json_lines(run_cli("bench", "--model", "vqccm", "--no-peers", "--json"))
    assert measurement["name"] == "vqccm" and measurement["core_share"] > 0
    assert 20 < measurement["peak_mib"] < 150
