"""The log, clip, command and standard output sinks, under faults and shutdown."""

import ast
import json
import math
import os
import resource
import shlex
import signal
import sqlite3
import stat
import sys
import threading
import time
from contextlib import closing
from datetime import datetime
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from enrollment_samples import change_speed, create_speed_variants
from fakes import ScriptedMicrophone, wait_until
from helpers import (
    compose_speech,
    convert_to_int16,
    detect_events,
    extract_labels,
    generate_noise_floor,
    get_error_line,
    load_demo_phrase,
    parse_json_lines,
    run_cli,
    start_cli,
    stop_process,
    wait_for_json_line,
    write_audio_file,
)
from servers import AudioStreamServer
from tones import generate_tone

import livecls
from livecls.audio.sources.factory import SourceOptions, open_input
from livecls.detection.thresholds import Thresholds
from livecls.outputs import commands, stdout
from livecls.outputs.clips import ClipDirectory
from livecls.outputs.dispatcher import OutputDispatcher
from livecls.outputs.event_log import EventLogOutput
from livecls.outputs.protocols import Output
from livecls.runtime.results import Status
from livecls.runtime.session import Session

STDIN_FLAGS = "--input", "-", "--rate", 16_000


def write_to_stdin(process, audio):
    process.stdin.write(convert_to_int16(audio).tobytes())
    process.stdin.flush()


def read_logged_labels(path):
    with closing(sqlite3.connect(path)) as log:
        return [label for (label,) in log.execute("SELECT label FROM events ORDER BY at")]


def test_logged_events_match_stdout_and_files_are_owner_only(yes_stop_path, tmp_path, model):
    log, clips = tmp_path / "new" / "a?#.db", tmp_path / "clips"
    printed_events = parse_json_lines(
        run_cli("--input", yes_stop_path, "--log", log, "--save-clips", clips)
    )
    logged_events = parse_json_lines(run_cli("history", log, "--json"))
    assert len(printed_events) == 2
    for line, entry in zip(printed_events, logged_events, strict=True):
        assert line.items() <= entry.items()
        assert model.classify(entry["clip"]).top[0].label == line["label"]
    for path in (log, log.parent, clips, *clips.rglob("*")):
        assert stat.S_IMODE(path.stat().st_mode) in (0o600, 0o700)
    assert livecls.teach("again", {"yes": clips / "yes"}).card.taught["yes"].takes == 1


def test_clip_that_is_saved_during_its_update_is_attached_to_its_log_row(
    yes_stop_path, tmp_path, model
):
    log_output = EventLogOutput(log_path := tmp_path / "events.db", pytest.fail)

    class ImmediateClipOutput(Output):
        def handle_update(self, update):
            for event in update.events:
                log_output.attach_clip(event, tmp_path / event.label)

    dispatcher, finished = OutputDispatcher([ImmediateClipOutput(), log_output]), threading.Event()
    downstream = Mock(on_end=lambda error: finished.set())
    source = open_input(yes_stop_path, SourceOptions())
    Session(
        source, [model], dispatcher.create_observer(source, downstream), thresholds=Thresholds()
    ).start()
    assert finished.wait(30)
    dispatcher.close()
    entries = parse_json_lines(run_cli("history", log_path, "--json"))
    assert [entry["clip"] for entry in entries] == [str(tmp_path / "yes"), str(tmp_path / "stop")]


def test_speech_clips_are_opt_in(tmp_path):
    speech_path = write_audio_file(
        tmp_path / "a.wav",
        compose_speech(*[3 * load_demo_phrase("he went on reading")] * 4, pause_s=0.1),
    )
    flags = "--task", "sounds", "--loud", "-40", "--input", speech_path, "--save-clips"
    assert {"speech", "loud"} <= set(
        extract_labels(parse_json_lines(run_cli(*flags, tmp_path / "none")))
    )
    for name, flag in ("only", "--only"), ("named", "--clip-labels"):
        run_cli(*flags, tmp_path / name, flag, "speech")
    clip_directories = {
        path.parent.relative_to(tmp_path).as_posix() for path in tmp_path.glob("*/*/*.wav")
    }
    assert clip_directories == {"only/speech", "named/speech"}


def test_size_limit_evicts_only_the_oldest_owned_clips(tmp_path):
    def add_clip(directory, index):
        time.sleep(0.01)
        return directory.add_clip("dog", datetime.now(), index, bytes(100))

    directory = ClipDirectory(tmp_path, max_bytes=500)
    moved_path, edited_path, *owned_paths = (add_clip(directory, index) for index in range(5))
    (tmp_path / "cat").mkdir()
    user_paths = [
        moved_path.rename(tmp_path / "cat" / moved_path.name),
        edited_path,
        edited_path.with_stem("2020_1_0a0b0c0d"),
    ]
    for path in user_paths[1:]:
        path.write_bytes(bytes(99))
    owned_paths += [add_clip(directory, 5), add_clip(ClipDirectory(tmp_path, max_bytes=300), 6)]
    assert set(tmp_path.glob("*/*")) == {*user_paths, *owned_paths[-3:]}


