"""Install livecls as a uv tool outside the checkout, and run smoke tests there.

python scripts/check_install.py          from a newly built wheel
python scripts/check_install.py SOURCE   from any other requirement, such as a git URL
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from bootstrap.commands import REPOSITORY_ROOT
from bootstrap.environment import exit_on_failure
from bootstrap.uv import Uv, get_venv_python

MAX_WHEEL_MB = 45
API_SMOKE_TEST = """
import asyncio, livecls
from livecls import paths
from livecls.audio.decode import read_clip
from livecls.audio.sources.demo import DemoSource
from livecls.detection.thresholds import Thresholds
from livecls.tui.app import ListenApp

sample = read_clip(paths.DEMO_DIRECTORY / "demo.opus", rate_hz=16_000)[:32_000]
assert livecls.teach("robot", {"hello": sample}, task="keywords").card.taught
assert livecls.load(keywords=["zorblax 42"]).labels[-1] == "zorblax 42"
app = ListenApp(DemoSource(paced=False), [livecls.load()], Thresholds(), top_k=5, compute="cpu")

async def wait_for_event():
    async with app.run_test() as pilot:
        while not app.event_list.events:
            await pilot.pause(0.1)

asyncio.run(asyncio.wait_for(wait_for_event(), 60))
"""


def build_wheel(uv: Uv, interpreter: str, output_directory: Path) -> Path:
    """Build the wheel into `output_directory`, check its size, and return its path."""
    exit_on_failure(
        uv.run_command("build", "-p", interpreter, "-o", output_directory, REPOSITORY_ROOT)
    )
    (wheel,) = output_directory.glob("*.whl")
    size_mb = wheel.stat().st_size / 1e6
    print(f"The wheel is {size_mb:.1f} MB.")
    assert size_mb < MAX_WHEEL_MB, f"The wheel must be under {MAX_WHEEL_MB} MB, got {size_mb:.1f}."
    return wheel


def install_tool(source: str | None, directory: Path) -> None:
    """Install into `directory`/tools, with the command in `directory`/bin."""
    uv = Uv()
    interpreter = uv.obtain_python()
    requirement = source or build_wheel(uv, interpreter, directory / "dist")
    tool_variables = {
        "UV_TOOL_DIR": str(directory / "tools"),
        "UV_TOOL_BIN_DIR": str(directory / "bin"),
    }
    exit_on_failure(
        uv.run_command("tool", "install", "-p", interpreter, requirement, **tool_variables)
    )


def run_smoke_tests(directory: Path) -> None:
    """Exercise the CLI, every bundled model, enrollment and the TUI, with `directory` as HOME."""
    home_variables = ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA", "HOME")
    variables = os.environ | dict.fromkeys(home_variables, str(directory)) | {"PYTHONPATH": ""}

    def run_livecls(*arguments: str) -> list[dict]:
        command = [directory / "bin" / "livecls", *arguments, "--json"]
        output = subprocess.check_output(command, cwd=directory, env=variables)
        return list(map(json.loads, output.splitlines()))

    assert [line["label"] for line in run_livecls("--demo", "--log", "a.db")][:2] == ["yes", "stop"]
    assert any(line.get("label") == "yes" for line in run_livecls("history", "a.db"))
    for card in run_livecls("models"):
        assert run_livecls("--demo", "--model", card["name"]), card["name"]
    python = get_venv_python(directory / "tools" / "livecls")
    subprocess.run([python, "-c", API_SMOKE_TEST], cwd=directory, env=variables, check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work_directory:
        install_tool(sys.argv[1] if sys.argv[1:] else None, Path(work_directory))
        run_smoke_tests(Path(work_directory))
    print("The smoke tests passed with no extras installed.")
