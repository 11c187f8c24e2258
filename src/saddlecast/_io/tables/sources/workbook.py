"""Excel and OpenDocument workbooks, read by calamine."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import python_calamine as calamine

from saddlecast._core.phrases import listing, suggestion

from .base import Cells, FileOptions, Source, column_of, name_key, number_text
from .header import HEAD_ROWS, Head, find_header


class WorkbookSource(Source):
    """One sheet, held in memory: the one that the user names, or else the only one with the expected columns."""

    editable = True

    def __init__(self, path: Path, name: str, options: FileOptions) -> None:
        try:
            with path.open("rb") as file:
                book = calamine.CalamineWorkbook.from_filelike(file)
            sheet = _choose_sheet(name, book, options)
            grid = sheet.to_python(skip_empty_area=False)
        except calamine.CalamineError as error:
            raise ValueError(f"{name} is damaged, or is not a workbook: {error}.") from None
        header = find_header(name, _as_text(grid[: HEAD_ROWS + (options.header_row or 0)]), options)
        super().__init__(name, header.names, options, header.notes)
        if len(book.sheet_names) > 1 and options.sheet is None:
            self.notes.insert(0, f"The table is on the sheet {sheet.name!r}. Choose another with --sheet.")
        columns = [column_of([row[j] for row in grid[header.row :]]) for j in range(len(self.names))]
        self._cells = header.data_rows(Cells(np.arange(header.row + 1, len(grid) + 1), columns))

    def batches(self, positions: Sequence[int]) -> Iterator[Cells]:
        yield Cells(self._cells.rows, [self._cells.columns[j] for j in positions])


def _choose_sheet(name: str, book: calamine.CalamineWorkbook, options: FileOptions) -> calamine.CalamineSheet:
    if (wanted := options.sheet) is not None:
        titles = {name_key(title): title for title in book.sheet_names}
        if name_key(wanted) not in titles:
            raise ValueError(f"{name} has no sheet {wanted!r}. {suggestion(wanted, book.sheet_names)}")
        return book.get_sheet_by_name(titles[name_key(wanted)])
    sheets = [
        book.get_sheet_by_name(about.name)
        for about in book.sheets_metadata
        if about.typ == calamine.SheetTypeEnum.WorkSheet and about.visible == calamine.SheetVisibleEnum.Visible
    ]
    if not sheets:
        raise ValueError(f"{name} has no visible sheet of cells. Name a hidden one with --sheet.")
    found = [max(options.names_found(_as_text(sheet.to_python(nrows=50))), default=0) for sheet in sheets]
    best = [sheet for sheet, count in zip(sheets, found, strict=True) if count == max(found)]
    if max(found) and len(best) > 1:
        tied = listing(sheet.name for sheet in best)
        raise ValueError(f"{name} has several sheets that could be the table: {tied}. Choose one with --sheet.")
    return max(best, key=lambda sheet: sheet.height * sheet.width)


def _as_text(grid: Sequence[Sequence[object]]) -> Head:
    return [[number_text(cell) if isinstance(cell, float) else str(cell) for cell in row] for row in grid]