def test_label_is_escaped_in_commands_directories_and_the_log(tmp_path):
    label = "../$(touch a) `touch b`; 'é=窓'"
    livecls.teach("robot", {label: create_speed_variants("window")})
    script = "import os, sys; print(ascii([os.environ['LIVECLS_LABEL'], sys.stdin.read()]))"
    rule = f"{label}={shlex.join([sys.executable, '-c', script])}"
    path = write_audio_file(tmp_path / "in" / "a.wav", compose_speech(change_speed("window")))
    output_flags = "--on", rule, "--log", "a.db", "--save-clips", "clips"
    result = run_cli("--model", "robot", "--input", path, *output_flags, cwd=path.parent)
    assert ast.literal_eval(result.stderr.decode()) == [label, result.stdout.decode()]
    assert {entry.name for entry in path.parent.iterdir()} == {"a.wav", "a.db", "clips"}
    assert read_logged_labels(path.parent / "a.db") == [label]
    (card,) = parse_json_lines(run_cli("teach", "again", "--from", path.parent / "clips", "--json"))
    assert list(card["taught"]) == [label]


def test_commands_run_sequentially_without_blocking_inference(tmp_path):
    slow_rule = (
        "*=mkdir lock && until test -e go; do sleep 0.02; done; echo $LIVECLS_ID >>done; rmdir lock"
    )
    with start_cli(
        *STDIN_FLAGS, "--on", slow_rule, "--on", "yes,stop=exit 3", cwd=tmp_path
    ) as process:
        write_to_stdin(process, compose_speech("yes", "stop", "yes"))
        events = [wait_for_json_line(process) for _ in range(3)]
        assert extract_labels(events) == ["yes", "stop", "yes"]
        (tmp_path / "go").touch()
        _, stderr = process.communicate()
    assert (tmp_path / "done").read_text().split() == ["1", "2", "3"] and process.returncode == 0
    assert stderr.decode() == "livecls: The command for yes, stop failed with status 3.\n"


@pytest.mark.parametrize("is_shutting_down", [False, True])
def test_slow_command_applies_backpressure_to_a_file(
    is_shutting_down, model, monkeypatch, tmp_path
):
    monkeypatch.setattr(commands, "MAX_QUEUED_EVENTS", 2)
    monkeypatch.chdir(tmp_path)
    rule = commands.CommandRule(
        ["*"], "until test -e go; do sleep 0.02; done; echo $LIVECLS_ID >>done"
    )
    output = commands.CommandOutput(rule, lambda message: None, timeout_s=30, quiet=True)
    output.handle_source_start(SimpleNamespace(live=False), None)
    update = SimpleNamespace(
        captures=(), events=detect_events(model, compose_speech(*["off", "stop"] * 4))
    )
    (producer := threading.Thread(target=output.handle_update, args=(update,))).start()
    producer.join(0.3)
    assert producer.is_alive()
    if is_shutting_down:
        output.release_backpressure()
        wait_until(lambda: not producer.is_alive())
    (tmp_path / "go").touch()
    producer.join()
    output.close(lambda: math.inf)
    if not is_shutting_down:
        assert (tmp_path / "done").read_text().split() == list("12345678")


def test_clip_that_cannot_be_saved_fails_the_run_but_not_other_labels(yes_stop_path, tmp_path):
    (tmp_path / "yes").write_text("A file at the path of the label's directory.")
    result = run_cli("--input", yes_stop_path, "--save-clips", tmp_path)
    assert result.returncode == 1 and b"1 clips could not be saved" in result.stderr
    assert len(list(tmp_path.glob("stop/*.wav"))) == 1


def test_command_timeout_kills_its_process_group(yes_stop_path, tmp_path):
    rule = "yes=(sleep 1; touch late) & sleep 50"
    result = run_cli("--input", yes_stop_path, "--on", rule, "--on-timeout", "0.2", cwd=tmp_path)
    time.sleep(1.2)
    assert b"timed out after 0.2 s" in result.stderr and not (tmp_path / "late").exists()


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_termination_signal_flushes_all_outputs(signal_number, tmp_path):
    output_flags = (
        "--log",
        "a.db",
        "--save-clips",
        "clips",
        "--on",
        "loud=sleep 50",
        "--only",
        "loud",
    )
    with (
        AudioStreamServer() as server,
        start_cli("--input", server.url, *output_flags, cwd=tmp_path) as process,
    ):
        server.put(compose_speech(4 * generate_tone(300, 3), pause_s=0))
        wait_for_json_line(process, type="event")
        assert "1 events pending" in stop_process(process, signal_number)
        end = wait_for_json_line(process, type="end")
    (entry,) = parse_json_lines(run_cli("history", tmp_path / "a.db", "--json"), "event")
    assert entry["end_s"] == end["end_s"] and entry["clip"]
    assert parse_json_lines(run_cli("history", tmp_path / "a.db", "--json", "--table", "levels"))


