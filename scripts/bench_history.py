"""Time `livecls history` on a synthetic log: a million events of 52 labels, over 30 days.

python scripts/bench_history.py
"""

import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

import livecls
from livecls.event_store.schema import open_writable_log
from livecls.history.times import format_iso_time

EVENT_COUNT, DAY_COUNT, GAP_COUNT = 1_000_000, 30, 1000
QUERY_FLAGS = (
    [],
    ["--only", "dog", "--since", "last night"],
    ["--html", "report.html", "--overwrite"],
    ["--only", "dog", "--csv"],
    ["--json", "--table", "days"],
    ["--json"],
    ["--csv"],
)


def write_synthetic_log(path: Path) -> None:
    rng, end_time = np.random.default_rng(0), time.time()
    start_time, labels = end_time - DAY_COUNT * 86400, livecls.load(task="sounds").card.event_labels
    timestamps = np.sort(rng.uniform(start_time, end_time, EVENT_COUNT)).tolist()
    events = (
        (
            timestamp,
            format_iso_time(timestamp),
            event_id,
            labels[label_index],
            round(timestamp - start_time, 3),
            round(timestamp - start_time + 0.7, 3),
        )
        for event_id, (timestamp, label_index) in enumerate(
            zip(timestamps, rng.integers(len(labels), size=EVENT_COUNT), strict=True)
        )
    )
    step_s = (end_time - start_time) / GAP_COUNT
    listening_intervals = [
        (timestamp, timestamp + step_s - 20)
        for timestamp in np.arange(start_time, end_time - 1, step_s).tolist()
    ]
    with closing(open_writable_log(path)) as log, log:
        log.executemany(
            "INSERT INTO events VALUES (?, ?, 1, ?, 'bcnn-sounds', ?, 0.93, ?, ?, 1.5, NULL)",
            events,
        )
        log.executemany("INSERT INTO listening VALUES (?, ?, 1)", listening_intervals)
        level_rows = ((timestamp,) for timestamp in np.arange(start_time, end_time, 60).tolist())
        log.executemany("INSERT INTO levels VALUES (?, 1, 60, -48.5, -21.5)", level_rows)


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        write_synthetic_log(path := Path(directory) / "log.db")
        print(f"Log size: {path.stat().st_size / 1e6:.0f} MB")
        for flags in QUERY_FLAGS:
            command, durations_s = [sys.executable, "-m", "livecls", "history", path, *flags], []
            for _ in range(3):
                start_s = time.perf_counter()
                subprocess.run(command, cwd=directory, check=True, stdout=subprocess.DEVNULL)
                durations_s.append(time.perf_counter() - start_s)
            print(f"{min(durations_s):5.2f} s  history {' '.join(flags)}")


if __name__ == "__main__":
    main()
