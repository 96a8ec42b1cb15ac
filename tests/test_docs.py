"""The examples and links in README.md, docs/ and --help are valid."""

import re
import runpy
import shlex
import subprocess
import sys

import pytest
from enrollment_samples import write_enrollment_directories
from helpers import REPOSITORY_ROOT, compose_speech, run_cli, write_audio_file

from livecls.cli.parsing import COMMANDS, import_command_module, parse_arguments

PAGE_PATHS = [REPOSITORY_ROOT / "README.md", *sorted((REPOSITORY_ROOT / "docs").glob("*.md"))]
# Prepended to each Python example: it replaces the default microphone input with talk.wav.
MICROPHONE_STUB = """
import livecls.runtime.listener as _listener
_open_input = _listener.open_input
_listener.open_input = lambda input_spec, options: _open_input(input_spec or "talk.wav", options)
"""


def read_code_blocks(language):
    pattern = re.compile(rf"```{language}\n(.*?)```", re.S)
    return [code for page in PAGE_PATHS for code in pattern.findall(page.read_text("utf-8"))]


def extract_commands(text):
    """Return the arguments of each livecls command in `text`, without trailing comments."""
    lines = re.findall(r"(?m)(?:^ *|\| |\$\()livecls\b(.*)", re.sub(r" *\\\n *", " ", text))
    return [shlex.split(re.split(r'  | \| |\)"', line)[0], comments=True) for line in lines]


@pytest.fixture
def example_directory(tmp_path):
    """A working directory that contains the files that the examples reference."""
    write_audio_file(tmp_path / "talk.wav", compose_speech("yes"))
    write_audio_file(tmp_path / "talk.m4a", compose_speech("yes"), codec="aac")
    for name in "recordings", "clips":
        write_audio_file(tmp_path / name / "a.wav", compose_speech("yes"))
    write_enrollment_directories(tmp_path / "takes", {"fetch": "yes", "sit": "window"})
    return tmp_path


@pytest.mark.parametrize("code", read_code_blocks("python"), ids=lambda code: str(len(code)))
def test_python_examples_run_without_errors(code, example_directory):
    command = [sys.executable, "-c", MICROPHONE_STUB + code]
    result = subprocess.run(command, cwd=example_directory, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert re.search("yes|fetch|_silence_", result.stdout)


def test_every_command_in_the_docs_and_help_parses():
    help_examples = [import_command_module(name).EXAMPLES for name in (None, *COMMANDS)]
    assert all(map(extract_commands, help_examples))
    for arguments in extract_commands("\n".join(help_examples + read_code_blocks("sh"))):
        assert parse_arguments(arguments)


def test_commands_without_external_dependencies_exit_with_0(example_directory):
    """Commands run in page order, with file input replacing the microphone."""
    (example_directory / "settings.toml").write_text('input = "talk.wav"')
    executed_commands = []
    for arguments in extract_commands("\n".join(read_code_blocks("sh"))):
        command = arguments[0] if arguments and arguments[0] in COMMANDS else None
        is_interactive = command == "teach" and "--from" not in arguments
        has_external_dependency = re.search(
            r"://|playerctl|notify-send|house|mine|~|^--input -", " ".join(arguments)
        )
        if not (
            is_interactive
            or has_external_dependency
            or command in ("train", "eval", "bench", "review")
            or arguments in executed_commands
        ):
            settings = [] if command else ["--config", "settings.toml"]
            result = run_cli(*arguments, *settings, cwd=example_directory)
            assert result.returncode == 0, (arguments, result.stderr)
            executed_commands.append(arguments)
    assert len(executed_commands) > 15


def test_the_settings_examples_are_valid(tmp_path):
    for text in read_code_blocks("toml"):
        (tmp_path / "a.toml").write_text(text)
        assert (
            b"\nEvents are published to livecls/hall/event"
            in run_cli("config", "--config", tmp_path / "a.toml").stdout
        )


def test_relative_links_and_anchors_resolve():
    for page in PAGE_PATHS:
        for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text("utf-8")):
            target = page.parent / (file or page.name)
            assert target.exists(), (page.name, file)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
                slugs = [
                    re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
                    for heading in headings
                ]
                assert anchor in slugs, (page.name, file, anchor)


def test_results_page_matches_the_model_cards():
    script = runpy.run_path(REPOSITORY_ROOT / "scripts" / "write_results.py")
    assert script["render_page"]() == script["PAGE_PATH"].read_text("utf-8")
