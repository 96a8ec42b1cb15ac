"""Edits the tables of a Markdown page, each between `<!-- NAME -->` and `<!-- end -->`."""

from livecls.reports.tables import format_markdown_table


def write_table(page_path, table_name, rows):
    """Replace the table `table_name` with `rows`, the first of which is the header."""
    prefix, _, suffix = _split_page(page_path, table_name)
    page_path.write_text(prefix + format_markdown_table(rows[0], rows[1:]) + suffix, "utf-8")


def write_cell(page_path, table_name, row_name, column_name, text):
    """Replace one cell of the table `table_name`. Its row and column must exist."""
    _, table, _ = _split_page(page_path, table_name)
    header, _, *rows = (
        [cell.strip() for cell in line.strip("|").split("|")] for line in table.strip().splitlines()
    )
    rows[[row[0] for row in rows].index(row_name)][header.index(column_name)] = text
    write_table(page_path, table_name, [header, *rows])


def _split_page(page_path, table_name):
    """Return the text before the table, the table, and the text after it."""
    prefix, marker, remainder = page_path.read_text("utf-8").partition(f"<!-- {table_name} -->\n")
    end_index = remainder.index("<!-- end -->")
    return prefix + marker, remainder[:end_index], remainder[end_index:]
