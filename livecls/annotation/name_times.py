"""Parsing the date and time in a recording's file name."""

import re
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from livecls.errors import LiveclsError, SettingsError

# The date has three fields and one separator. Its field order depends on their widths.
_DATE_PATTERNS = (
    r"(?P<first>\d{4}|\d\d)(?P<date_separator>[-_. ]?)"
    r"(?P<second>\d\d)(?P=date_separator)(?P<third>\d\d)",
    r"(?P<first>\d\d?)(?P<date_separator>[-_. ]?)"
    r"(?P<second>\d\d?)(?P=date_separator)(?P<third>\d{4})",
)
_TIME_PATTERN = (
    r"(?P<joiner>[-_ T$]{0,3}|[ _]at[ _]|, )"
    r"(?:\d\d|\d(?=[.:h]))(?P<hour_separator>[-_.:h]?)\d\d"
    r"(?:(?P<minute_separator>(?P=hour_separator)|m)\d\d(?P<milliseconds>\d{3})?)?"
    r"(?:(?P<am_pm_prefix>[\s_]?)[AaPp][Mm](?![A-Za-z]))?"
    # Except after _ or in ISO 8601, a hyphen and four digits are a counter or an end time.
    r"(?:(?P<offset_prefix>_?)(?:Z(?![A-Za-z0-9])|"
    r"(?:\+|(?:(?<=_)|(?<=T\d{6})|(?<=T\d\d:\d\d:\d\d))-)[01]\d:?[0-5]\d))?(?!\d)"
)
_NAME_PATTERNS = [re.compile(rf"(?<!\d){date}{_TIME_PATTERN}") for date in _DATE_PATTERNS]
_DIRECTIVE_PATTERNS = {
    **dict.fromkeys("ymdHIMS", r"\d\d?"),
    **{"Y": r"\d{4}", "j": r"\d{3}", "f": r"\d{1,6}", "b": r"[A-Za-z]{3}", "p": "[AaPp][Mm]"},
    "z": r"(?:Z|[+-]\d\d:?\d\d)",
}
_REQUIRED_DIRECTIVES = "%[Yy]", "%[dj]", "%[mbj]", "%[HI]"
_MIN_YEAR = 1971  # A recorder whose clock was never set starts at 1970 or 1904.


class TimeError(LiveclsError):
    """A recording's start time is missing or ambiguous."""


def is_plausible_time(time: datetime) -> bool:
    """Whether a recorder with a set clock could have written `time`."""
    return _MIN_YEAR <= time.year <= datetime.now().year + 1


def parse_name_time(path: Path) -> datetime | None:
    """Return the time in the name of `path`, or None. Raise TimeError if it is ambiguous."""
    formats_by_time: dict[datetime, str] = {}
    has_possible_counter = False
    for match in (match for pattern in _NAME_PATTERNS for match in pattern.finditer(path.stem)):
        for time_format in _list_formats(match):
            with suppress(ValueError):
                if is_plausible_time(time := datetime.strptime(match[0], time_format)):
                    formats_by_time.setdefault(time, time_format)
                    has_possible_counter |= time_format.endswith("%H%M") and bool(match["joiner"])
    if len(formats_by_time) > 1 or has_possible_counter:
        readings = [
            f"{time:%Y-%m-%d %H:%M:%S} ('{text}')" for time, text in formats_by_time.items()
        ]
        readings += ["a date and a counter"] * has_possible_counter
        raise TimeError(
            f"The name of {path} could mean {' or '.join(readings)}. "
            "Give its format with --time-format."
        )
    return next(iter(formats_by_time), None)


def compile_time_format(time_format: str) -> re.Pattern[str]:
    """Return a pattern that finds the strptime `time_format` in a path, or raise SettingsError."""
    parts = re.split("%(.?)", time_format)
    directives = parts[1::2]
    if (
        not set(directives) <= _DIRECTIVE_PATTERNS.keys()
        or len(set(directives)) < len(directives)
        or not all(re.search(pattern, time_format) for pattern in _REQUIRED_DIRECTIVES)
    ):
        raise SettingsError(
            f"--time-format {time_format!r} needs a year, month, day and hour, as in "
            f"%y%m%d_%H%M. Use each of %{' %'.join(_DIRECTIVE_PATTERNS)} at most once."
        )
    patterns = [_DIRECTIVE_PATTERNS[directive] for directive in directives]
    for index, (directive, before, after) in enumerate(
        zip(directives, parts[0::2], parts[2::2], strict=False)
    ):
        # Without a separator, only a fixed width delimits a number.
        is_adjacent = (index > 0 and not before) or (index < len(directives) - 1 and not after)
        if is_adjacent or directive == "y":
            patterns[index] = patterns[index].removesuffix("?")
    parts[0::2], parts[1::2] = map(re.escape, parts[0::2]), patterns
    return re.compile(rf"(?<!\d){''.join(parts)}(?!\d)")


def parse_formatted_time(path: Path, time_format: str) -> datetime:
    """Return the first `time_format` in the name of `path`, or else the last in its full path."""
    pattern = compile_time_format(time_format)
    for text in [*pattern.findall(path.name), *reversed(pattern.findall(path.as_posix()))]:
        with suppress(ValueError):
            if is_plausible_time(time := datetime.strptime(text, time_format)):
                return time
    raise TimeError(f"{path} has no time in the format {time_format!r}. Correct --time-format.")


def _list_formats(match: re.Match[str]) -> list[str]:
    """Return each strptime format that the layout of `match` allows."""
    if len(match["first"]) == 4:
        orders = ["Ymd"]
    elif not match["date_separator"] and len(match["first"] + match["second"]) < 4:
        orders = []
    else:
        orders = ["dmY", "mdY"] if len(match["third"]) == 4 else ["ymd", "dmy", "mdy"]
    hour_directive = "%H" if match["am_pm_prefix"] is None else "%I"
    time_format = "".join(
        (
            f"{match['joiner']}{hour_directive}{match['hour_separator']}%M",
            "" if match["minute_separator"] is None else f"{match['minute_separator']}%S",
            "%f" if match["milliseconds"] else "",
            "" if match["am_pm_prefix"] is None else f"{match['am_pm_prefix']}%p",
            "" if match["offset_prefix"] is None else f"{match['offset_prefix']}%z",
        )
    )
    return [
        match["date_separator"].join(f"%{letter}" for letter in order) + time_format
        for order in orders
    ]
