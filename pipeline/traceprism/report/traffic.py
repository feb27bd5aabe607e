"""What each call site and communicator sends, and in what sizes."""

from traceprism.model.results.call_tree import SiteTraffic, SizeBin, Traffic
from traceprism.report import plots
from traceprism.report.analysed import Analysed
from traceprism.report.parts import MISSING, Block, Cell, Figure, Row, Spec, Table
from traceprism.support.units import format_size

_KINDS = {"point_to_point": "Point-to-point", "collective": "Collective", "one_sided": "One-sided"}
_BINARY_UNITS = ("B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")


def traffic(run: Analysed) -> list[Block]:
    """Nothing, if the run does not communicate."""
    if not (found := run.summary["traffic"]):
        return []
    heads = ["Call site", "Kind", ">Count", ">Bytes", ">Mean size"]
    caption = "Over the whole run. A message counts once, and a collective on each rank that calls it."
    rows: list[Row] = [
        [_site(site), _KINDS[site["kind"]], *_amounts(site["count"], site["bytes"])] for site in found["sites"]
    ]
    blocks: list[Block] = [Table("Communication by call site", heads, rows, caption, shown=6, sortable=True)]
    if len(found["communicators"]) > 1:
        rows = [
            [str(row["communicator"]), f"{row['ranks']:,}", *_amounts(row["count"], row["bytes"])]
            for row in found["communicators"]
        ]
        blocks.append(Table("Collectives by communicator", ["Communicator", ">Ranks", *heads[2:]], rows, shown=5))
    return [*blocks, _histogram(found)] if found["sizes"] else blocks


def _site(site: SiteTraffic) -> Cell:
    name = " in ".join(filter(None, [site["call"] or "Outside any call", site["function"]]))
    communicator = f"communicator {site['communicator']}" * bool(site["communicator"])
    return Cell(name, " · ".join(filter(None, [site["place"], communicator])))


def _amounts(count: int, size: int | None) -> list[Cell]:
    sizes = (
        [Cell(MISSING, key=-1)] * 2
        if size is None
        else [Cell(format_size(part), key=part) for part in (size, size / count)]
    )
    return [Cell(f"{count:,}", key=count), *sizes]


def _histogram(found: Traffic) -> Figure:
    views = {"Count": _bars(found["sizes"], by_bytes=False), "Bytes": _bars(found["sizes"], by_bytes=True)}
    return Figure("sizes", "Sizes", "Each bar covers the sizes from its label up to twice that.", views)


def _bars(sizes: list[SizeBin], *, by_bytes: bool) -> Spec:
    bits = [size["min_bytes"].bit_length() for size in sizes]
    traces = [
        {
            "type": "bar",
            "name": title,
            "x": [_size(size["min_bytes"].bit_length()) for size in chosen],
            "y": [float(size["bytes"] if by_bytes else size["count"]) for size in chosen],
            "customdata": [f"{size['count']:,}, with {format_size(size['bytes'])} in all" for size in chosen],
            "marker": {"color": colour},
            "hovertemplate": "From %{x}: %{customdata}",
        }
        for (kind, title), colour in zip(_KINDS.items(), plots.COLOURS, strict=False)
        if (chosen := [size for size in sizes if size["kind"] == kind])
    ]
    labels = [_size(bit) for bit in range(min(bits), max(bits) + 1)]
    order = {"categoryorder": "array", "categoryarray": labels, "range": [-0.5, len(labels) - 0.5]}
    x, y = plots.axis("Size", type="category", showgrid=False, **order), plots.axis("Bytes" if by_bytes else "Count")
    return plots.plot(traces, x, y, 260, barmode="stack", showlegend=True, margin={"l": 64, "r": 16, "t": 30, "b": 44})


def _size(bits: int) -> str:
    """The least size with this many bits."""
    unit, power = divmod(bits - 1, 10)
    return f"{1 << power} {_BINARY_UNITS[unit]}" if bits else "0 B"
