"""CSV files in which text stays text."""

import csv
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from traceprism.support.atomic import replacing

# A cell starts at the text's start, and after whatever a spreadsheet in another locale takes for a separator.
_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])""")


def as_text(cell: Any) -> Any:
    """An apostrophe goes before anything in a string that a spreadsheet would run as a formula. Numbers are kept."""
    return _FORMULA.sub(r"\1'", cell) if isinstance(cell, str) else cell


def write_csv(path: Path, rows: Iterable[Mapping[str, Any]], columns: Iterable[str] = ()) -> None:
    """The head is `columns`, then the rows' other keys as they first appear. A missing value is an empty cell."""
    rows = list(rows)
    head = list(dict.fromkeys([*columns, *(name for row in rows for name in row)]))
    with (
        replacing(path) as unfinished,
        unfinished.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(as_text, head))
        writer.writerows([as_text(row.get(name)) for name in head] for row in rows)
