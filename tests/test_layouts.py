"""Dataset layouts (class directories, CSV manifests, public datasets) and split assignment."""

import json
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pytest
from helpers import write_audio_file
from hypothesis import given
from hypothesis import strategies as st
from tones import write_tone_dataset

from livecls.datasets.layouts import read_manifest
from livecls.datasets.specification import read_dataset_configs
from livecls.datasets.splitting import SplitItem, assign_folds, assign_splits, get_predefined_splits
from livecls.datasets.user_dataset import UserDataset
from livecls.errors import LiveclsError


def write_files(root, files):
    for name, text in (files if isinstance(files, dict) else dict.fromkeys(files, "")).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return root


def write_manifest(directory, text):
    return write_files(directory, {"clips.csv": text}) / "clips.csv"


def read_entries(data_path, **options):
    """Map each clip's file name to (label, group, split or fold)."""
    return {
        entry.path.name: (entry.label, entry.group, entry.split or entry.fold)
        for entry in read_manifest(data_path, **options).entries
    }


def test_class_directories_skip_other_files_and_group_by_subdirectory(tmp_path, capsys):
    ignored_files = [
        "dog/.DS_Store",
        "dog/notes.txt",
        "dog/._a.wav",
        "__MACOSX/dog/b.wav",
        "loose.wav",
    ]
    write_files(tmp_path, ["dog/a.WAV", "dog/Ann/b.mp3", "cafe\u0301/ann/x/c.flac", *ignored_files])
    assert read_entries(tmp_path) == {
        "a.WAV": ("dog", "", None),
        "b.mp3": ("dog", "ann", None),
        "c.flac": ("café", "ann", None),
    }
    assert "loose.wav" in capsys.readouterr().err
    assert read_entries(tmp_path, group_pattern=r"(\w)\.\w+$")["b.mp3"] == ("dog", "b", None)


def test_split_names_are_classes_unless_they_contain_class_directories(tmp_path):
    write_files(
        tmp_path, ["a/Train/dog/a.wav", "a/test/dog/b.wav", "b/train/c.wav", "b/test/d.wav"]
    )
    assert read_entries(tmp_path / "a") == {
        "a.wav": ("dog", "", "train"),
        "b.wav": ("dog", "", "report"),
    }
    assert read_entries(tmp_path / "b") == {
        "c.wav": ("train", "", None),
        "d.wav": ("test", "", None),
    }


def test_split_layout_is_detected_despite_unrelated_directories(tmp_path, capsys):
    write_files(
        tmp_path, ["train/dog/a.wav", "val/dog/b.wav", "test/c.wav", "docs/d.wav", "_speech_/e.wav"]
    )
    assert read_entries(tmp_path) == {
        "a.wav": ("dog", "", "train"),
        "b.wav": ("dog", "", "tune"),
        "e.wav": ("_speech_", "", None),
    }
    assert capsys.readouterr().err.count("Skipped") == 2


def test_group_pattern_does_not_match_class_directory_name(tmp_path):
    write_files(tmp_path, ["turn_left_now/1_ann_0.wav", "_speech_/2_bo_0.wav", "_noise_/fan.wav"])
    assert [group for _, group, _ in read_entries(tmp_path, group_pattern=r"_(\w+)_").values()] == [
        "",
        "bo",
        "ann",
    ]


