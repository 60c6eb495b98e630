"""A finished table of text, and each format that it is saved in."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from textwrap import wrap
from typing import Any

from berkson.errors import InputError, install_hint
from berkson.manuscript.spreadsheets import inert
from berkson.output import PathLike, check_output, writing
from berkson.present import markup
from berkson.present.cells import Heading, printable
from berkson.present.records import Table
from berkson.tables.reading.arrow_arrays import from_strings
from berkson.tables.reading.source import Source

INDENT = "\N{NO-BREAK SPACE}" * 3  # before a level; no format drops it
MINUS = "\N{MINUS SIGN}"  # a spreadsheet would take a hyphen for the start of a formula
MOST_ROWS = 2000

_LATEX = {char: f"\\{char}" for char in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # this and the star would be read as part of the \\ before them
    "*": "{*}",
    "-": "-{}",
    "`": r"\textasciigrave{}",
    '"': "''",
    MINUS: "$-$",
    "\N{INFINITY}": r"$\infty$",
    "\N{LESS-THAN OR EQUAL TO}": r"$\leq$",
    "\N{GREATER-THAN OR EQUAL TO}": r"$\geq$",
    "\N{GREEK SMALL LETTER MU}": r"$\mu$",
}
_LONGEST_FLOAT = 45  # rows that fit a page
_NARROW = 45  # points: a column of p-values
_PORTRAIT, _LANDSCAPE = 468, 648  # points between the margins
_PAGE = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><title>{title}</title><style>
body{{font-family:serif;margin:2em}} caption{{text-align:left;font-weight:bold;padding:.4em 0}}
table{{border-collapse:collapse;border-top:2px solid;border-bottom:2px solid}}
thead{{border-bottom:1px solid}} td,th{{padding:.15em .6em}} .text{{text-align:left}}
.number{{text-align:center}} td.number{{white-space:nowrap}}
.note{{font-size:smaller;margin:.3em 0;max-width:60em}}
</style></head><body>
{table}
</body></html>
"""


@dataclass(frozen=True, repr=False)
class Sheet(Table):
    """Prints in a terminal, shows in a notebook, and saves for a manuscript."""

    inputs: Sequence[Path] = ()

    def save(self, path: PathLike) -> None:
        """Write Word, LaTeX, Markdown, HTML or CSV, by the extension."""
        extension = Path(path).suffix.lower()
        if extension not in FORMATS:
            raise InputError(f"Cannot write {path}. Give it one of {', '.join(FORMATS)}.")
        check_output(path, self.inputs)
        content = FORMATS[extension](self)
        with writing(path) as file:
            file.write(content)

    @property
    def grid(self) -> list[Sequence[str]]:
        return [[column.label for column in self.columns], *self.rows]


def make_sheet(
    title: str, grid: Sequence[Sequence[str]], notes: Sequence[str], source: Source | None
) -> Sheet:
    """`grid` starts with the headings. Short rows are filled with blanks."""
    heads, *rows = ([*map(printable, row), *[""] * (len(grid[0]) - len(row))] for row in grid)
    keys = [head + f" {k}" * (head in heads[:k]) for k, head in enumerate(heads)]
    columns = list(map(Heading, keys, heads))
    said = [printable(note) for note in dict.fromkeys(notes) if note]
    return Sheet("table", printable(title), columns, rows, said, source.paths if source else ())


class Labels:
    """The user's words for a column or a "column=level", else the file's, else the name."""

    def __init__(self, given: Mapping[str, str] | None, source: Source | None) -> None:
        if not isinstance(given, Mapping | None):
            raise InputError("labels must map names to words, as in {'lwt': 'Weight (lb)'}.")
        stored = source.parts[0].labels if source else {}
        self._words = {**stored, **{str(key): str(text) for key, text in (given or {}).items()}}

    def of(self, name: str) -> str:
        return self._words.get(name, name)

    def tell_apart(self, names: Iterable[str]) -> None:
        """Add the name to a label that several share, as questions cut short by Stata do."""
        own = {name: self.of(name) for name in names}
        uses = Counter(own.values())
        self._words |= {name: f"{text} ({name})" for name, text in own.items() if uses[text] > 1}

    def level(self, name: str, level: str) -> str:
        return self._words.get(f"{name}={level}", level)


