"""The event log across copies, renames, crashes, readers and read-only directories."""

import ctypes
import json
import math
import os
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial

import pytest
from fakes import wait_until
from helpers import (
    compose_speech,
    convert_to_int16,
    extract_labels,
    get_error_line,
    parse_json_lines,
    run_cli,
    start_cli,
    wait_for_json_line,
)

from livecls.errors import LogError
from livecls.event_store import queries
from livecls.event_store.reader import LogReader
from livecls.event_store.schema import open_writable_log
from livecls.event_store.writer import LogWriter

pytestmark = pytest.mark.skipif(os.name == "nt", reason="renames files that are open")

INSERT_EVENT = "INSERT INTO events VALUES (?1, 't', 1, ?1, 'm', 'dog', 0.9, 0, 1, 1, NULL)"
CRASH_SCRIPTS = {
    # Earlier versions used WAL mode: event 3 is committed, but only to the -wal file.
    "-wal": f"log.execute('PRAGMA journal_mode = WAL'); log.execute({INSERT_EVENT!r}, (3,))",
    # Event 3 is committed. The next transaction has already overwritten pages in the file.
    "-journal": f"log.execute({INSERT_EVENT!r}, (3,)); "
    "log.executescript('PRAGMA cache_size = 1; BEGIN; DELETE FROM events'); "
    f"log.executemany({INSERT_EVENT!r}, zip(range(10, 5000)))",
}


@pytest.fixture
def log_path(tmp_path):
    """A log with events 1 and 2, the only file in its directory."""
    with closing(open_writable_log(path := tmp_path / "logs" / "home.db")) as log, log:
        log.executemany(INSERT_EVENT, [(1,), (2,)])
    return path


def read_column(path, column="id"):
    with closing(sqlite3.connect(path)) as log:
        assert log.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return [value for (value,) in log.execute(f"SELECT {column} FROM events ORDER BY at")]


def read_history_ids(path, **options):
    return [
        line["id"]
        for line in parse_json_lines(run_cli("history", path, "--json", **options), "event")
    ]


def write_event(writer, event_id):
    writer.worker.put((INSERT_EVENT, (event_id,)))
    writer.worker.flush()


@contextmanager
def open_writer(path, on_warning=lambda message: None):
    writer = LogWriter(path, on_warning)
    yield writer
    writer.close(lambda: math.inf)