@pytest.mark.parametrize(
    "text",
    [
        'path,label,speaker,split\nx/a.wav,"ß, b",ann,train\nb.wav,no,bo,test\n',
        "\ufeffFile;Class;Speaker ID;Split\r\nx\\a.wav;ß, b;Ann;Train\r\n;;;\r\nb.wav;no;bo;TEST",
        "My clips\n\nsplit\tgroup\tlabel \tpath\ntraining\tann\tß, b\tx/a.wav\ntest\tbo\tno\tb.wav",
        'path, label, speaker, split\rx/a.wav, "ß, b", ann, train\rb.wav, no, bo, test,,\r',
    ],
)
def test_csv_dialects_produce_identical_entries(tmp_path, text):
    manifest_path = write_manifest(tmp_path, text)
    assert read_entries(manifest_path) == {
        "a.wav": ("ß, b", "ann", "train"),
        "b.wav": ("no", "bo", "report"),
    }
    assert read_manifest(manifest_path).entries[1].path == tmp_path / "x" / "a.wav"


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("a.wav,dog\n", "no header row"),
        ("path,label\na.wav,dog\0\n", "not plain text"),
        ("path,label\na.wav,_hum\0\n", "not plain text"),
        ("path,label\na.wav,*\n", "cannot be a label"),
        ("path,label,split\na.wav,dog,\n", "line 2 has no split"),
        ("path,label,fold\na,dog,1\nb,dog,2\nc,dog,n/a\n", "line 4 has the fold"),
        ("path,label\n", "lists no clips"),
        ("path,label\na.wav,\n", "line 2 has no label"),
        ("path,label\na.wav,big, dog\n", "too many cells"),
        ("path,class,category\na.wav,1,dog\n", "both 'class' and 'category'"),
        ("path,label\na.wav,dog\nb.wav,Dog\n", "both 'dog' and 'Dog'"),
        ("path,label\na.wav,dog\nb.wav,dog.\n", "both 'dog' and 'dog.'"),
        ("path,label\na.wav,dog\nb.wav,ｄｏｇ\n", "both 'dog' and 'ｄｏｇ'"),
        ("path,label\na.wav,NA\n", "line 2 has the label 'NA'"),
        ("path,label\na.wav,#REF!\n", "missing value"),
        ("path,label\na.wav,dog\na.wav,cat\n", "twice"),
        ("path,label,split\na.wav,dog,tset\n", "Did you mean 'test'"),
        ("path,label\na.wav,café\n".encode("cp1252"), "not UTF-8"),
    ],
)
def test_invalid_or_ambiguous_csv_is_rejected(tmp_path, text, expected_message):
    with pytest.raises(LiveclsError, match=expected_message):
        read_manifest(write_manifest(tmp_path, text))


def test_numeric_speaker_and_fold_values_are_normalized(tmp_path):
    text = "path,label,speaker,fold\na,x,007,1\nb,x,7.0,1.0\nc,x,７,1.00E+00\n"
    text += "d,x,12e45678,2\ne,x,NaN,2\n"
    assert read_entries(write_manifest(tmp_path, text)) == {
        **dict.fromkeys("abc", ("x", "7", "1")),
        "d": ("x", "12e45678", "2"),
        "e": ("x", "", "2"),
    }


def test_csv_path_expands_home_directory(tmp_path):
    manifest_path = write_manifest(tmp_path, "path,label\n~/a.wav,dog")
    assert read_manifest(manifest_path).entries[0].path == Path.home() / "a.wav"


def test_csv_accepts_repeated_headers_heading_aliases_and_unicode_whitespace(tmp_path):
    header = "File-Path,Label,Speaker name\n"
    text = f"{header}a.wav,door  bell,Zoë\n{header}b.wav,door\xa0bell,zoe\u0308\n"
    manifest_path = write_manifest(tmp_path, text)
    assert read_entries(manifest_path) == dict.fromkeys(
        ("a.wav", "b.wav"), ("door bell", "zoë", None)
    )


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ("", "in no split"),
        ('label = "x"', "capture group"),
        ('group = "("', "valid regular expression"),
    ],
)
def test_invalid_dataset_config_is_rejected(tmp_path, line, expected_message):
    (tmp_path / "a.toml").write_text(f'[[sets]]\nname = "a"\nrole = "words"\n{line}')
    with pytest.raises(LiveclsError, match=expected_message):
        read_dataset_configs(tmp_path / "a.toml")


def create_nsynth_note(family, instrument):
    return {"instrument_family_str": family, "instrument_str": instrument, "pitch": 60}