def check_digits(digits: object) -> None:
    if type(digits) is not int or not 0 <= digits <= 10:
        raise InputError(f"digits is {digits!r}. Give a whole number from 0 to 10.")


def fixed(value: float, digits: int) -> str:
    return f"{value:z,.{digits}f}".replace("-", MINUS).replace("inf", "\N{INFINITY}")


def _html(sheet: Sheet) -> bytes:
    table = markup.table(sheet.title, sheet.columns, sheet.rows, sheet.notes)
    return _PAGE.format(title=escape(sheet.title), table=table).encode()


def _csv(sheet: Sheet) -> bytes:
    text = io.StringIO()
    for row in [*sheet.grid, *([note] + [""] * len(sheet.columns[1:]) for note in sheet.notes)]:
        csv.writer(text).writerow(inert(from_strings([c.strip() for c in row])).to_pylist())
    return text.getvalue().encode("utf-8-sig")  # Excel needs the mark to read UTF-8


def _markdown(sheet: Sheet) -> bytes:
    def text(cell: str) -> str:
        return re.sub(r"[\\`*_\[\]<|&~$^@]", r"\\\g<0>", cell)

    lines = [f"| {' | '.join(map(text, row))} |" for row in sheet.grid]
    lines.insert(1, "|:--|" + ":-:|" * len(sheet.columns[1:]))
    notes = [re.sub(r"^[-+#>=]", r"\\\g<0>", text(note)) for note in sheet.notes]
    return ("\n\n".join([f"**{text(sheet.title)}**", "\n".join(lines), *notes]) + "\n").encode()


def _latex(sheet: Sheet) -> bytes:
    def text(cell: str) -> str:
        escaped = "".join(_LATEX.get(char, char) for char in cell)
        return re.sub(r"-\{\}(?!-)", "-", escaped).replace(INDENT, r"\quad ")

    def line(row: Sequence[str]) -> str:
        if any(row[1:]):
            return " & ".join(map(text, row)) + r" \\"
        return rf"\multicolumn{{{len(row)}}}{{l}}{{{text(row[0])}}} \\"

    stacks = (r"\\".join(map(text, wrap(head, 16))) for head in sheet.grid[0])
    head = " & ".join(rf"\shortstack{{{stack}}}" for stack in stacks) + r" \\"
    body, layout = list(map(line, sheet.rows)), "l" + "c" * len(sheet.columns[1:])
    caption, size = rf"\caption{{{text(sheet.title)}}}", r"\footnotesize\setlength\tabcolsep{4pt}"
    notes = rf"\par\smallskip\noindent\parbox{{\linewidth}}{{{text(' '.join(sheet.notes))}}}"
    if len(body) > _LONGEST_FLOAT:
        lines = [r"% Needs \usepackage{array,booktabs,longtable}", "{" + size]
        layout = _wrapping_layout(_widths(sheet))  # a table that spans pages cannot be scaled
        lines += [rf"\begin{{longtable}}{{{layout}}}", caption + r" \\", r"\toprule", head]
        lines += [r"\midrule\endfirsthead\toprule", head, r"\midrule\endhead", *body]
        lines += [r"\bottomrule", r"\end{longtable}", notes + r"\par}"]
    else:
        lines = [r"% Needs \usepackage{booktabs,graphicx}", r"\begin{table}[htbp]", caption, size]
        lines += [r"\centering\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"]
        lines += [rf"\begin{{tabular}}{{{layout}}}", r"\toprule", head, r"\midrule", *body]
        lines += [r"\bottomrule", r"\end{tabular}}", notes, r"\end{table}"]
    return "\n".join([*lines, ""]).encode()


