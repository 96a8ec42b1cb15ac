"""Measure every variant of the three papers, and rewrite the tables in docs/papers.md.

    python scripts/compare_papers.py DATA [--cache DIRECTORY] [--only TABLE] [--cell ROW COLUMN]

Each network's cell is written when it is measured. Rerun the command to resume from the
checkpoints in the cache directory.
"""

import argparse
from functools import partial
from pathlib import Path

from papers import page, tables
from papers.datasets import load_dataset

from livecls import paths

PAGE_PATH = Path(__file__).parents[1] / "docs" / "papers.md"


def main():
    all_table_names = [*tables.NETWORK_TABLES, *tables.ASNET_TABLES]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--cache", type=Path, default=paths.get_user_cache_directory())
    parser.add_argument("--only", choices=all_table_names, action="append", default=[])
    parser.add_argument("--cell", nargs=2, metavar=("ROW", "COLUMN"), action="append", default=[])
    options = parser.parse_args()
    all_cells, cells = tables.list_network_cells(), list(map(tuple, options.cell))
    for row, column in cells:
        if (row, column) not in all_cells:
            parser.error(
                f"No experiment has row {row!r} and column {column!r}. "
                "Copy both from a network table in docs/papers.md."
            )
    table_names = options.only if options.only or cells else all_table_names
    cells += [cell for cell in all_cells if tables.get_network_table_name(cell[0]) in table_names]
    load = partial(load_dataset, data_directory=options.data, cache_directory=options.cache)
    for row, column in cells:
        text = tables.measure_network_cell(row, column, load, options.cache)
        page.write_cell(PAGE_PATH, tables.get_network_table_name(row), row, column, text)
    for table_name, generate_rows in tables.ASNET_TABLES.items():
        if table_name in table_names:
            page.write_table(PAGE_PATH, table_name, list(generate_rows(load)))


if __name__ == "__main__":
    main()
