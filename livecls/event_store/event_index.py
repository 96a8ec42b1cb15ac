"""An in-memory index of a log's events, so that filtering a large log holds no lock on it."""

from collections import defaultdict
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livecls.event_store.reader import LogReader, Row

type Entries = NDArray[Any]  # A structured array of `_ENTRY_TYPE`.

_ENTRY_TYPE = np.dtype([("rowid", "i8"), ("at", "f8"), ("run", "i8"), ("label", "i8")])
_BATCH_ROWS = 2000
_READ_SQL = "SELECT rowid, at, run, label FROM events WHERE rowid > ? ORDER BY rowid LIMIT ?"


class EventIndex:
    """The rowid, time, run and label index of each event, in `entries`. It is not thread-safe."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        """Make the next `refresh` read the whole log."""
        self.entries: Entries = np.zeros(0, _ENTRY_TYPE)
        self.label_indices = defaultdict[str, int](count().__next__)
        self._last_row: Row | None = None

    def refresh(self, reader: LogReader) -> None:
        """Read the new events in short batches, or all of them if the log was replaced."""
        last_row = self._last_row
        if last_row and reader.fetch_rows(_READ_SQL, last_row[0] - 1, 1) != [last_row]:
            self.clear()
            last_row = None
        batches, indices = [], self.label_indices
        while rows := reader.fetch_rows(_READ_SQL, last_row[0] if last_row else 0, _BATCH_ROWS):
            last_row = rows[-1]
            entries = [(rowid, at, run, indices[label]) for rowid, at, run, label in rows]
            batches.append(np.array(entries, _ENTRY_TYPE))
        if batches:
            self.entries, self._last_row = np.concatenate([self.entries, *batches]), last_row


def select_newest(entries: Entries, mask: NDArray[np.bool_], limit: int) -> Entries:
    """Return up to `limit` of the `entries` in `mask`, by descending time and then rowid."""
    if len(times := entries["at"][mask]) > limit:
        mask = mask & (entries["at"] >= np.partition(times, -limit)[-limit])
    selected = entries[mask]
    return selected[np.lexsort((selected["rowid"], selected["at"]))[::-1][:limit]]
