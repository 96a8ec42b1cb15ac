"""Time `livecls review` on the million events of bench_history.py, from 5,000 sources.

python scripts/bench_review.py
"""

import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
from bench_history import write_synthetic_log

from livecls.event_store.corrections import EventKey, write_correction
from livecls.event_store.reader import LogReader
from livecls.servers.review.log_view import EventFilter, LogView

FILTERS = (
    {},
    {"label": "dog"},
    {"source": "recording-17.wav"},
    {"source": "recording"},
    {"since": "last night"},
    {"verdict": "unreviewed"},
)


def measure_cpu_ms(function, *arguments):
    start_s = time.process_time()
    result = function(*arguments)
    return 1000 * (time.process_time() - start_s), result


def main() -> None:
    statement_times_ms, fetch_rows = [], LogReader.fetch_rows

    def fetch_timed_rows(*arguments):
        duration_ms, rows = measure_cpu_ms(fetch_rows, *arguments)
        statement_times_ms.append(duration_ms)
        return rows

    LogReader.fetch_rows = fetch_timed_rows
    with tempfile.TemporaryDirectory() as directory:
        write_synthetic_log(path := Path(directory) / "log.db")
        with closing(sqlite3.connect(path)) as log, log:
            log.execute("UPDATE events SET run = id / 200")
            runs = ((index, f"recording-{index}.wav") for index in range(5000))
            log.executemany("INSERT INTO runs VALUES (?, 0, 0, ?)", runs)
            keys = log.execute("SELECT at, run, id FROM events WHERE id % 1000 = 0").fetchall()
        times_ms = [measure_cpu_ms(write_correction, path, EventKey(*k), "wrong")[0] for k in keys]
        print(f"{np.median(times_ms):6.1f} ms  store a verdict (median of {len(keys)})")
        duration_ms, view = measure_cpu_ms(LogView, path)
        print(f"{duration_ms:6.0f} ms  build the index")
        for fields in FILTERS:
            times_ms = [measure_cpu_ms(view.fetch_page, EventFilter(**fields))[0] for _ in range(5)]
            print(f"{np.median(times_ms):6.0f} ms  page and timeline {fields}")
    print(f"{max(statement_times_ms):6.1f} ms  longest statement, which bounds the read lock")


if __name__ == "__main__":
    main()