def test_every_printed_event_is_in_the_log_after_sigkill(tmp_path):
    path = write_audio_file(tmp_path / "a.wav", compose_speech(*["yes", "stop"] * 150))
    with start_cli("--input", path, "--log", tmp_path / "a.db") as process:
        printed_events = [wait_for_json_line(process) for _ in range(20)]
        process.kill()
        printed_events += map(json.loads, process.stdout)
    logged_events = parse_json_lines(run_cli("history", tmp_path / "a.db", "--json"), "event")
    assert [event["time"] for event in printed_events] == [
        event["time"] for event in logged_events[: len(printed_events)]
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="requires prlimit")
def test_events_and_clips_are_buffered_while_the_disk_is_full(tmp_path):
    with start_cli(*STDIN_FLAGS, "--log", "a.db", "--save-clips", "clips", cwd=tmp_path) as process:
        write_to_stdin(process, compose_speech("yes"))
        wait_for_json_line(process)
        wait_until(lambda: list(tmp_path.glob("clips/yes/*.wav")))
        limits = resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
        write_to_stdin(process, compose_speech("stop"))
        assert wait_for_json_line(process)["label"] == "stop"
        warnings = b"".join(process.stderr.readline() for _ in range(2)).decode()
        assert "Cannot write to" in warnings and "Cannot save clips" in warnings
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, limits)
        process.communicate(convert_to_int16(compose_speech("off")).tobytes())
    assert (process.returncode, read_logged_labels(tmp_path / "a.db")) == (
        0,
        ["yes", "stop", "off"],
    )
    clip_labels = [path.parent.name for path in sorted(tmp_path.glob("clips/*/*"))]
    assert clip_labels == ["off", "stop", "yes"]


def test_renamed_log_is_recreated(tmp_path):
    with start_cli(*STDIN_FLAGS, "--log", tmp_path / "a.db") as process:
        write_to_stdin(process, compose_speech("yes"))
        wait_for_json_line(process)
        (tmp_path / "a.db").rename(tmp_path / "old.db")
        process.communicate(convert_to_int16(compose_speech("stop")).tobytes())
    assert (read_logged_labels(tmp_path / "old.db"), read_logged_labels(tmp_path / "a.db")) == (
        ["yes"],
        ["stop"],
    )
    assert not parse_json_lines(run_cli("history", tmp_path / "a.db", "--json", "--only", "yes"))


@pytest.mark.parametrize("stdout_state", ["stalled", "broken_pipe", "closed"])
def test_logging_continues_when_stdout_is_stalled_or_closed(stdout_state, tmp_path):
    log = tmp_path / "a.db"
    options = {"preexec_fn": lambda: os.close(1)} if stdout_state == "closed" else {}
    with (
        AudioStreamServer() as server,
        start_cli("--input", server.url, "--predictions", "--log", log, **options) as process,
    ):
        if stdout_state == "broken_pipe":
            process.stdout.close()
        server.put(generate_noise_floor(1000), compose_speech("yes", pause_s=2))
        wait_until(
            lambda: log.exists() and log.stat().st_size and read_logged_labels(log) == ["yes"]
        )
        if stdout_state == "stalled":
            assert wait_for_json_line(process, type="event")["label"] == "yes"
            server.put(generate_noise_floor(1))
            assert (
                "Read standard output faster"
                in wait_for_json_line(process, state="dropped")["message"]
            )
            server.put(generate_noise_floor(100))
        assert ("Cannot print" in stop_process(process)) == (stdout_state == "broken_pipe")


def test_stdout_overflow_drops_oldest_lines_and_reports_their_count(monkeypatch, capfd):
    monkeypatch.setattr(stdout, "MAX_QUEUED_LINES", 4)
    can_write = threading.Event()
    output = stdout.JsonLinesOutput(
        include_predictions=True, before_write=can_write.wait, on_failure=pytest.fail
    )
    output.handle_source_start(ScriptedMicrophone(), None)
    for index in range(20):
        output.handle_status(Status("listening", str(index)))
    can_write.set()
    output.close(lambda: math.inf)
    notice, *lines = (json.loads(line)["message"] for line in capfd.readouterr().out.splitlines())
    assert notice.startswith(f"Dropped {20 - len(lines)} lines") and lines[-1] == "19"


def test_unsupported_log_file_is_rejected_and_unmodified(yes_stop_path, tmp_path):
    (notes_path := tmp_path / "notes.txt").write_text("Some notes of mine, which are no database.")
    run_cli("--input", yes_stop_path, "--log", newer_path := tmp_path / "newer.db")
    for path, sql in (
        (newer_path, "PRAGMA user_version = 2"),
        (tmp_path / "b.db", "CREATE TABLE a (b)"),
    ):
        with closing(sqlite3.connect(path)) as database:
            database.execute(sql)
    for path, expected_message in (
        (notes_path, "not a livecls"),
        (tmp_path / "b.db", "not a"),
        (newer_path, "Upgrade"),
    ):
        original_bytes = path.read_bytes()
        assert expected_message in get_error_line(run_cli("--input", yes_stop_path, "--log", path))
        assert (
            expected_message in get_error_line(run_cli("history", path))
            and path.read_bytes() == original_bytes
        )
