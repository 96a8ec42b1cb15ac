"""`livecls history`: totals, gaps, filters, time parsing and exports."""

import csv
import io
import os
import re
from contextlib import closing
from datetime import datetime

import numpy as np
import pytest
from helpers import (
    RATE_HZ,
    extract_labels,
    get_error_line,
    parse_json_lines,
    run_cli,
    write_audio_file,
)

from livecls.errors import SettingsError
from livecls.event_store.schema import open_writable_log
from livecls.history.times import format_iso_time, parse_time_range

UNSAFE_LABEL = "=<b>[red]'窓"
TIME_ZONE = "CET-1CEST,M3.5.0,M10.5.0/3"


def parse_march_time(text):
    return datetime.fromisoformat(f"2020-03-{text}").timestamp()


@pytest.fixture
def log_path(tmp_path):
    """A format 1 log of two evenings around the start of daylight saving time."""
    events = [
        (parse_march_time("28T22:00+01"), "dog", 30),
        (parse_march_time("28T23:50+01"), "rain", 1800),
        (parse_march_time("29T00:30+01"), "dog", 90),
        (parse_march_time("29T23:30+02"), UNSAFE_LABEL, 6),
        (parse_march_time("30T00:10+02"), "dog", 12),
    ]
    listening_intervals = [
        (parse_march_time("28T21:00+01"), parse_march_time("29T01:00+01"), 1),
        (parse_march_time("29T01:10+01"), parse_march_time("29T01:30+01"), 1),
        (parse_march_time("29T22:00+02"), parse_march_time("30T01:00+02"), 2),
    ]
    with closing(open_writable_log(path := tmp_path / "a.db")) as database, database:
        database.executemany(
            "INSERT INTO events VALUES (?, ?, 1, 1, 'm', ?, 0.9, 0, 1, ?, ?)",
            [
                (timestamp, format_iso_time(timestamp), label, duration_s, __file__)
                for timestamp, label, duration_s in events
            ],
        )
        database.executemany("INSERT INTO listening VALUES (?, ?, ?)", listening_intervals)
        runs = [
            (1, listening_intervals[0][0], listening_intervals[1][1] + 60),
            (2, *listening_intervals[2][:2]),
        ]
        database.executemany("INSERT INTO runs VALUES (?, ?, ?, 'desk')", runs)
        database.execute("INSERT INTO labels VALUES ('cat')")
        status_row = parse_march_time("29T01:00:02+01"), "Device unplugged. Reconnect it."
        database.execute("INSERT INTO statuses VALUES (?, 1, 'disconnected', ?)", status_row)
    return path


def test_counts_and_durations_are_binned_by_local_day(log_path):
    days = parse_json_lines(
        run_cli(
            "history", log_path, "--json", "--table", "days", env=os.environ | {"TZ": TIME_ZONE}
        )
    )
    assert {(row["day"][-2:], row["label"]): (row["events"], row["minutes"]) for row in days} == {
        ("28", "dog"): (1, 0.5),
        ("28", "rain"): (1, 10),
        ("29", "dog"): (1, 1.5),
        ("29", "rain"): (0, 20),
        ("29", UNSAFE_LABEL): (1, 0.1),
        ("30", "dog"): (1, 0.2),
    }


def test_gaps_are_distinguished_from_intervals_without_events(log_path):
    lines = parse_json_lines(run_cli("history", log_path, "--json"))
    assert [line["type"] for line in lines] == [*["event"] * 3, *["gap"] * 3, "event", "event"]
    gaps = [(line["length_s"], line["cause"]) for line in lines[3:6]]
    assert gaps == [(600, "Device unplugged"), (60, "paused"), (19.5 * 3600 - 60, "not running")]
    stdout = run_cli("history", log_path, env=os.environ | {"TZ": TIME_ZONE}).stdout.decode()
    assert "5 events. Listened for 7.3 h, and not for 19.7 h" in stdout and UNSAFE_LABEL in stdout
    assert re.search("listening +━+╱?╳+╱?━+", stdout) and re.search(
        "dog +·+█·+█·* +·+█·+ 3", stdout
    )
    assert (
        "nothing heard"
        in run_cli("history", log_path, "--only", "cat").stdout.decode().split("By day")[1]
    )
    assert (
        parse_json_lines(run_cli("history", log_path, "--since", "2h", "--json"))[0]["cause"]
        == "not running"
    )


