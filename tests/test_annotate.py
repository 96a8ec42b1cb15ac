"""`livecls annotate`: label files, resuming, the log and clips."""

import csv
import json
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from itertools import pairwise
from pathlib import Path, PurePath

import numpy as np
import pytest
from helpers import (
    REPOSITORY_ROOT,
    compose_speech,
    parse_json_lines,
    run_cli,
    write_audio_file,
)
from media import generate_tone, write_tracks

from livecls.annotation.analysis import Analyzer
from livecls.annotation.formats import LABEL_FORMATS, RecordingProperties
from livecls.annotation.messages import EventRow
from livecls.annotation.naming import assign_label_stems
from livecls.annotation.recordings import Recording
from livecls.annotation.result_store import open_result_store
from livecls.cli.main import dispatch_command

TIMED_NAME = "20260102_220000.wav"
FAST_MODEL = "--model", "coscov"


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_command(capsys):
    """Return a function that runs the CLI in-process, asserts its status, and returns its text."""

    def run(*arguments, status=0):
        actual_status = dispatch_command(list(map(str, arguments)))
        output = capsys.readouterr()
        assert actual_status == status, output.err
        return output.err if status else output.out

    return run


@pytest.fixture
def annotate(run_command):
    def run(*arguments, status=0):
        model = () if "--model" in arguments else FAST_MODEL
        flags = "--out", "out", "--jobs", 1, "--timezone", "UTC+1", *model
        return run_command("annotate", *flags, *arguments, status=status)

    return run


@pytest.fixture
def analyzed_names(monkeypatch):
    """The name of each recording that has been analyzed."""
    names, run_job = [], Analyzer.run_job
    monkeypatch.setattr(
        Analyzer, "run_job", lambda self, job: names.append(job.path.name) or run_job(self, job)
    )
    return names


def write_speech(path, *phrases):
    return write_audio_file(Path(path).absolute(), compose_speech(*phrases))


def read_labels(path):
    return [line.split("\t")[2] for line in Path(path).read_text().splitlines()]


def query_log(sql):
    with closing(sqlite3.connect("log.db")) as connection:
        return connection.execute(sql).fetchall()


def read_with_crowsetta(path, label_format):
    """Return (onset, offset, label) for each row."""
    import crowsetta

    reader = {"audacity": "aud-seq", "raven": "raven", "csv": "simple-seq"}[label_format]
    annotation = crowsetta.Transcriber(format=reader).from_file(path).to_annot()
    if label_format == "raven":
        return [(box.onset, box.offset, box.label) for box in annotation.bboxes]
    return [(item.onset_s, item.offset_s, item.label) for item in annotation.seq.segments]


def test_crowsetta_reads_the_events_of_the_json_output_from_each_format(run_command):
    shutil.copy(REPOSITORY_ROOT / "tests" / "fixtures" / "audio.flac", "day.flac")
    Path("loud.toml").write_text("loud = -30")
    flags = "--config", "loud.toml", "--threshold", 0.3
    lines = parse_json_lines(run_cli("--input", "day.flac", "--task", "sounds", "--json", *flags))
    spans = {line["id"]: (line["start_s"], line["end_s"], line["label"]) for line in lines}
    expected = sorted(spans.values(), key=lambda span: span[0])
    assert any(first[1] > second[0] for first, second in pairwise(expected))
    names = {"audacity": "day.txt", "raven": "day.Table.1.selections.txt", "csv": "day.csv"}
    for label_format, name in names.items():
        run_command("annotate", "day.flac", "--format", label_format, "--out", "out", *flags)
        assert read_with_crowsetta(Path("out", name), label_format) == expected