PUBLIC_DATASET_CASES = {
    "Speech Commands, by its lists": (
        {"go/a_nohash_0.wav": "", "go/b_nohash_0.wav": "", "testing_list.txt": "go/b_nohash_0.wav"},
        {"a_nohash_0.wav": ("go", "a", "train"), "b_nohash_0.wav": ("go", "b", "report")},
    ),
    "Speech Commands, by its rule": (
        ["go/a69b9b3e_nohash_0.wav", "go/bb05582b_nohash_3.wav", "_background_noise_/tap.wav"],
        {
            "a69b9b3e_nohash_0.wav": ("go", "a69b9b3e", "tune"),
            "bb05582b_nohash_3.wav": ("go", "bb05582b", "report"),
            "tap.wav": ("_background_noise_", "", None),
        },
    ),
    "Speech Commands, the test archive": (
        ["go/bb05582b_nohash_0.wav", "_unknown_/backward_0c540988_nohash_0.wav.wav"],
        {
            "bb05582b_nohash_0.wav": ("go", "bb05582b", "report"),
            "backward_0c540988_nohash_0.wav.wav": ("_unknown_", "0c540988", "report"),
        },
    ),
    "Speech Commands, converted and merged with the test archive": (
        {
            "go/a_nohash_0.flac": "",
            "_unknown_/bed_0c540988_nohash_1.wav.wav": "",
            "testing_list.txt": "./go/a_nohash_0.wav\nbed\\0c540988_nohash_1.wav",
        },
        {
            "a_nohash_0.flac": ("go", "a", "report"),
            "bed_0c540988_nohash_1.wav.wav": ("_unknown_", "0c540988", "report"),
        },
    ),
    "UrbanSound8K, repackaged": (
        {
            "UrbanSound8K.csv": "slice_file_name,fsID,fold,class\na.wav,17,10,siren",
            "fold10/a.wav": "",
        },
        {"a.wav": ("siren", "17", "10")},
    ),
    "TUT Urban 2018": (
        {
            "meta.csv": "filename\tscene_label\tidentifier\tsource_label\n"
            "audio/a.wav\tbus\tlyon-1\ta\naudio/b.wav\tbus\tlyon-2\ta",
            "evaluation_setup/fold1_train.txt": "audio/a.wav\tbus",
            "evaluation_setup/fold1_test.txt": "audio/b.wav",
            "evaluation_setup/fold1_evaluate.txt": "audio/b.wav\tbus",
        },
        {"a.wav": ("bus", "lyon-1", "train"), "b.wav": ("bus", "lyon-2", "report")},
    ),
    "ESC-50": (
        {"meta/esc50.csv": "filename,fold,target,category,esc10,src_file\na.wav,5,0,dog,True,17"},
        {"a.wav": ("dog", "17", "5")},
    ),
    "ESC-10": (["001 - Dog bark/2-17-A.ogg"], {"2-17-A.ogg": ("Dog bark", "17", "2")}),
    "UrbanSound8K": (
        {
            "metadata/UrbanSound8K.csv": "slice_file_name,fsID,fold,class\n"
            "a.wav,17,10,siren\nabsent.wav,18,3,siren",
            "audio/fold10/a.wav": "",
        },
        {"a.wav": ("siren", "17", "10")},
    ),
    "TAU": (
        {
            "meta.csv": "filename\tscene_label\tidentifier\tsource_label\n"
            "audio/a.wav\tbus\tlyon-1\ta\naudio/b.wav\tbus\tlyon-2\ta\naudio/c.wav\tbus\tlyon-2\ts4",
            "evaluation_setup/fold1_train.csv": "filename\tscene_label\naudio/a.wav\tbus",
            "evaluation_setup/fold1_evaluate.csv": "filename\tscene_label\naudio/b.wav\tbus",
        },
        {"a.wav": ("bus", "lyon-1", "train"), "b.wav": ("bus", "lyon-2", "report")},
    ),
    "TUT": (
        {
            "meta.txt": "audio/b020_0_30.wav\tcafe/restaurant\r\n",
            "evaluation_setup/fold1_train.txt": "audio/b020_0_30.wav\tcafe/restaurant\r\n",
        },
        {"b020_0_30.wav": ("cafe/restaurant", "b020", "train")},
    ),
    "NSynth": (
        {
            "nsynth-train/examples.json": json.dumps({"a": create_nsynth_note("bass", "bass_1")}),
            "nsynth-test/examples.json": json.dumps({"b": create_nsynth_note("bass", "bass_2")}),
        },
        {"a.wav": ("bass", "bass_1", "train"), "b.wav": ("bass", "bass_2", "report")},
    ),
    "NSynth, single subset": (
        {"examples.json": json.dumps({"b": create_nsynth_note("bass", "bass_2")})},
        {"b.wav": ("bass", "bass_2", None)},
    ),
    "GTZAN": (
        {"genres/blues/blues.00000.au": "", "test_filtered.txt": "blues/blues.00000.wav"},
        {"blues.00000.au": ("blues", "", "report")},
    ),
}