def test_label_and_time_filters_select_events(log_path):
    def query_labels(*flags):
        return extract_labels(
            parse_json_lines(
                run_cli("history", log_path, "--json", *flags, env=os.environ | {"TZ": TIME_ZONE}),
                "event",
            )
        )

    assert query_labels("--only", f"Rain,{UNSAFE_LABEL}") == ["rain", UNSAFE_LABEL]
    assert query_labels("--since", "2020-03-29", "--until", "2020-03-29") == ["dog", UNSAFE_LABEL]
    assert query_labels("--only", "dog", "--until", "2020-03-28 22:01") == ["dog"]
    assert "Did you mean 'dog'" in get_error_line(run_cli("history", log_path, "--only", "dgo"))
    assert "does not exist" in get_error_line(run_cli("history", log_path.with_name("missing.db")))
    assert "livecls history FILE" in get_error_line(run_cli("history"))


@pytest.mark.parametrize(
    ("since", "until", "expected_start", "expected_end"),
    [
        ("last night", "Last  Night", "09T21:00", "10T08:00"),
        ("22:00", "7:00", "09T22:00", "10T07:00"),
        ("last night", None, "09T21:00", "10T08:00"),
        ("9:00", "17:00", "10T09:00", "10T17:00"),
        ("8:30", "1h ago", "10T08:30", "10T11:00"),
        ("3 days", "yesterday", "07T12:00", "10T00:00"),
    ],
)
def test_relative_time_expressions_are_parsed(since, until, expected_start, expected_end):
    assert parse_time_range(since, until, datetime(2020, 3, 10, 12)) == (
        parse_march_time(expected_start),
        parse_march_time(expected_end),
    )


@pytest.mark.parametrize("since", ["soon", "25:00", "1 month", "9" * 20 + "d", "2020-03-11"])
def test_invalid_time_ranges_are_rejected(since):
    with pytest.raises(SettingsError):
        parse_time_range(since, "today", datetime(2020, 3, 10, 12))


def test_exports_escape_labels_and_embed_only_clip_files(log_path, tmp_path):
    output_flags = "--csv", tmp_path / "a.csv", "--html", tmp_path / "a.html"
    assert run_cli("history", log_path, *output_flags).returncode == 0
    text = (tmp_path / "a.csv").read_bytes().decode("utf-8-sig")
    labels = extract_labels(csv.DictReader(io.StringIO(text)))
    assert labels == ["dog", "rain", "dog", f"'{UNSAFE_LABEL}", "dog"]
    assert run_cli("history", log_path, "--csv").stdout.decode() == text
    page = (tmp_path / "a.html").read_text("utf-8")
    assert "&lt;b&gt;" in page and "<b>" not in page and "<audio" not in page
    assert "--overwrite" in get_error_line(run_cli("history", log_path, *output_flags))
    assert "is a log" in get_error_line(
        run_cli("history", log_path, "--html", log_path, "--overwrite")
    )


def test_report_embeds_clips_of_the_log_in_the_settings(yes_stop_path, tmp_path):
    (config_path := tmp_path / "a.toml").write_text('log = "a.db"\nsave_clips = "clips"')
    run_cli("--input", yes_stop_path, "--config", config_path)
    run_cli("history", "--config", config_path, "--html", tmp_path / "a.html")
    assert (tmp_path / "a.html").read_text("utf-8").count('src="data:audio/wav;base64,UklGR') == 2


def test_mean_and_peak_levels_are_logged_per_minute(tmp_path):
    sine = np.sin(np.arange(60 * RATE_HZ) * 0.2)
    run_cli(
        "--input",
        write_audio_file(tmp_path / "a.wav", np.r_[0.1 * sine, 0.5 * sine]),
        "--log",
        tmp_path / "a.db",
    )
    rows = parse_json_lines(run_cli("history", tmp_path / "a.db", "--json", "--table", "levels"))
    assert sum(row["length_s"] for row in rows) == 120
    boundary_levels = [(row["mean_db"], row["peak_db"]) for row in (rows[0], rows[-1])]
    # A wall-clock minute boundary during the run adds a row.
    assert boundary_levels[0] == (-23, -20) or len(rows) > 2
    assert boundary_levels[1][1] == -6


def test_csv_export_does_not_overwrite_a_log(tmp_path):
    for name in "ab":
        open_writable_log(tmp_path / name).close()
    original_bytes = (tmp_path / "b").read_bytes()
    result = run_cli("history", tmp_path / "a", "--csv", tmp_path / "b", "--overwrite")
    assert "is a log" in get_error_line(result) and (tmp_path / "b").read_bytes() == original_bytes
