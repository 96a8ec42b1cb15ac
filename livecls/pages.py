"""HTML rendering for reports. A page is one file, with no scripts or external resources."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple

from livecls.text import escape_unprintable

_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; media-src data:"
)
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2430; background: #fff;
       max-width: 70rem; margin: 2rem auto; padding: 0 1rem }
h2 { font-size: 1.05rem; margin: 1.8rem 0 .3rem }
section { overflow-x: auto; margin-bottom: 3rem }
.plots { display: flex; flex-wrap: wrap; gap: 0 2rem }
figure { margin: 0; max-width: 100% }
img { max-width: 100% }
figcaption { color: #566; width: 0; min-width: 100% }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .15rem 1.2rem .15rem 0; text-align: left; vertical-align: top }
th { border-bottom: 1px solid #9aa }
tr:nth-child(even) td { background: #f3f6f8 }
"""


class Table(NamedTuple):
    """A report table. An empty `title`, or all-empty `headings`, is not rendered."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[object]]


def render_html_page(title: str, sections: Sequence[str], style: str = "") -> bytes:
    """Return a UTF-8 document of the HTML `sections`. `style` is appended to the default CSS."""
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_CONTENT_SECURITY_POLICY}">'
        '<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">'
        f"<title>{escape_html(title)}</title><style>{_STYLE}{style}</style>"
        f"{''.join(sections)}</html>"
    ).encode()


def render_html_table(table: Table) -> str:
    """Return `table` as HTML, with its cells escaped."""
    title = f"<h2>{escape_html(table.title)}</h2>" if table.title else ""
    header = _render_row("th", table.headings) if any(table.headings) else ""
    body = "".join(_render_row("td", row) for row in table.rows)
    return f"{title}<table>{header}{body}</table>"


class Markup(str):
    """Trusted HTML, which `escape_html` passes through unchanged."""


def escape_html(value: object) -> str:
    """Return `value` as HTML-escaped text, unless it is `Markup`."""
    return value if isinstance(value, Markup) else escape(escape_unprintable(str(value)))


def _render_row(tag: str, cells: Iterable[object]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape_html(cell)}</{tag}>" for cell in cells) + "</tr>"
