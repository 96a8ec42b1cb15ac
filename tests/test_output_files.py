"""No command replaces another kind of file, its own input, or a concurrent writer's file."""

import dataclasses
import errno
import os
import shutil
import stat
import subprocess
import sys
import threading
from contextlib import closing

import msgspec
import pytest
from helpers import get_error_line, run_cli

import livecls
from livecls.cli.main import dispatch_command
from livecls.cli.train import save_trained_model
from livecls.errors import LiveclsError, ModelError
from livecls.event_store.schema import open_writable_log
from livecls.exporting.directory import write_export
from livecls.file_kinds import FileKind
from livecls.files import lock_path, replace_atomically
from livecls.model_format.archive import ModelFile
from livecls.model_format.card import FORMAT_VERSION
from livecls.output_file import OutputFile

requires_posix = pytest.mark.skipif(os.name == "nt", reason="requires POSIX files and limits")

COMMANDS = {
    "teach robot --from samples --out": "model.livecls",
    "train samples --out": "model.livecls",
    "eval samples --html": "report.html",
    "history source.db --html": "report.html",
    "history source.db --csv": "table.csv",
}


@pytest.fixture
def run_in_process(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    return lambda command: (dispatch_command(command.split()), capsys.readouterr().err)


@pytest.fixture
def existing_files(tmp_path, model, yes_stop_path):
    """One file of each kind in the working directory, and training data in samples/."""
    for name in ("source.db", "home.db"):
        open_writable_log(tmp_path / name).close()
    model.file.write(tmp_path / "model.livecls")
    (tmp_path / "report.html").write_text("<!doctype html><title>Report</title>")
    (tmp_path / "table.csv").write_text("path,label\n")
    (tmp_path / "settings.toml").write_text("sensitivity = 3\n")
    (tmp_path / "samples" / "yes").mkdir(parents=True)
    shutil.copyfile(yes_stop_path, tmp_path / "samples" / "yes" / "sample.wav")
    return read_tree(tmp_path)


def read_tree(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def create_output(path, kind=FileKind.CSV, overwrite=True):
    return OutputFile(path, kind, flag="--out", overwrite=overwrite)


@pytest.mark.parametrize("command", COMMANDS)
def test_overwrite_refuses_every_other_file_kind(command, existing_files, run_in_process, tmp_path):
    names = {str(path.relative_to(tmp_path)) for path in existing_files} - {COMMANDS[command]}
    for name in sorted(names | {"samples", "home.db-journal"}):
        status, message = run_in_process(f"{command} {name} --overwrite")
        assert status == 1 and message.startswith(f"livecls: {name} is "), (name, message)
    assert read_tree(tmp_path) == existing_files


@pytest.mark.parametrize(
    "command",
    [
        "history source.db --csv r --html ./r",
        "history source.db --csv r --html samples/../r",
    ],
)
def test_output_cannot_be_an_input_or_another_output(
    command, existing_files, run_in_process, tmp_path
):
    status, message = run_in_process(f"{command} --overwrite")
    assert status == 1 and "also an input or another output" in message
    assert read_tree(tmp_path) == existing_files


def test_history_overwrites_its_own_outputs_regardless_of_suffix(existing_files, run_in_process):
    for flags in ("", "--overwrite --table gaps", "--overwrite"):
        assert run_in_process(f"history source.db --csv new/a --html new/b {flags}") == (0, "")


def test_python_api_does_not_replace_a_log(existing_files, model, tmp_path):
    with pytest.raises(ModelError, match="is a log"):
        model.file.write(tmp_path / "home.db")
    with pytest.raises(ModelError, match="is a log"):
        livecls.teach("robot", tmp_path / "samples", out=tmp_path / "home.db", overwrite=True)
    assert read_tree(tmp_path) == existing_files


@requires_posix
def test_special_file_is_refused(tmp_path):
    os.mkfifo(path := tmp_path / "pipe.csv")
    with pytest.raises(LiveclsError, match="pipe or socket"):
        create_output(path)


@pytest.mark.parametrize("overwrite", [False, True])
def test_file_written_after_validation_is_not_replaced(tmp_path, overwrite):
    output = create_output(path := tmp_path / "a.csv", overwrite=overwrite)
    path.write_text("concurrent")
    with pytest.raises(LiveclsError, match="another process"), output.open_writer() as file:
        file.write(b"late")
    assert read_tree(tmp_path) == {path: b"concurrent"}


def test_trained_model_uses_a_fallback_path_after_a_write_conflict(tmp_path, model):
    output = create_output(path := tmp_path / "a.livecls", FileKind.MODEL)
    with (
        closing(open_writable_log(path)),
        pytest.raises(ModelError, match="new model is in") as exception_info,
    ):
        save_trained_model(model.file, output)
    (fallback_path,) = tmp_path.glob("a-*.livecls")
    assert str(fallback_path) in str(exception_info.value)
    expected_card = msgspec.structs.replace(model.card, format_version=FORMAT_VERSION)
    assert ModelFile.read(fallback_path) == dataclasses.replace(model.file, card=expected_card)
    assert path.read_bytes().startswith(b"SQLite")


@requires_posix
def test_replacement_keeps_symlink_and_permissions(tmp_path):
    (target := tmp_path / "target").touch(0o640)
    (link := tmp_path / "link").symlink_to(target)
    with replace_atomically(link) as file:
        file.write(b"new")
    assert link.is_symlink() and target.read_bytes() == b"new"
    assert stat.S_IMODE(target.stat().st_mode) == 0o640


@requires_posix
def test_retry_after_a_crash_reclaims_the_temporary_and_lock_files(tmp_path):
    (path := tmp_path / "out").write_bytes(b"old")
    script = (
        "import os, sys, pathlib; from livecls.files import replace_atomically\n"
        "with replace_atomically(pathlib.Path(sys.argv[1])) as file:\n"
        "    file.write(bytes(99999)); os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == 9
    assert path.read_bytes() == b"old" and len(read_tree(tmp_path)) > 1
    with replace_atomically(path) as file:
        file.write(b"new")
    assert read_tree(tmp_path) == {path: b"new"}


def test_lock_serializes_read_modify_write(tmp_path):
    def increment_counter():
        for _ in range(25):
            with lock_path(path):
                count = int(path.read_text())
                with replace_atomically(path) as file:
                    file.write(str(count + 1).encode())

    (path := tmp_path / "counter").write_text("0")
    threads = [threading.Thread(target=increment_counter) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert path.read_text() == "100"


@requires_posix
def test_export_on_a_full_disk_leaves_no_file_and_can_be_retried(tmp_path):
    import resource

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    output_directory = tmp_path / "exported"
    message = get_error_line(
        run_cli("export", "--out", output_directory, preexec_fn=limit_file_size)
    )
    assert "model.onnx" in message and os.strerror(errno.EFBIG) in message
    assert read_tree(output_directory) == {}
    assert run_cli("export", "--out", output_directory).returncode == 0
    assert len(read_tree(output_directory)) == 5


def test_export_completes_a_truncated_file_but_keeps_a_different_one(tmp_path):
    (tmp_path / "b").write_bytes(b"sec")
    write_export(tmp_path, {"a": b"first", "b": b"second"})
    with pytest.raises(LiveclsError, match="b exists"):
        write_export(tmp_path, {"c": b"third", "b": b"different"})
    assert (tmp_path / "a").read_bytes() == b"first" and (tmp_path / "b").read_bytes() == b"second"
    assert not (tmp_path / "c").exists()
