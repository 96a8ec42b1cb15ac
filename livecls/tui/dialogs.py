"""Modal dialogs: help, keyword entry, and selection from a list."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Input, OptionList, Static

from livecls.model_format.card import Card
from livecls.text import escape_unprintable

_HELP_TEXT = """\
A command counts alone or after another ("go left"), not in a sentence.

[b]space[/b]  pause or resume          [b]m[/b]  choose the model
[b]k  j[/b]   rank more, fewer labels  [b]i[/b]  choose the input
[b]+  -[/b]   more, less sensitive     [b]d[/b]  play the demo
[b]t[/b]      teach it your own        [b]x[/b]  mark a taught event as wrong
[b]w[/b]      type a keyword           [b]l[/b]  light or dark colours
[b]q[/b]      quit

[b]Bars[/b]      how likely each label is now. An event is held for two seconds.
[b]● live[/b]    the chance that the right label is in the top 1, 2, 3...
          (the cumulative match characteristic, or CMC).
[b]○ held-out[/b] how often it was, on clips that the model never heard.
[b]Latency[/b]   from a sound reaching livecls to the model having heard it.

No audio is sent, and none is stored without --save-clips."""


class HelpDialog(ModalScreen[None]):
    """Lists the key bindings, the legend and the labels of each model in `cards`."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,question_mark,h,f1,enter,space", "dismiss"),
        Binding("q", "app.quit"),
    ]

    def __init__(self, cards: Sequence[Card]) -> None:
        super().__init__()
        self._cards = cards

    def compose(self) -> ComposeResult:
        with VerticalScroll(classes="dialog") as container:
            container.border_title, container.border_subtitle = "Help", "esc to close"
            yield Static(_HELP_TEXT)
            for card in self._cards:
                label_text = escape_unprintable(
                    f"{card.name} knows: {', '.join(card.event_labels)}"
                )
                yield Static(f"\n{label_text}", markup=False)
                if card.typed:
                    lines = (
                        escape_unprintable(f"{label}={' '.join(phrase.pronunciations[0])}")
                        for label, phrase in card.typed.items()
                    )
                    yield Static("\n".join(lines), markup=False)


class KeywordDialog(ModalScreen[str]):
    """Its result is the typed keyword, or None if it is canceled."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss")]

    def compose(self) -> ComposeResult:
        field = Input(placeholder="an English phrase, such as: hey jarvis", classes="dialog")
        field.border_title, field.border_subtitle = "Keyword", "enter to add, esc to close"
        yield field

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.dismiss(event.value.strip())


class SelectionDialog(ModalScreen[int]):
    """A list of `choices`. Its result is the selected index, or None if it is canceled."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss"), Binding("q", "app.quit")]

    def __init__(
        self,
        title: str,
        choices: Sequence[str],
        *,
        current_choice: str = "",
        descriptions: Sequence[str] = (),
    ) -> None:
        super().__init__()
        width = max(map(len, choices)) + 3
        lines = (
            Content.assemble(
                escape_unprintable(text).ljust(width), (escape_unprintable(description), "dim")
            )
            for text, description in zip_longest(choices, descriptions, fillvalue="")
        )
        self._option_list = OptionList(*lines, classes="dialog")
        self._option_list.border_title = title
        self._option_list.border_subtitle = "enter to choose, esc to close"
        self._option_list.highlighted = (
            choices.index(current_choice) if current_choice in choices else 0
        )

    def compose(self) -> ComposeResult:
        yield self._option_list

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(event.option_index)