@pytest.mark.parametrize("label_format", LABEL_FORMATS)
def test_labels_stay_text_and_an_instant_is_readable(label_format):
    events = [EventRow(1, "m", '=a,"窓"\tb', 0.5, 0.0, 0.0, 1.0)]
    suffix, render_lines = LABEL_FORMATS[label_format]
    text = "".join(render_lines(events, RecordingProperties("a\n.wav", 1, 8000)))
    Path(f"a{suffix}").write_bytes(text.encode())
    ((_, _, label),) = read_with_crowsetta(f"a{suffix}", label_format)
    assert label == ('\'=a,"窓"\tb' if label_format == "csv" else '=a,"窓"\\tb')


def test_the_last_scene_ends_with_the_recording(annotate):
    write_audio_file(Path("a.wav"), np.zeros(160_000))
    annotate("a.wav", "--model", "asnet", "--format", "csv")
    (row,) = csv.DictReader(Path("out/a.csv").read_text().splitlines())
    assert (row["label"], row["offset_s"], row["file"]) == ("quiet", "10.000", "a.wav")


def test_only_a_changed_recording_option_or_model_is_analyzed_again(annotate, analyzed_names):
    write_speech("in/a.wav", "yes", "stop")
    write_speech("in/b.wav", "stop")
    annotate("in")
    Path("out/a.txt").unlink()
    assert "Reused the analysis of 2 recordings" in annotate("in")
    assert (analyzed_names, read_labels("out/a.txt")) == (["a.wav", "b.wav"], ["yes", "stop"])
    write_speech("in/b.wav", "yes")
    annotate("in")
    assert (analyzed_names[2:], read_labels("out/b.txt")) == (["b.wav"], ["yes"])
    annotate("in/a.wav", "--only", "stop")
    assert read_labels("out/a.txt") == ["stop"]
    annotate("in/a.wav", "--only", "stop", "--model", "bcnn")
    assert analyzed_names[3:] == ["a.wav", "a.wav"]


def test_an_interrupted_run_keeps_finished_recordings(annotate, analyzed_names, monkeypatch):
    write_speech("in/a.wav", "yes", "stop", "yes")
    write_speech("in/b.wav", "stop", "yes")
    run_job = Analyzer.run_job

    def run_until_first_event(self, job):
        with closing(run_job(self, job)) as messages:
            for message in messages:
                yield message
                if job.path.name == "b.wav" and isinstance(message, EventRow):
                    raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Analyzer, "run_job", run_until_first_event)
        annotate("in")
    assert not Path("out/b.txt").exists()
    annotate("in")
    assert analyzed_names == ["a.wav", "b.wav", "b.wav"]
    assert read_labels("out/b.txt") == ["stop", "yes"]


def test_an_edited_label_file_is_replaced_only_with_overwrite(annotate):
    write_speech("a.wav", "yes", "stop")
    annotate("a.wav")
    Path("out/a.txt").write_text("1\t2\tmine\n")
    assert "Kept 1 edited label file" in annotate("a.wav")
    assert re.search("a.txt was edited.*--overwrite", annotate("a.wav", "--only", "yes", status=1))
    Path("out/.livecls-annotate.db").unlink()
    assert "a.txt already exists" in annotate("a.wav", status=1)
    assert read_labels("out/a.txt") == ["mine"]
    annotate("a.wav", "--overwrite")
    assert read_labels("out/a.txt") == ["yes", "stop"]


def test_a_log_is_never_replaced_by_a_label_file(annotate):
    write_speech(TIMED_NAME, "yes")
    error = annotate(TIMED_NAME, "--log", "out/20260102_220000.txt", "--overwrite", status=1)
    assert "is a log" in error


