"""Determining when a recording started, from its metadata, its name or the options."""

import math
import re
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from pathlib import Path
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from livecls.annotation.name_times import (
    TimeError,
    is_plausible_time,
    parse_formatted_time,
    parse_name_time,
)
from livecls.audio.decode import Decoder
from livecls.audio.metadata import read_tags, read_wav_chunks
from livecls.errors import SettingsError
from livecls.problem_reporting import WarningHandler

_UTC_OFFSET = re.compile(r"(?:UTC|Z)?(?:([+-])(\d\d?)(?::?([0-5]\d))?)?", re.IGNORECASE)
_AUDIOMOTH_COMMENT = re.compile(r"Recorded at (\S+ \S+) (?:\((UTC[^)]*)\) )?(?:by|during) ")
_GUANO_TIMESTAMP = re.compile(r"^\s*Timestamp\s*:(.*)", re.MULTILINE)
# OriginationDate and OriginationTime, in which any character may be the separator.
_BEXT_TIME = re.compile(rb".{320}(\d{4}).(\d\d).(\d\d)(\d\d).(\d\d).(\d\d)", re.DOTALL)
_TIME_TAGS = "com.apple.quicktime.creationdate", "creation_time", "date"
_MAX_DISAGREEMENT_S = 60
_UTC_OFFSET_STEP_S, _MAX_UTC_OFFSET_S = 900, 14 * 3600


@dataclass(frozen=True)
class TimeOptions:
    """The time flags. `zone` applies to a time without an offset, and None is the local zone."""

    origin: str | None = None  # "metadata", "name" or "mtime". None tries the first two.
    start_time: datetime | None = None
    time_format: str | None = None
    zone: tzinfo | None = None


def parse_time_zone(text: str) -> tzinfo:
    """Parse an IANA name, or an offset such as UTC-5 or +05:30. Raise SettingsError if invalid."""
    with suppress(ValueError, ZoneInfoNotFoundError, OSError):
        return _parse_utc_offset(text) if _UTC_OFFSET.fullmatch(text) else ZoneInfo(text)
    raise SettingsError(
        f"Unknown --timezone {text!r}. Use a name such as Europe/Paris, or an offset such as UTC-5."
    )


def parse_start_time(text: str) -> datetime:
    """Parse the value of --start-time. Raise SettingsError if it is invalid."""
    with suppress(ValueError):
        if is_plausible_time(time := _parse_iso_time(text)):
            return time
    raise SettingsError(
        f"--start-time {text!r} is not a time from 1971 to next year. "
        "Write it as '2027-01-02 22:00', or with an offset as 2027-01-02T22:00:00+01:00."
    )


def find_start_time(path: Path, options: TimeOptions, warn: WarningHandler) -> datetime:
    """Return the aware start time of the recording at `path`, or raise TimeError."""
    time = options.start_time
    if options.time_format:
        time = parse_formatted_time(path, options.time_format)
    elif options.origin == "mtime":
        time = _estimate_start_from_mtime(path, options.zone)
    if not time and options.origin != "name":
        time = next(filter(is_plausible_time, _iterate_metadata_times(path)), None)
        if time and not options.origin:
            _compare_with_name(path, time, warn)
    if not time and options.origin != "metadata":
        time = parse_name_time(path)
    if not time:
        raise TimeError(
            f"{path} has no start time in its {options.origin or 'metadata or name'}. "
            "Give --start-time, --time-format or --time-from mtime."
        )
    return time if time.tzinfo else _localize_time(time, options.zone, path)


def _iterate_metadata_times(path: Path) -> Iterator[datetime]:
    """Yield each valid time in the metadata, the most specific standard first."""
    chunks = read_wav_chunks(path, (b"guan", b"bext"))
    if match := _GUANO_TIMESTAMP.search(chunks.get(b"guan", b"").decode(errors="replace")):
        with suppress(ValueError):
            yield _parse_iso_time(match[1])
    tags = read_tags(path)
    if match := _AUDIOMOTH_COMMENT.match(tags.get("comment", "")):
        with suppress(ValueError):
            time = datetime.strptime(match[1], "%H:%M:%S %d/%m/%Y")
            yield time.replace(tzinfo=_parse_utc_offset(match[2] or "UTC"))
    if bext_match := _BEXT_TIME.match(chunks.get(b"bext", b"")):
        with suppress(ValueError):
            yield datetime.strptime(b"".join(bext_match.groups()).decode(), "%Y%m%d%H%M%S")
    for name in _TIME_TAGS:
        with suppress(ValueError):
            yield _parse_iso_time(tags.get(name, ""))


def _parse_iso_time(text: str) -> datetime:
    """Parse an ISO 8601 date and time. A date alone raises ValueError."""
    if len(text := text.strip("\0 \t\r")) <= len("2027-01-02"):
        raise ValueError(text)
    return datetime.fromisoformat(text)


def _parse_utc_offset(text: str) -> timezone:
    if not (match := _UTC_OFFSET.fullmatch(text)):
        raise ValueError(text)
    sign, hours, minutes = match.groups("0")
    offset = timedelta(hours=int(hours), minutes=int(minutes))
    return timezone(-offset if sign == "-" else offset)


def _estimate_start_from_mtime(path: Path, zone: tzinfo | None) -> datetime:
    with closing(Decoder(path)) as decoder:
        duration_s = decoder.get_duration()
    time = datetime.fromtimestamp(round(path.stat().st_mtime - duration_s, 3), UTC)
    if not (duration_s and is_plausible_time(time)):
        raise TimeError(f"{path} has no usable duration or modification time. Give --start-time.")
    return time.astimezone(zone)


def _compare_with_name(path: Path, metadata_time: datetime, warn: WarningHandler) -> None:
    """Warn if the name's time differs from `metadata_time` by anything but a UTC offset."""
    with suppress(TimeError):
        if name_time := parse_name_time(path):
            difference = name_time.replace(tzinfo=None) - metadata_time.replace(tzinfo=None)
            difference_s = abs(difference.total_seconds())
            if metadata_time.tzinfo and difference_s <= _MAX_UTC_OFFSET_S + _MAX_DISAGREEMENT_S:
                difference_s = abs(math.remainder(difference_s, _UTC_OFFSET_STEP_S))
            if difference_s > _MAX_DISAGREEMENT_S:
                warn(
                    f"{path} starts at {metadata_time} by its metadata, which is used, but at "
                    f"{name_time} by its name. Choose with --time-from metadata or name."
                )


def _localize_time(time: datetime, zone: tzinfo | None, path: Path) -> datetime:
    """Attach `zone` to the naive `time`. Raise TimeError if a clock change makes it ambiguous."""
    first, second = (time.replace(tzinfo=zone, fold=fold) for fold in (0, 1))
    if first.timestamp() != second.timestamp():
        raise TimeError(
            f"{path} starts at {time}, which a clock change repeats or skips. "
            "Give its offset, as in --timezone UTC+1."
        )
    return first if zone else first.astimezone()
