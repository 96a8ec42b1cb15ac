"""The size limit counts and deletes only unmodified clips that livecls wrote."""

import os
import shutil
from datetime import datetime

import pytest

from livecls.outputs import clip_index
from livecls.outputs.clip_names import has_clip_name
from livecls.outputs.clips import ClipDirectory

CLIP_BYTES = 100


def open_directory(root, clip_limit, **options):
    return ClipDirectory(root, max_bytes=clip_limit * CLIP_BYTES, **options)


def add_clips(directory, event_ids, label="dog"):
    event_time = datetime(2020, 1, 1)
    return [
        directory.add_clip(label, event_time, event_id, bytes(CLIP_BYTES)) for event_id in event_ids
    ]


def list_files(root):
    return {path for path in root.rglob("*") if path.is_file()}


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("preserve_mtime", [False, True])
def test_clip_edited_without_a_size_change_is_kept(tmp_path, restart, preserve_mtime):
    directory = open_directory(tmp_path, 3)
    edited_path, *_ = add_clips(directory, range(3))
    metadata = edited_path.stat()
    edited_path.write_bytes(b"\1" * CLIP_BYTES)
    if preserve_mtime:
        os.utime(edited_path, ns=(metadata.st_atime_ns, metadata.st_mtime_ns))
    paths = add_clips(open_directory(tmp_path, 3) if restart else directory, range(3, 13))
    assert list_files(tmp_path) == {edited_path, *paths[-3:]}


def test_edited_clip_does_not_count_towards_the_limit(tmp_path):
    paths = add_clips(open_directory(tmp_path, 3), range(3))
    paths[-1].write_bytes(b"\1" * CLIP_BYTES)
    paths += add_clips(open_directory(tmp_path, 3), [3])
    assert list_files(tmp_path) == set(paths)


def test_manually_deleted_clips_free_their_space(tmp_path):
    directory = open_directory(tmp_path, 4)
    paths = add_clips(directory, range(2))
    add_clips(directory, [2], "cat")
    add_clips(directory, [3])[0].unlink()
    shutil.rmtree(tmp_path / "cat")
    paths += add_clips(directory, [4, 5])
    assert list_files(tmp_path) == set(paths)


def test_change_to_a_cached_directory_is_detected(tmp_path):
    directory = open_directory(tmp_path, 4)
    paths = add_clips(directory, range(2), "cat")
    os.utime(tmp_path / "cat", (0, 0))
    paths += add_clips(directory, [2, 3])
    paths.pop(1).unlink()
    paths += add_clips(directory, [4])
    assert list_files(tmp_path) == set(paths)


def test_two_listeners_share_the_limit(tmp_path):
    directories, paths = [open_directory(tmp_path, 3) for _ in range(2)], []
    for event_id in range(12):
        paths += add_clips(directories[event_id % 2], [event_id], f"label{event_id % 3}")
        assert list_files(tmp_path) == set(paths[-3:])


def test_clips_with_equal_time_and_id_do_not_replace_each_other(tmp_path):
    directory, contents = open_directory(tmp_path, 3), [b"first", b"other"]
    paths = [directory.add_clip("dog", datetime(2020, 1, 1), 1, content) for content in contents]
    assert [path.read_bytes() for path in paths] == contents


def test_clips_stay_owned_when_their_mtimes_change(tmp_path):
    for path in add_clips(open_directory(tmp_path, 3), range(3)):
        os.utime(path, (1001, 1001))
    paths = add_clips(open_directory(tmp_path, 2), [3, 4])
    assert list_files(tmp_path) == set(paths)


def test_scan_does_not_read_unmodified_clips(tmp_path, monkeypatch):
    add_clips(open_directory(tmp_path, 9), range(3))
    monkeypatch.setattr(clip_index, "is_unmodified_clip", pytest.fail)
    assert len(clip_index.ClipIndex(tmp_path).list_clips()) == 3


def test_clip_that_is_the_input_is_kept(tmp_path):
    (input_path,) = add_clips(open_directory(tmp_path, 2), [0])
    paths = add_clips(open_directory(tmp_path, 2, input_path=input_path), range(1, 4))
    assert list_files(tmp_path) == {input_path, paths[-1]}


def test_clip_without_a_content_checksum_is_playable_and_never_deleted(tmp_path):
    (tmp_path / "dog").mkdir()
    (old_path := tmp_path / "dog" / "2020-01-01_00-00-00_1_1219eea1.wav").write_bytes(
        bytes(CLIP_BYTES)
    )
    paths = add_clips(open_directory(tmp_path, 1), range(2))
    assert has_clip_name(old_path) and list_files(tmp_path) == {old_path, paths[-1]}


def test_temporary_file_left_by_a_crash_is_reclaimed(tmp_path):
    (tmp_path / "dog").mkdir()
    (tmp_path / "dog" / ".clip.partial").write_bytes(b"truncated")
    paths = add_clips(open_directory(tmp_path, 1), [0])
    assert list_files(tmp_path) == set(paths)
