"""Download into DATA the audio that recipes/credits lists by repository and commit.

python scripts/gather_data.py DATA
"""

import csv
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from livecls import paths

CREDIT_LISTS = ("events", "places", "songs", "speech")


def run_git(*arguments) -> bytes:
    """Run git and return its stdout. Raise CalledProcessError on a nonzero exit status."""
    return subprocess.run(["git", *arguments], check=True, stdout=subprocess.PIPE).stdout


def extract_files(clone_directory: str, row: dict[str, str], data_directory: Path) -> None:
    """Copy the row's `path`, a file or directory at its `commit`, to `data_directory`/`file`."""
    commit, source_path = row["commit"], row["path"]
    listing = run_git("-C", clone_directory, "ls-tree", "-rz", "--name-only", commit, source_path)
    for name in listing.decode().split("\0")[:-1]:
        output_path = data_directory / row["file"] / Path(name).relative_to(source_path)
        output_path.parent.mkdir(parents=True, exist_ok=True)
        content = run_git("-C", clone_directory, "cat-file", "blob", f"{commit}:{name}")
        output_path.write_bytes(content)


def main(data_directory: Path) -> None:
    missing_rows_by_repository = defaultdict(list)
    for name in CREDIT_LISTS:
        list_path = paths.RECIPES_DIRECTORY / "credits" / f"{name}.csv"
        with list_path.open(encoding="utf-8", newline="") as file:
            for row in csv.DictReader(file):
                if not (data_directory / row["file"]).exists():
                    missing_rows_by_repository[row["repository"]].append(row)
    for repository, rows in missing_rows_by_repository.items():
        with tempfile.TemporaryDirectory() as clone_directory:
            run_git("clone", "--bare", f"https://github.com/{repository}.git", clone_directory)
            for row in rows:
                extract_files(clone_directory, row, data_directory)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
