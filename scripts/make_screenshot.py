"""Render the README's screenshot from the UI while it plays the demo.

python scripts/make_screenshot.py
"""

import asyncio
import re
from pathlib import Path

import livecls
from livecls.audio.sources.demo import DemoSource
from livecls.detection.thresholds import Thresholds
from livecls.tui.app import ListenApp

OUTPUT_PATH = Path(__file__).parents[1] / "assets" / "screenshot.svg"
CAPTION_TEXT = "no + go"


async def main() -> None:
    demo = DemoSource(paced=True)
    capture_at_s = (
        next(caption.end_s for caption in demo.captions if caption.text == CAPTION_TEXT) + 1.1
    )
    app = ListenApp(demo, [livecls.load("vqccm")], Thresholds(), top_k=5, compute="auto")
    async with app.run_test(size=(118, 32)) as pilot:
        while app.controller.session is None or app.controller.session.position_s < capture_at_s:
            await pilot.pause(0.05)
        svg = app.export_screenshot(simplify=True)
    # Remove the @font-face rules, so that the SVG makes no network requests.
    OUTPUT_PATH.write_text(re.sub(r"@font-face \{.*?\}", "", svg, flags=re.DOTALL))


if __name__ == "__main__":
    asyncio.run(main())