@contextmanager
def hold_read_lock(path):
    with closing(sqlite3.connect(path)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM events").fetchall()
        yield


def simulate_crash(path, suffix):
    prefix = "import os, sqlite3, sys; log = sqlite3.connect(sys.argv[1], isolation_level=None)"
    script = f"{prefix}; {CRASH_SCRIPTS[suffix]}; os._exit(0)"
    subprocess.run([sys.executable, "-c", script, path], check=True)
    assert path.with_name(path.name + suffix).stat().st_size


def drop_permission_override():
    """Make file permissions apply to a child process of root."""
    if os.geteuid() == 0:
        pr_capbset_drop, cap_dac_override = 24, 1
        assert ctypes.CDLL(None).prctl(pr_capbset_drop, cap_dac_override, 0, 0, 0) == 0


def test_database_file_has_every_printed_event_while_running_and_after_sigkill(tmp_path):
    path, copy_path = tmp_path / "home.db", tmp_path / "copy.db"
    with start_cli("--input", "-", "--rate", 16_000, "--log", path) as process:
        process.stdin.write(convert_to_int16(compose_speech("yes", "stop")).tobytes())
        process.stdin.flush()
        events = [wait_for_json_line(process) for _ in range(2)]
        assert extract_labels(events) == ["yes", "stop"]
        shutil.copyfile(path, copy_path)
    moved_path = path.rename(tmp_path / "moved.db")
    assert read_column(copy_path, "label") == read_column(moved_path, "label") == ["yes", "stop"]


def test_rotation_during_concurrent_writes_stores_each_event_exactly_once(log_path):
    def write_events(event_ids):
        with open_writer(log_path) as writer:
            for event_id in event_ids:
                write_event(writer, event_id)
                if event_id % 5 == 0:
                    rotation_requests.release()

    rotation_requests = threading.Semaphore(0)
    with ThreadPoolExecutor(2) as executor:
        futures = [executor.submit(write_events, range(first_id, 103, 2)) for first_id in (3, 4)]
        for index in range(20):
            assert rotation_requests.acquire(timeout=60)
            time.sleep(index * 0.0005)  # Varies the phase of the transaction that is interrupted.
            with suppress(FileNotFoundError):
                log_path.rename(log_path.with_stem(f"archive{index}"))
    for future in futures:
        future.result()
    paths = [path for path in log_path.parent.iterdir() if path.stat().st_size]
    assert len(paths) > 1 and {path.suffix for path in paths} == {".db"}
    assert sorted(event_id for path in paths for event_id in read_column(path)) == [*range(1, 103)]


def test_update_of_an_event_follows_the_renamed_log(log_path, tmp_path):
    with open_writer(log_path) as writer:
        write_event(writer, 3)
        archive_path = log_path.rename(tmp_path / "archive.db")
        write_event(writer, 4)
        writer.worker.put(("UPDATE events SET length_s = 9 WHERE id = ?", (3,)))
    assert read_column(archive_path, "length_s") == [1, 1, 9] and read_column(log_path) == [4]


@pytest.mark.parametrize(
    "remove_log",
    [os.unlink, lambda path: os.truncate(path, 0), lambda path: shutil.rmtree(path.parent)],
    ids=["unlink", "truncate", "rmtree"],
)
def test_deleted_or_truncated_log_is_recreated(log_path, remove_log):
    with open_writer(log_path, pytest.fail) as writer:
        write_event(writer, 3)
        remove_log(log_path)
        write_event(writer, 4)
    assert read_column(log_path) == [4]


@pytest.mark.parametrize("suffix", CRASH_SCRIPTS)
@pytest.mark.parametrize("opener", ["history", "listener"])
def test_crashed_log_is_recovered_into_one_file(log_path, suffix, opener):
    simulate_crash(log_path, suffix)
    if opener == "history":
        assert read_history_ids(log_path) == [1, 2, 3]
    else:
        LogWriter(log_path, pytest.fail).close(lambda: math.inf)
    assert list(log_path.parent.iterdir()) == [log_path] and read_column(log_path) == [1, 2, 3]
    with closing(sqlite3.connect(log_path)) as log:
        assert log.execute("PRAGMA journal_mode").fetchone() == ("delete",)


@pytest.mark.parametrize("suffix", CRASH_SCRIPTS)
def test_journal_of_a_log_moved_after_a_crash_is_preserved(log_path, suffix, tmp_path):
    simulate_crash(log_path, suffix)
    archive_path, warnings = log_path.rename(tmp_path / "archive.db"), []
    with open_writer(log_path, warnings.append) as writer:
        write_event(writer, 4)
    (backup_path,) = log_path.parent.glob(f"*{suffix}.*")
    assert str(backup_path) in warnings[0]
    backup_path.rename(f"{archive_path}{suffix}")
    assert (read_column(archive_path), read_column(log_path)) == ([1, 2, 3], [4])


def test_wal_log_is_converted_once_its_other_connection_closes(log_path):
    with closing(sqlite3.connect(log_path)) as other_connection:
        other_connection.executescript("PRAGMA journal_mode = WAL; SELECT * FROM events")
        with open_writer(log_path, pytest.fail) as writer:
            write_event(writer, 3)
            assert read_history_ids(log_path) == [1, 2, 3]
            other_connection.close()
            write_event(writer, 4)
            assert list(log_path.parent.iterdir()) == [log_path]
    assert read_column(log_path) == [1, 2, 3, 4]


@pytest.mark.parametrize("suffix", [None, *CRASH_SCRIPTS])
def test_history_reads_a_read_only_directory(log_path, suffix):
    if suffix:
        simulate_crash(log_path, suffix)
    contents = {path: path.read_bytes() for path in log_path.parent.iterdir()}
    log_path.parent.chmod(0o500)
    try:
        event_ids = read_history_ids(log_path, preexec_fn=drop_permission_override)
    finally:
        log_path.parent.chmod(0o700)
    assert event_ids == ([1, 2, 3] if suffix else [1, 2])
    assert {path: path.read_bytes() for path in log_path.parent.iterdir()} == contents


def test_listener_refuses_a_read_only_log(log_path, yes_stop_path):
    log_path.chmod(0o400)
    result = run_cli(
        "--input", yes_stop_path, "--log", log_path, preexec_fn=drop_permission_override
    )
    assert "Permission denied" in get_error_line(result)


def test_one_byte_file_is_not_treated_as_an_empty_log(tmp_path):
    (path := tmp_path / "count").write_text("7")
    with pytest.raises(LogError, match="not a livecls log"):
        LogWriter(path, pytest.fail)
    assert path.read_text() == "7"


def test_export_blocked_on_its_output_does_not_block_a_writer(log_path):
    with closing(open_writable_log(log_path)) as log, log:
        log.executemany(INSERT_EVENT, zip(range(3, 12_000)))
    with start_cli("history", log_path, "--json", "--table", "events") as process:
        lines = [process.stdout.readline()]  # The export now blocks on the full pipe.
        with open_writer(log_path, pytest.fail) as writer:
            write_event(writer, 12_000)
            assert read_column(log_path)[-1] == 12_000
        lines += process.stdout
    assert [json.loads(line)["id"] for line in lines] == [*range(1, 12_000)]


def test_batches_do_not_skip_or_repeat_events_with_equal_times(log_path, monkeypatch):
    monkeypatch.setattr(queries, "_BATCH_ROWS", 2)
    with closing(open_writable_log(log_path)) as log, log:
        log.executemany(INSERT_EVENT, zip([3] * 7 + [4, 5, 5, 6]))
    with closing(LogReader(log_path)) as reader:
        batches = list(queries.LogQuery(reader, (), 0, math.inf).iterate_event_batches("rowid"))
    assert len(batches) > 2 and [row for batch in batches for (row,) in batch] == [*range(1, 14)]


def test_reader_of_a_renamed_log_ignores_the_journal_of_its_successor(log_path, tmp_path):
    with closing(LogReader(log_path)) as reader:
        archive_path = log_path.rename(tmp_path / "archive.db")
        open_writable_log(log_path).close()
        simulate_crash(log_path, "-journal")
        assert reader.fetch_rows("SELECT id FROM events") == [(1,), (2,)]
    assert (read_column(archive_path), read_column(log_path)) == ([1, 2], [3])


def test_buffered_events_are_written_after_a_lock_without_further_input(log_path):
    warnings = []
    with open_writer(log_path, warnings.append) as writer:
        with hold_read_lock(log_path):
            write_event(writer, 3)
        wait_until(lambda: len(warnings) == 2)
        assert "locked" in warnings[0] and read_column(log_path) == [1, 2, 3]


def test_file_input_blocks_instead_of_overflowing_the_buffer(log_path, monkeypatch):
    monkeypatch.setattr("livecls.event_store.writer.MAX_BUFFERED_STATEMENTS", 4)
    warnings = []
    with open_writer(log_path, warnings.append) as writer:
        writer.worker.register_source(None, is_live=False)
        put_statement = partial(writer.worker.put_from_source, None)
        statements = [(INSERT_EVENT, (event_id,)) for event_id in range(3, 30)]
        producer = threading.Thread(target=lambda: list(map(put_statement, statements)))
        with hold_read_lock(log_path):
            producer.start()
            wait_until(lambda: warnings)
            producer.join(0.3)
        producer.join()
    assert read_column(log_path) == [*range(1, 30)]


def test_close_waits_for_a_lock_until_its_deadline(log_path):
    first_writer, second_writer = (LogWriter(log_path, lambda message: None) for _ in range(2))
    closing_thread = threading.Thread(target=second_writer.close, args=(lambda: math.inf,))
    with hold_read_lock(log_path):
        write_event(first_writer, 3)
        write_event(second_writer, 4)
        closing_thread.start()
        deadline_s = time.monotonic() + 0.5
        with pytest.raises(LogError, match="1 entries were not written"):
            first_writer.close(lambda: deadline_s)
    closing_thread.join()
    assert read_column(log_path) == [1, 2, 4]
