"""Parsing --since and --until, formatting timestamps, and binning by local time."""

import re
from datetime import datetime, time, timedelta

from livecls.errors import SettingsError

_SECONDS_PER_UNIT = {"m": 60, "h": 3600, "d": 86400, "w": 604800}
_NIGHT_START, _NIGHT_END = time(21), time(8)
_COLUMN_STEPS_MINUTES = 1, 2, 3, 5, 10, 15, 20, 30, 60, 90, 120, 180, 240, 360, 720, 1440
_COLUMN_STEPS_S = [1, 2, 5, 10, 20, 30, *(60 * minutes for minutes in _COLUMN_STEPS_MINUTES)]


def parse_time_range(since: str | None, until: str | None, now: datetime) -> tuple[float, float]:
    """Return (start, end) in Unix time, with 0 and inf for omitted bounds.

    A date includes its whole day at either bound. `now` is a naive local datetime.
    """
    start_time, since_end = _parse_time_expression(since, now) if since else (None, None)
    end_time = since_end if since and "night" in since.lower() else None
    if until:
        end_time = _parse_time_expression(until, now, after=start_time)[1]
    if start_time and end_time and start_time.timestamp() >= end_time.timestamp():
        raise SettingsError(f"--since {since!r} is not before --until {until!r}. Swap them.")
    return (
        start_time.timestamp() if start_time else 0.0,
        end_time.timestamp() if end_time else float("inf"),
    )


def compute_day_edges(start_time: float, end_time: float) -> list[float]:
    """Return `start_time`, each local midnight before `end_time`, and `end_time`, in Unix time."""
    edges, day = [start_time], _floor_to_midnight(datetime.fromtimestamp(start_time))
    while (edge := (day := day + timedelta(days=1)).timestamp()) < end_time:
        edges.append(edge)
    return [*edges, end_time]


def compute_column_edges(start_time: float, end_time: float, max_columns: int) -> list[float]:
    """Return the Unix time edges of up to `max_columns` equal bins, aligned to local midnight."""
    min_step_s = (end_time - start_time) / (max_columns - 1)
    step_s = next(
        (step for step in _COLUMN_STEPS_S if step >= min_step_s), -(-min_step_s // 86400) * 86400
    )
    origin = _floor_to_midnight(datetime.fromtimestamp(start_time)).timestamp()
    start = origin + (start_time - origin) // step_s * step_s
    return [start + step_s * column for column in range(int((end_time - start) // step_s) + 2)]


def format_iso_time(timestamp: float) -> str:
    """Format a Unix `timestamp` as ISO 8601, with milliseconds and the local UTC offset."""
    return datetime.fromtimestamp(timestamp).astimezone().isoformat(timespec="milliseconds")


def format_local_time(timestamp: float, time_format: str = "%a %Y-%m-%d %H:%M") -> str:
    """Format a Unix `timestamp` in the local time zone with the strftime `time_format`."""
    return f"{datetime.fromtimestamp(timestamp):{time_format}}"


def _parse_time_expression(
    text: str, now: datetime, after: datetime | None = None
) -> tuple[datetime, datetime]:
    """Return the (start, end) that `text` denotes. They are equal for a point in time."""
    expression, today, day = (
        " ".join(text.lower().split()),
        _floor_to_midnight(now),
        timedelta(days=1),
    )
    try:
        if expression in ("today", "yesterday"):
            start = today - day * (expression == "yesterday")
            return start, start + day
        if expression == "last night":
            return datetime.combine(today - day, _NIGHT_START), datetime.combine(today, _NIGHT_END)
        if relative_match := re.fullmatch(
            r"(\d+(?:\.\d+)?) ?(m|min|minute|h|hour|d|day|w|week)s?(?: ago)?", expression
        ):
            local_time = datetime.fromtimestamp(
                now.timestamp() - float(relative_match[1]) * _SECONDS_PER_UNIT[relative_match[2][0]]
            )
        elif re.fullmatch(r"\d\d?:\d\d(:\d\d)?", expression):
            time_of_day = time.fromisoformat(re.sub(r"^(\d):", r"0\1:", expression))
            local_time = datetime.combine(now, time_of_day)
            local_time -= day * (local_time > now)
            # With --since 22:00 --until 7:00, `until` refers to the day after `since`.
            local_time += day * bool(after and local_time.timestamp() <= after.timestamp())
        else:
            local_time = datetime.fromisoformat(text.strip())
            local_time.timestamp()  # Raises if the date is outside the platform's range.
            if len(expression) <= len("2027-01-02"):
                return local_time, local_time + day
    except (ValueError, OverflowError, OSError) as error:
        raise SettingsError(
            f"Cannot parse the time {text!r}. Use 2027-01-02, '2027-01-02 22:00', 22:00, 8h, 3d, "
            "today, yesterday or 'last night'."
        ) from error
    return local_time, local_time


def _floor_to_midnight(local_time: datetime) -> datetime:
    return datetime.combine(local_time, time())