def _wrapping_layout(widths: list[float]) -> str:
    """LaTeX columns: the narrow ones as they come, and the others sharing the rest of the line."""
    widths = [max(widths[0], 0.4 * sum(widths[1:])), *widths[1:]]
    wide = sum(width for width in widths if width > _NARROW)
    taken = sum(width if width <= _NARROW else 8 for width in widths)
    rest = rf"\dimexpr\linewidth-{taken:.0f}pt\relax"
    sides = ["raggedright", *["centering"] * len(widths[1:])]
    return "".join(
        rf">{{\{side}\arraybackslash}}p{{{width / wide:.3f}{rest}}}" if width > _NARROW else "c"
        for side, width in zip(sides, widths, strict=True)
    )


def _widths(sheet: Sheet) -> list[float]:
    """In points, at 9-point Times. Headings and long labels wrap, and numbers do not."""
    sizes = [
        14 + 4.4 * min(34, max(6, *map(len, [*head.split(), *cells])))
        for head, *cells in zip(*sheet.grid, strict=True)
    ]
    return [max(min(sizes[0], _PORTRAIT - sum(sizes[1:])), 100), *sizes[1:]]


def _word(sheet: Sheet) -> bytes:
    try:
        import docx
        from docx.enum.section import WD_ORIENT
        from docx.enum.text import WD_ALIGN_PARAGRAPH
        from docx.oxml import parse_xml
        from docx.oxml.ns import nsdecls
        from docx.shared import Inches, Pt
    except ImportError:
        raise InputError(
            f"Writing Word files needs python-docx. {install_hint('word')} "
            "Or save as .html, which Word opens."
        ) from None

    def rules(element: str, *sides: str) -> Any:
        lines = "".join(f'<w:{side} w:val="single" w:sz="6"/>' for side in sides)
        return parse_xml(f"<w:{element} {nsdecls('w')}>{lines}</w:{element}>")

    document, widths = docx.Document(), _widths(sheet)
    document.core_properties.author = document.core_properties.comments = ""
    style, page = document.styles["Normal"], document.sections[0]
    style.font.name, style.font.size = "Times New Roman", Pt(9)
    style.paragraph_format.space_before = style.paragraph_format.space_after = Pt(1.5)
    page.left_margin = page.right_margin = Inches(1)
    if sum(widths) > _PORTRAIT + 1:
        page.orientation = WD_ORIENT.LANDSCAPE
        page.page_width, page.page_height = page.page_height, page.page_width
    document.add_paragraph().add_run(sheet.title).bold = True
    table = document.add_table(0, len(sheet.columns))
    table.autofit = False
    for column, width in zip(table.columns, widths, strict=True):
        column.width = Pt(width * min(1, _LANDSCAPE / sum(widths)))
    continued = [texts[0].startswith(INDENT) for texts in sheet.grid[1:]] + [False]
    for number, texts in enumerate(sheet.grid):
        for position, (cell, text) in enumerate(zip(table.add_row().cells, texts, strict=True)):
            (line,) = cell.paragraphs
            line.add_run(text.removeprefix(INDENT)).bold = not number
            line.alignment = WD_ALIGN_PARAGRAPH.CENTER if position else None
            line.paragraph_format.left_indent = Pt(10) if text.startswith(INDENT) else None
            line.paragraph_format.keep_with_next = continued[number]  # a variable stays on one page
    # python-docx has no call for rules or a repeated heading, so they go in its XML.
    layout, head = (document.element.xpath(f"//w:{tag}")[0] for tag in ("tblLayout", "tr"))
    layout.addprevious(rules("tblBorders", "top", "bottom"))
    head.insert(0, parse_xml(f"<w:trPr {nsdecls('w')}><w:tblHeader/></w:trPr>"))
    for properties in head.xpath(".//w:tcPr"):
        properties.append(rules("tcBorders", "bottom"))
    for note in sheet.notes:
        document.add_paragraph().add_run(note).font.size = Pt(8)
    document.save(content := io.BytesIO())
    return content.getvalue()


FORMATS = {".docx": _word, ".tex": _latex, ".md": _markdown, ".html": _html, ".csv": _csv}