def test_equal_stems_get_distinct_files_that_later_runs_keep(annotate):
    write_speech("a/day.wav", "yes")
    write_speech("b/day.wav", "stop")
    annotate("a")
    annotate("b")
    write_speech("a/deep/day.wav", "stop")
    write_audio_file(Path("a/day.flac"), compose_speech("stop", "yes"), codec="flac")
    annotate("a", "b/day.wav", "a/day.wav")
    assert {path.as_posix(): read_labels(path) for path in Path("out").rglob("*.txt")} == {
        "out/day.txt": ["yes"],
        "out/b/day.txt": ["stop"],
        "out/deep/day.txt": ["stop"],
        "out/day.flac.txt": ["stop", "yes"],
    }


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ("/x/a.wav /y/b.wav", "a b"),
        ("/x/a.wav /x/a.mp3", "a.wav a.mp3"),
        ("/x/s/a.wav /y/s/A.mp3", "x/s/a y/s/A"),
        ("/x/a.wav /x/A.wav", "x/a.wav x/A.wav-2"),
        ("/x/a.wav /x/a.mp3 /x/a.wav.flac", "x/a.wav a.mp3 x/a.wav-2"),
    ],
)
def test_colliding_stems_are_extended_until_unique(paths, expected):
    recordings = [
        Recording(path, PurePath(path.name), 0, 0, b"") for path in map(Path, paths.split())
    ]
    stems = assign_label_stems(recordings, {})
    assert [stems[recording.path] for recording in recordings] == expected.split()


def test_invalid_recordings_are_reported_and_the_rest_are_annotated(annotate):
    content = write_speech("in/good.wav", "yes", "stop").read_bytes()
    Path("in/cut.wav").write_bytes(content[:80_000])
    Path("in/text.wav").write_text("text")
    for _ in range(2):
        error = annotate("in", "missing.wav", status=1)
        assert "cut.wav is damaged" in error and "missing.wav (No such" in error
        assert re.search(r"Cannot decode \S+text.wav", error)
    assert (read_labels("out/good.txt"), read_labels("out/cut.txt")) == (["yes", "stop"], ["yes"])
    assert not Path("out/text.txt").exists()
    assert "one recording, got 3" in annotate("in", "--start-time", "2026-01-02 22:00", status=1)


def test_a_concurrent_run_on_the_same_directory_is_rejected(annotate):
    write_speech("a.wav", "yes")
    annotate("a.wav")
    with open_result_store(Path("out")):
        assert "Another `livecls annotate`" in annotate("a.wav", status=1)


def test_the_log_has_the_recording_time_and_source_without_duplicates(annotate, run_command):
    path = write_speech(f"in/{TIMED_NAME}", "yes", "stop")
    annotate("in", "--log", "log.db", "--save-clips", "clips")
    content = Path("log.db").read_bytes()
    annotate("in", "--log", "log.db", "--save-clips", "clips", "--out", "other")
    annotate("in", "--log", "log.db", "--out", "third")
    assert Path("log.db").read_bytes() == content
    events = list(map(json.loads, run_command("history", "log.db", "--json").splitlines()))
    assert [(event["label"], event["source"]) for event in events] == [
        ("yes", str(path)),
        ("stop", str(path)),
    ]
    assert [event["time"] for event in events] == [
        f"2026-01-02T22:00:{event['at_s']:06.3f}+01:00" for event in events
    ]
    assert {Path(event["clip"]) for event in events} == set(Path.cwd().glob("clips/*/*.wav"))
    summary = run_command("history", "log.db", "--only", "yes")
    assert "with no gap" in summary and re.search(rf" s +1 +{re.escape(str(path))}", summary)
    run_command("history", "log.db", "--html", "a.html")
    page = Path("a.html").read_text("utf-8")
    assert f"{TIMED_NAME} at 0:00:02" in page and page.count("<audio") == 2
    shutil.rmtree("clips")
    annotate("in", "--log", "log.db", "--save-clips", "clips")
    assert all(Path(event["clip"]).exists() for event in events)


