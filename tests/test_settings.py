from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import extract_labels, get_error_line, parse_json_lines, run_cli

from livecls import paths
from livecls.detection.events import DEFAULT_TOP_K
from livecls.errors import SettingsError
from livecls.model_format.card import DEFAULT_SENSITIVITY
from livecls.settings import read_settings


def test_the_command_line_and_the_api_have_the_same_defaults():
    settings, _ = read_settings(None, {})
    assert (settings.sensitivity, settings.top_k) == (DEFAULT_SENSITIVITY, DEFAULT_TOP_K)


def test_precedence_is_flags_then_user_file_then_defaults(yes_stop_path):
    paths.get_user_settings_path().parent.mkdir(parents=True)
    paths.get_user_settings_path().write_text('only = "stop"')
    assert extract_labels(parse_json_lines(run_cli("--input", yes_stop_path))) == ["stop"]
    assert extract_labels(
        parse_json_lines(run_cli("--input", yes_stop_path, "--only", "yes, go"))
    ) == ["yes"]
    line_by_key = {
        line["name"]: line for line in parse_json_lines(run_cli("config", "--json", "--top-k", 2))
    }
    origins = [line_by_key[name]["from"] for name in ("only", "top_k", "log")]
    assert origins == [str(paths.get_user_settings_path()), "command line", "default"]


def test_config_in_working_directory_requires_the_config_flag(yes_stop_path, tmp_path):
    (tmp_path / "config.toml").write_text('threshold = ["yes=1"]')
    assert extract_labels(parse_json_lines(run_cli("--input", yes_stop_path, cwd=tmp_path))) == [
        "yes",
        "stop",
    ]
    result = run_cli("--input", yes_stop_path, "--config", "config.toml", cwd=tmp_path)
    assert extract_labels(parse_json_lines(result)) == ["stop"]


@pytest.mark.parametrize(
    "text", [b"\xef\xbb\xbftop_k = 3\r\n", b"\n  Top-K=3  # three\n\n", b'top_k = "3"']
)
def test_bom_crlf_key_case_and_quoted_numbers_are_accepted(tmp_path, text):
    (tmp_path / "a.toml").write_bytes(text)
    assert read_settings(tmp_path / "a.toml", {})[0].top_k == 3


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (b"sensitivty = 3", "Did you mean 'sensitivity'"),
        (b"sensitivity = 12", "sensitivity must be an integer from 1 up to 9"),
        (b"model = vqccm", "not valid TOML"),
        (b"Version = 2", "Upgrade livecls"),
        ("task = “sounds”".encode(), "straight quotes"),
        (b'log = "C:\\Users\\me.db"', "single quotes"),
        (b'log = "D:\\temp.db"', "single quotes"),
        (b"wait = True", "lowercase"),
        (b'wait = "yes"', "true or false"),
        (b"only = dog, cat\n", "a list as"),
        (b"threshold = 0,8\n", "number as 0.5"),
        (b"threshold = [0,8]", "two values"),
        (b'on = "a=b"\non = "c=d"', "each name once"),
        (b"wait = true\nWait = false", "twice"),
        (b'task = "birds"', "one of: keywords"),
        (b"[General]\nwait = true", "no section"),
        (b'[cooldown]\ndog = 5\nLog = "a.db"', "Move it above"),
        (b'mqtt_password = "x"', "as one line"),
        (b'threshold = "high"', "Write it as 0.8"),
        ("top_k = 3".encode("utf-16"), "UTF-8"),
    ],
)
def test_invalid_settings_error_includes_the_fix(tmp_path, text, expected_message):
    (tmp_path / "a.toml").write_bytes(text)
    with pytest.raises(SettingsError, match=expected_message):
        _ = read_settings(tmp_path / "a.toml", {})[0].parse_label_values("threshold")


def test_enum_case_variables_and_label_tables_are_normalized(tmp_path, monkeypatch):
    monkeypatch.setenv("SOUNDS", str(tmp_path / "b"))
    text = 'task = "Sounds"\nlog = "$SOUNDS/a.db"\n[Cooldown]\ndog = 60\non = 2\n[on]\non = "ls"'
    (tmp_path / "a.toml").write_text(text)
    settings, _ = read_settings(tmp_path / "a.toml", {})
    assert (settings.task, settings.log) == ("sounds", str(tmp_path / "b" / "a.db"))
    assert (settings.parse_label_values("cooldown"), settings.on) == (
        {"dog": 60, "on": 2},
        ["on=ls"],
    )


def test_unknown_label_error_includes_origin_or_suggestion(tmp_path):
    (tmp_path / "a.toml").write_text('only = ["dog"]')
    assert "a.toml, in only" in get_error_line(run_cli("--demo", "--config", tmp_path / "a.toml"))
    assert "--task sounds" in get_error_line(run_cli("--demo", "--only", "dog"))
    assert "'door_wood_knock'" in get_error_line(
        run_cli("--demo", "--task", "sounds", "--only", "knock")
    )


PATH_KEYS = ["input", "model", "log", "save_clips", "mqtt_ca"]


def read_setting_value(directory, key, text, **flags):
    (directory / "a.toml").write_text(f"{key} = '{text}'")
    value = getattr(read_settings(directory / "a.toml", flags)[0], key)
    return value[0] if key == "model" else value


@pytest.mark.parametrize("key", PATH_KEYS)
def test_variables_expand_in_every_path_setting(key, tmp_path, monkeypatch):
    monkeypatch.setenv("SOUNDS", str(tmp_path))
    assert Path(read_setting_value(tmp_path, key, "$SOUNDS/a")) == tmp_path / "a"
    assert Path(read_setting_value(tmp_path, key, "${SOUNDS}/$$a")) == tmp_path / "$a"
    monkeypatch.setattr("livecls.setting_paths.sys", SimpleNamespace(platform="win32"))
    assert Path(read_setting_value(tmp_path, key, "%SOUNDS%/a")) == tmp_path / "a"


@pytest.mark.parametrize("key", PATH_KEYS)
@pytest.mark.parametrize("variable", ["UNSET_VARIABLE", "EMPTY_VARIABLE"])
def test_a_variable_without_a_value_is_an_error(key, variable, tmp_path, monkeypatch):
    monkeypatch.setenv("EMPTY_VARIABLE", "")
    with pytest.raises(SettingsError, match=f"a.toml: {key} uses .* {variable}"):
        read_setting_value(tmp_path, key, f"${variable}/a")


def test_a_flag_overrides_a_path_with_an_unset_variable(tmp_path):
    assert read_setting_value(tmp_path, "log", "$UNSET_VARIABLE/a.db", log="b.db") == "b.db"


@pytest.mark.parametrize("text", ["rtsp://me:pa$word@camera/$1", "USB Audio", "-", "1", "b.wav"])
def test_input_that_is_not_a_relative_file_path_is_unchanged(text, tmp_path):
    (tmp_path / "1").touch()
    assert read_setting_value(tmp_path, "input", text) == text


@pytest.mark.parametrize(("key", "name"), [("input", "Ke$ha.mp3"), ("model", "house.livecls")])
def test_relative_path_resolves_against_the_settings_directory(key, name, tmp_path):
    (tmp_path / name).touch()
    assert read_setting_value(tmp_path, key, name) == str(tmp_path / name)
