"""Theme colors. Widgets use the dark styles, and `resolve_style` maps them to the light theme."""

import os
from functools import lru_cache

from rich.color import Color
from rich.style import Style
from textual.theme import Theme

_THEME_COLORS = {  # (dark theme, light theme)
    "background": ("#14171f", "#fbfbfd"),
    "surface": ("#1f2430", "#e9ecf2"),
    "foreground": ("#d8dee9", "#1f2430"),
    "muted": ("#8b94a7", "#5a6375"),
    "faint": ("#4a5264", "#a9b1c0"),
    "primary": ("#5fd7ff", "#00679e"),
    "success": ("#7ee787", "#17752f"),
    "accent": ("#e3b341", "#8a6100"),
    "warning": ("#ff9e64", "#b04400"),
    "notice": ("#3b2a1a", "#ffeedb"),
}
# Spectrogram colormaps, in order of increasing level.
DARK_COLORMAP = (
    "#14171f",
    "#251a4d",
    "#51247a",
    "#8a2f80",
    "#c4426f",
    "#f0705a",
    "#fdae6b",
    "#fcf0b0",
)
_LIGHT_COLORMAP = (
    "#fbfbfd",
    "#fdf0d5",
    "#fdd29b",
    "#fba36f",
    "#ea6a5e",
    "#b93a78",
    "#732583",
    "#2a1556",
)
_DARK_TO_LIGHT = {
    Color.parse(dark): Color.parse(light)
    for dark, light in (*_THEME_COLORS.values(), *zip(DARK_COLORMAP, _LIGHT_COLORMAP, strict=True))
}


def _create_style(color_name: str, *, bold: bool | None = None) -> Style:
    return Style(color=_THEME_COLORS[color_name][0], bold=bold)


PLAIN, STRONG = Style(), Style(bold=True)
MUTED, FAINT, LIVE, HELD_OUT = map(_create_style, ("muted", "faint", "primary", "accent"))
DETECTED, WARNING = _create_style("success", bold=True), _create_style("warning", bold=True)


def create_theme(*, is_dark: bool) -> Theme:
    """Return the Textual theme, which exposes each color as a style sheet variable."""
    colors = {name: pair[not is_dark] for name, pair in _THEME_COLORS.items()}
    variables = {name: colors.pop(name) for name in ("muted", "faint", "notice")}
    return Theme("dark" if is_dark else "light", **colors, dark=is_dark, variables=variables)  # type: ignore[arg-type]


def resolve_theme_name(name: str) -> str:
    """Resolve "auto" from COLORFGBG, whose last field is the background's ANSI color index."""
    if name != "auto":
        return name
    return "light" if os.environ.get("COLORFGBG", "").split(";")[-1] in ("7", "15") else "dark"


@lru_cache(maxsize=1024)
def resolve_style(base_style: Style, style: Style | None, is_dark: bool) -> Style:
    """Return `style` applied over `base_style`, with its colors mapped to the active theme."""
    if is_dark or style is None:
        return base_style + style
    colors = (color and _DARK_TO_LIGHT[color] for color in (style.color, style.bgcolor))
    return base_style + style + Style.from_color(*colors)
