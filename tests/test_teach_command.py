import pytest
from enrollment_samples import change_speed, write_enrollment_directories
from helpers import (
    compose_speech,
    extract_labels,
    get_error_line,
    list_imported_modules,
    parse_json_lines,
    run_cli,
    write_audio_file,
)

PHRASES_BY_DIRECTORY = {"[red] 窓%2Fé": "window", "stop": "stop"}
WINDOW_LABEL = "[red] 窓/é"


@pytest.fixture
def examples_directory(tmp_path):
    return write_enrollment_directories(tmp_path / "examples", PHRASES_BY_DIRECTORY)


def test_enrolled_model_can_be_used_listed_updated_and_removed(examples_directory, tmp_path):
    (examples_directory / "stop" / "broken.wav").write_text("not audio")
    result = run_cli("teach", "robot", "--from", examples_directory)
    assert "false alarm" in result.stdout.decode() and "--model robot" in result.stdout.decode()
    (warning,) = result.stderr.decode().splitlines()
    assert "broken.wav" in warning
    speech_path = write_audio_file(
        tmp_path / "speech.wav", compose_speech(change_speed("stop"), "yes", change_speed("window"))
    )
    assert extract_labels(
        parse_json_lines(run_cli("--model", "robot", "--input", speech_path))
    ) == [
        "stop",
        WINDOW_LABEL,
    ]
    (clip,) = parse_json_lines(
        run_cli("classify", "--model", "robot", examples_directory / "stop" / "1.wav")
    )
    assert clip["top"][0]["label"] == "stop"
    assert WINDOW_LABEL in run_cli("models").stdout.decode()
    assert WINDOW_LABEL in run_cli("models", "robot").stdout.decode()
    (card,) = parse_json_lines(run_cli("teach", "robot", "--remove", WINDOW_LABEL, "--json"))
    assert list(card["taught"]) == ["stop"]
    assert "templates.npz" in run_cli("export", "--model", "robot", cwd=tmp_path).stdout.decode()
    assert "not among your own" in get_error_line(run_cli("models", "vqccm", "--remove"))
    assert run_cli("models", "robot", "--remove").returncode == 0
    assert "no model 'robot'" in get_error_line(run_cli("--model", "robot"))


def test_eval_excludes_enrollment_clips(examples_directory, tmp_path):
    run_cli(
        "teach",
        "robot",
        "--from",
        examples_directory,
        "--out",
        model_path := tmp_path / "new" / "a.livecls",
    )
    for name, phrase in PHRASES_BY_DIRECTORY.items():
        write_audio_file(examples_directory / name / "new.wav", change_speed(phrase))
    (results,) = parse_json_lines(
        run_cli("eval", examples_directory, "--model", model_path, "--json")
    )
    assert results["classes"] == {name: {"count": 1, "total": 1} for name in (WINDOW_LABEL, "stop")}


def test_single_label_directory_enrolls_without_training_dependencies(examples_directory):
    imported_modules = list_imported_modules(
        "teach", "robot", "--from", examples_directory / "stop"
    )
    assert not imported_modules & {
        "torch",
        "scipy",
        "sklearn",
        "librosa",
        "onnx",
        "livecls.training",
    }
    assert parse_json_lines(run_cli("models", "robot", "--json"))[0]["labels"][2:] == ["stop"]


def test_usage_errors_are_reported_in_one_line(examples_directory, tmp_path):
    assert "needs a terminal" in get_error_line(run_cli("teach", "robot"))
    assert "not a directory" in get_error_line(
        run_cli("teach", "robot", "--from", tmp_path / "missing")
    )
    assert "Give it examples" in get_error_line(
        run_cli("teach", "robot", "--wrong", examples_directory)
    )
    write_audio_file(examples_directory / "unlabeled.wav", compose_speech("yes"))
    assert "not in a label directory" in get_error_line(
        run_cli("teach", "robot", "--from", examples_directory)
    )
