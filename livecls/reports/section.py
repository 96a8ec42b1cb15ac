"""The per-model section of the HTML report that `livecls eval` writes."""

import base64
import io
import warnings

import matplotlib

from livecls.datasets.annotations import LABELED_ROLE_BY_TASK
from livecls.datasets.corpus import Corpus
from livecls.model_format.card import ClipResults
from livecls.pages import escape_html, render_html_table
from livecls.reports.plots import Plot, create_result_plots
from livecls.reports.tables import create_card_table, create_result_tables
from livecls.reports.weight_plots import create_weight_plots
from livecls.runtime.model import Model


def render_model_section(model: Model, results: ClipResults, corpus: Corpus) -> str:
    """Return a self-contained HTML section. Codebook usage is measured on the held-out `corpus`."""
    card = model.card
    clips = corpus.get_clips(LABELED_ROLE_BY_TASK[card.task])
    plots = *create_result_plots(results), *create_weight_plots(model.file, clips)
    result_tables = create_result_tables(results, card.thresholds)
    return (
        f"<section><h1>{escape_html(card.name)}: {results.accuracy:.1%}</h1>"
        f"{render_html_table(create_card_table(card))}"
        f'<div class="plots">{"".join(map(_render_figure, plots))}</div>'
        f"{''.join(map(render_html_table, result_tables))}</section>"
    )


def _render_figure(plot: Plot) -> str:
    svg_buffer = io.BytesIO()
    # Text is not converted to paths, so the browser's fonts render labels in any writing system.
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        plot.figure.savefig(svg_buffer, format="svg", metadata={"Date": None})
    data_url = f"data:image/svg+xml;base64,{base64.b64encode(svg_buffer.getvalue()).decode()}"
    title = escape_html(plot.title)
    return (
        f'<figure><h2>{title}</h2><img alt="{title}" src="{data_url}">'
        f"<figcaption>{escape_html(plot.caption)}</figcaption></figure>"
    )
