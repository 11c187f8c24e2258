"""One self-contained HTML page from plain blocks. All text is escaped, so users' text stays text."""

import base64
import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import jinja2
from matplotlib.figure import Figure

from saddlecast import __version__

from .storage import PathLike, write_text


@dataclass(frozen=True)
class Picture:
    """A figure and its caption. Neighbouring pictures sit side by side where the screen is wide enough."""

    figure: Figure
    caption: str

    @property
    def source(self) -> str:
        """The picture as a data URI."""
        png = io.BytesIO()
        with warnings.catch_warnings():  # Matplotlib's font lacks some scripts. The page's tables show them in full.
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            self.figure.savefig(png, format="png", dpi=160)
        return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()


@dataclass(frozen=True)
class TextTable:
    """Rows of cells, already formatted. Without a header it reads as a list of names and values."""

    rows: Sequence[Sequence[object]]
    header: Sequence[str] = ()
    caption: str = ""
    """A title. Neighbouring tables that have one sit side by side where the screen is wide enough."""
    figures: bool = False
    """Whether every column but the first holds figures, which are aligned on the right."""

    @property
    def text(self) -> str:
        """The table for a terminal. A caption fills an empty corner of the header."""
        header = [(self.header[0] or self.caption, *self.header[1:])] if self.header else []
        lines = [[str(cell) for cell in row] for row in (*header, *self.rows)]
        first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
        return "\n".join(
            "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip() for name, *cells in lines
        )


Block = str | Picture | TextTable


@dataclass(frozen=True)
class Section:
    """A heading, unless the title is empty, over paragraphs, pictures and tables."""

    title: str
    blocks: Sequence[Block]
    folded: bool = False
    """Whether the blocks stay hidden until the reader opens them."""


@dataclass(frozen=True)
class Page:
    """A report that opens with its verdict, shown as good news if `sound`, and then its warnings."""

    title: str
    verdict: str
    sound: bool
    warnings: Sequence[str]
    sections: Sequence[Section]
    notes: Sequence[str] = ()
    """Routine remarks, which close the page."""

    def write(self, path: PathLike) -> None:
        loader = jinja2.PackageLoader("saddlecast._io", ".")
        environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
        write_text(path, environment.get_template("page.html").render(vars(self), version=__version__))