def test_the_log_follows_a_changed_option_time_or_path(annotate, analyzed_names):
    def assert_log_equals(*expected):
        sql = "SELECT label, substr(time, 1, 13), source FROM events JOIN runs ON runs.id = run"
        assert sorted(query_log(sql)) == [
            (*row[:2], str(Path(row[2]).absolute())) for row in expected
        ]
        for table in "runs", "listening", "levels":
            assert query_log(f"SELECT count(*) FROM {table}") == [(len(expected),)]

    flags = "--log", "log.db", "--only", "yes", "--start-time"
    write_speech("a/day.wav", "yes", "stop")
    annotate("a", "--log", "log.db", "--start-time", "2026-01-02 22:00")
    annotate("a", *flags, "2026-01-02 22:00")
    assert_log_equals(("yes", "2026-01-02T22", "a/day.wav"))
    Path("a").rename("b")
    annotate("b", *flags, "2026-01-03 08:00")
    assert_log_equals(("yes", "2026-01-03T08", "b/day.wav"))
    assert len(analyzed_names) == 2 and not Path("out/b").exists()
    write_speech("b/day.wav", "stop", "yes")  # An edit of the same recording.
    annotate("b", *flags, "2026-01-03 08:00")
    shutil.copytree("b", "c")
    annotate("c", *flags, "2026-01-03 08:00")
    write_speech("b/day.wav", "yes")  # A new recording under the same name.
    annotate("b", *flags, "2026-01-04 08:00")
    assert_log_equals(
        ("yes", "2026-01-03T08", "b/day.wav"),
        ("yes", "2026-01-03T08", "c/day.wav"),
        ("yes", "2026-01-04T08", "b/day.wav"),
    )


def test_a_recording_without_a_time_is_labelled_but_not_logged(annotate, analyzed_names):
    write_speech(name := "01-02-2026 22-00-00.wav", "yes")
    assert re.search("Not logged: .* could mean", annotate(name, "--log", "log.db", status=1))
    assert read_labels("out/01-02-2026 22-00-00.txt") == ["yes"]
    assert query_log("SELECT * FROM events") == []
    annotate(name, "--log", "log.db", "--time-format", "%d-%m-%Y %H-%M-%S")
    assert query_log("SELECT substr(time, 1, 10) FROM events") == [("2026-02-01",)]
    assert analyzed_names == [name]


def test_a_timestamp_gap_is_not_logged_as_listening(annotate, run_command):
    write_tracks(Path("a.mka"), [[(0, generate_tone(1)), (30, generate_tone(1))]])
    annotate("a.mka", "--log", "log.db", "--start-time", "2026-01-02 22:00")
    gap = json.loads(run_command("history", "log.db", "--json", "--table", "gaps"))
    assert gap["length_s"] == pytest.approx(27, abs=0.1) and "timestamps" in gap["cause"]


def test_outputs_in_the_settings_file_are_not_used(annotate):
    Path("a.toml").write_text('log = "log.db"\nsave_clips = "clips"\non = ["*=echo > ran"]')
    write_speech(TIMED_NAME, "yes")
    annotate(TIMED_NAME, "--config", "a.toml")
    assert {path.name for path in Path().iterdir()} - {"home"} == {"a.toml", TIMED_NAME, "out"}


def test_clips_are_not_annotated_and_their_eviction_is_reported(annotate):
    write_speech("a.wav", "yes", "stop")
    for _ in range(2):
        summary = annotate(".", "--save-clips", "clips", "--clips-mb", 0.001)
        assert "in 1 recording" in summary and "1 clip exceeded --clips-mb" in summary
    assert "is in the --save-clips" in annotate("clips", "--save-clips", "clips", status=1)


def test_worker_processes_annotate_without_importing_torch():
    write_speech("in/a.wav", "yes")
    write_speech("in/b.wav", "stop")
    command = [sys.executable, "-X", "importtime", "-m", "livecls", "annotate", "in", *FAST_MODEL]
    flags = "--out", "out", "--jobs", "2"
    result = subprocess.run([*command, *flags], capture_output=True, text=True, check=True)
    modules = [line.split("|")[-1].strip() for line in result.stderr.splitlines()]
    assert modules.count("onnxruntime") == 3 and "torch" not in modules
    assert (read_labels("out/a.txt"), read_labels("out/b.txt")) == (["yes"], ["stop"])