@pytest.mark.parametrize("name", PUBLIC_DATASET_CASES)
def test_public_dataset_layouts_keep_official_splits(tmp_path, name):
    files, expected = PUBLIC_DATASET_CASES[name]
    assert read_entries(write_files(tmp_path, files)) == expected


SPLIT_ITEMS_STRATEGY = st.lists(
    st.builds(
        SplitItem,
        st.sampled_from("abc"),
        st.sampled_from("pqrstuvwxyz"),
        st.sampled_from([None, "train", "tune", "report"]),
        st.sampled_from([None, "1", "2", "3"]),
    ),
    min_size=1,
)


@given(SPLIT_ITEMS_STRATEGY)
def test_splits_are_group_disjoint_and_keep_every_test_clip(items):
    splits, splits_by_group = assign_splits(items, get_predefined_splits(items)), defaultdict(set)
    for item, split in zip(items, splits, strict=True):
        splits_by_group[item.group].add(split)
        assert split == "report" or item.split != "report"
    assert all(len(group_splits - {None}) == 1 for group_splits in splits_by_group.values())


@given(st.lists(st.integers(1, 60), min_size=1, max_size=6))
def test_splits_are_stratified_and_train_is_filled_first(class_sizes):
    items = [
        SplitItem(str(label), f"{label}-{index}")
        for label, size in enumerate(class_sizes)
        for index in range(size)
    ]
    splits = assign_splits(items, get_predefined_splits(items))
    counts = Counter(zip((item.label for item in items), splits, strict=True))
    for label, size in enumerate(class_sizes):
        train, report, tune = (counts[str(label), split] for split in ("train", "report", "tune"))
        assert train and bool(report) == (size > 1) and bool(tune) == (size > 2)
        assert abs(train - 0.7 * size) < 2


def test_train_groups_move_to_tune_when_tune_speakers_overlap_report():
    items = [SplitItem("a", str(index), "train") for index in range(40)]
    items += [SplitItem("a", "x", "tune")] * 9
    items += [SplitItem("a", "y", "tune"), SplitItem("a", "x", "report")]
    counts = Counter(assign_splits(items, get_predefined_splits(items)))
    assert counts[None] == 9 and counts["tune"] > 4


def test_last_two_folds_become_tune_and_report_splits():
    items = [SplitItem("a", str(fold), fold=str(fold)) for fold in range(1, 11)]
    assert assign_splits(items, get_predefined_splits(items)) == ["train"] * 8 + ["tune", "report"]
    assert assign_folds(items, None) == [item.fold for item in items]
    assert Counter(assign_folds(items, 2)) == {"1": 5, "2": 5}


def test_duplicate_clips_stay_in_one_split_and_undecodable_files_are_reported(tmp_path, capsys):
    data_directory = write_tone_dataset(tmp_path / "data", {"low": 400})
    class_directory = data_directory / "low"
    content = (class_directory / "0.wav").read_bytes()
    write_files(class_directory, {f"copy {index}.wav": content for index in range(20)})
    write_files(class_directory, {"invalid.wav": "not audio"})
    empty_path = write_audio_file(class_directory / "empty.wav", np.zeros(1))
    empty_path.write_bytes(empty_path.read_bytes()[:-2])
    for _ in ("cache miss", "cache hit"):
        splits = UserDataset(data_directory, cache_directory=tmp_path / "cache").create_splits(
            "sounds"
        )
        stderr = capsys.readouterr().err
        assert "invalid.wav" in stderr and "empty.wav" in stderr
    pcm_sets = [
        {clip.pcm.tobytes() for clip in corpus.get_clips("sounds")} for corpus in splits[:3]
    ]
    assert all(pcm_sets) and sum(map(len, pcm_sets)) == len(set.union(*pcm_sets)) == 8
