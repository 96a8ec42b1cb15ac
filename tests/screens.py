"""Helpers for headless UI tests."""

import time

from rich.segment import Segment
from textual.color import TRANSPARENT
from textual.renderables.background_screen import BackgroundScreen

from livecls.detection.thresholds import Thresholds
from livecls.tui.app import ListenApp

TIMEOUT_S = 30


def create_app(source, *models):
    return ListenApp(source, models, Thresholds(), top_k=5, compute="cpu")


def render_screen(app):
    """Return the segments of the active screen, without control codes."""
    segments = app.console.render(BackgroundScreen(app.screen, TRANSPARENT))
    return list(Segment.filter_control(segments))


def get_screen_text(app):
    return "".join(segment.text for segment in render_screen(app))


async def wait_for_text(pilot, text):
    deadline_s = time.monotonic() + TIMEOUT_S
    while text not in (screen_text := get_screen_text(pilot.app)):
        assert time.monotonic() < deadline_s, f"{text!r} is not in:\n{screen_text}"
        await pilot.pause(0.05)
