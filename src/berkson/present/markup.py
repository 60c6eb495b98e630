"""Documents as HTML. Every piece of text is escaped here, so none can become markup."""

from collections.abc import Sequence
from html import escape

from berkson.present.cells import Heading, Rows, format_cell, printable

_NOTEBOOK_STYLE = (
    "<style>.berkson .text{text-align:left}.berkson .number{text-align:right}"
    ".berkson caption{caption-side:top;text-align:left;font-weight:bold}"
    ".berkson .notice{border-left:4px solid #d55e00;padding-left:.6em}"
    ".berkson .note{font-size:smaller}</style>"
)


def for_notebook(html: str) -> str:
    # The two ignore classes stop a notebook from typesetting the text between dollar signs.
    classes = "berkson tex2jax_ignore mathjax_ignore"
    return f'<div class="{classes}">{_NOTEBOOK_STYLE}{html}</div>'


def paragraph(text: str) -> str:
    return _element("p", "paragraph", text)


def notice(text: str) -> str:
    return _element("p", "notice", text)


def _element(tag: str, css_class: str, text: str) -> str:
    return f'<{tag} class="{css_class}">{escape(printable(text))}</{tag}>'


def _cell(kind: str, text: str) -> str:
    """A number stays on one line, but an interval in brackets may move whole to the next."""
    value, bracket, interval = text.partition(" (")
    if kind == "text" or not bracket:
        return _element("td", kind, text)
    return f'<td class="{kind}">{escape(value)} {_element("span", "interval", f"({interval}")}</td>'


def table(title: str, columns: Sequence[Heading], rows: Rows, notes: Sequence[str]) -> str:
    kinds = ["text"] + ["text" if column.format == "text" else "number" for column in columns[1:]]
    parts = ['<div class="table"><table>']
    if title:
        parts.append(_element("caption", "title", title))
    if any(column.label for column in columns):
        labels = (_element("th", kind, c.label) for kind, c in zip(kinds, columns, strict=True))
        parts.append(f"<thead><tr>{''.join(labels)}</tr></thead>")
    parts.append("<tbody>")
    for row in rows:
        cells = (
            _cell(kind, format_cell(cell, column.format))
            for kind, column, cell in zip(kinds, columns, row, strict=True)
        )
        parts.append(f"<tr>{''.join(cells)}</tr>")
    parts.append("</tbody></table></div>")
    parts += [_element("p", "note", note) for note in notes]
    return "\n".join(parts)
