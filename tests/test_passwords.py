"""A password in a URL is never printed, for any flag or setting."""

import argparse
import json
import traceback

import pytest
from helpers import get_error_line, run_cli

import livecls
from livecls.cli.main import dispatch_command
from livecls.cli.parsing import COMMANDS, import_command_module
from livecls.errors import LiveclsError
from livecls.settings import Settings
from livecls.text import format_error_line
from livecls.urls import URL_SETTINGS

# The second password has every character at which some flag or path is split.
URLS = ["http://me:secret@127.0.0.1:1/a", "mqtt://me:secret, =/secret@127.0.0.1:1"]


def list_arguments():
    """Yield each command with each of its arguments that takes a value and no URL."""
    for command in (None, *COMMANDS):
        import_command_module(command).add_arguments(parser := argparse.ArgumentParser())
        required = [
            "x" for action in parser._actions if action.required and not action.option_strings
        ]
        prefix = [command] if command else []
        if required:
            yield prefix
        for action in parser._actions:
            if action.option_strings and action.nargs != 0 and action.dest not in URL_SETTINGS:
                yield [*prefix, *required, action.option_strings[0]]


def assert_fails_without_password(arguments, capsys):
    try:
        exit_code = dispatch_command(arguments)
    except SystemExit as error:
        exit_code = error.code
    output = "".join(capsys.readouterr())
    assert exit_code in (1, 2) and output and "secret" not in output, (arguments, output)


@pytest.mark.parametrize("url", URLS)
def test_no_flag_prints_a_password_or_creates_a_path_from_it(url, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    argument_lists = list(list_arguments())
    assert len(argument_lists) > 80
    for arguments in argument_lists:
        assert_fails_without_password([*arguments, url], capsys)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("url", URLS)
def test_no_setting_prints_a_password(url, tmp_path, capsys):
    keys = [key for key in Settings.__struct_fields__ if key not in ("input", "mqtt")]
    for key in (*keys, json.dumps(url)):
        (tmp_path / "a.toml").write_text(f"{key} = {json.dumps(url)}")
        assert_fails_without_password(["config", "--config", str(tmp_path / "a.toml")], capsys)


@pytest.mark.parametrize(
    "arguments",
    [
        ["--model", "me:secret@127.0.0.1/model"],
        ["--on", "curl http://me:secret,secret@127.0.0.1/?a=b"],
        ["--mqtt", "mqtt://me:a", "secret@127.0.0.1"],
        ["--mqtt", "mqtt://me:secret"],
        ["history", "me:secret@127.0.0.1"],
    ],
)
def test_malformed_arguments_print_no_password(arguments, capsys):
    assert_fails_without_password(arguments, capsys)


def test_url_as_model_prints_one_line_error():
    assert "--model cannot be a URL. Download" in get_error_line(run_cli("--model", URLS[0]))


@pytest.mark.parametrize("url", URLS)
def test_a_traceback_from_the_api_has_no_password(url):
    with pytest.raises(LiveclsError) as raised:
        livecls.load(url)
    assert "secret" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("No file 'http:/me:p w@host/a'.", "No file 'http:/***@host/***'."),
        ("Cannot use https://host/a?token=x (gone).", "Cannot use https://host/*** (gone)."),
        ("Cannot read rtsp://me:truncated.", "Cannot read rtsp://***."),
        ("No microphone matches 'me:pw@camera'.", "No microphone matches '***@camera'."),
        ("Cannot read rtsp://***@camera:554/*** (refused).", None),
        ("See https://example.org:8080/help, or write to me@example.org.", None),
        (r"C:\Users\me@work\a.wav does not exist.", None),
        ("Write mqtt://[USER:PASSWORD@]HOST[:PORT][/PREFIX].", None),
    ],
)
def test_errors_and_warnings_redact_only_credentials(message, expected):
    assert str(LiveclsError(message)) == (expected or message)
    assert format_error_line(message) == f"livecls: {expected or message}"
