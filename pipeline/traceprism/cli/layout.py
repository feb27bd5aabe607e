"""The pieces that all terminal text is made of."""

from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    """Text from a trace or a file name cannot move the cursor or change the terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:z.1%}"


def table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    """The first and last columns are text, the others numbers."""
    cells = [list(heads), *([printable(str(cell)) for cell in row] for row in rows)]
    first, *widths, _ = (max(len(row[column]) for row in cells) for column in range(len(heads)))
    return [
        "  ".join(["", row[0].ljust(first), *map(str.rjust, row[1:-1], widths, strict=True), row[-1]]).rstrip()
        for row in cells
    ]
