"""A result and its tables in a notebook. Every text passes through `_tag`, which escapes it."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape

from traceprism.model.results.devices import devices_lead
from traceprism.model.results.efficiency import all_factors
from traceprism.model.results.summary import Summary
from traceprism.support.units import counted, format_duration

_ROWS = 8
_FACTORS = {
    "parallel_efficiency": "parallel",
    "load_balance": "load balance",
    "communication_efficiency": "communication",
    "serialization_efficiency": "serialisation",
    "transfer_efficiency": "transfer",
}


def _tag(name: str, text: object) -> str:
    return f"<{name}>{'' if text is None else escape(str(text))}</{name}>"


def _page(parts: Iterable[str]) -> str:
    """The classes keep Jupyter from reading a label's dollar signs as TeX."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _table(caption: str, heads: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    head = "".join(_tag("th", name) for name in heads)
    body = "".join(f"<tr>{''.join(_tag('td', cell) for cell in row)}</tr>" for row in rows)
    return f"{_tag('h4', caption)}<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def _first(title: str, heads: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    if not rows:
        return _tag("h4", f"{title}: none")
    return _table(title + f": the first {_ROWS} of {len(rows)}" * (len(rows) > _ROWS), heads, rows[:_ROWS])


def _share(value: float | None) -> str:
    return "not measured" if value is None else format(value, ".1%")


def headline(summary: Summary) -> str:
    trace, loops = summary["trace"], len(summary["regions"])
    on_devices = devices_lead(summary["devices"]) and summary["efficiency"]["device"]
    subject, efficiency = ("device", on_devices) if on_devices else ("parallel", summary["efficiency"])
    return (
        f"{counted(trace['ranks'], 'rank')}, "
        f"{format_duration(trace['end_ns'] - trace['begin_ns'])}, {loops or 'no'} loop{'s' * (loops > 1)}, "
        f"{subject} efficiency {_share(efficiency['parallel_efficiency'])}" + ", partial" * bool(trace["salvaged"])
    )


def html_summary(summary: Summary, folder: str) -> str:
    trace, factors = summary["trace"], all_factors(summary["efficiency"])
    findings = [(found["severity"], found["title"], _share(found["share"])) for found in summary["findings"]]
    loops = [
        (
            *(loop["id"], loop["parent"], loop["iterations"]),
            format_duration(loop["period_ns"]),
            _share(loop["efficiency"]["parallel_efficiency"]),
            f"{loop['confidence']:.2f}",
        )
        for loop in summary["regions"]
    ]
    clusters = [
        (cluster["id"], cluster["bursts"], _share(cluster["time_share"]), format_duration(cluster["mean_duration_ns"]))
        for cluster in summary["clustering"]["clusters"]
    ]
    parts = [
        _tag("h3", f"{trace['name']}: {headline(summary)}"),
        _tag("p", f"The trace is damaged, so these results are partial: {trace['salvaged']}") * bool(trace["salvaged"]),
        _first("Findings", ("severity", "finding", "of the run time"), findings),
        _table("Efficiency", _FACTORS.values(), [[_share(factors[name]) for name in _FACTORS]]),
        _first("Loops", ("id", "within", "iterations", "period", "efficiency", "confidence"), loops),
        _first("Clusters", ("id", "bursts", "time", "mean burst"), clusters),
        _tag("p", f"The report and the other results are in {folder}"),
    ]
    return _page(parts)


def html_preview(name: str, columns: Sequence[str], rows: Sequence[Mapping[str, object]], *, more: bool) -> str:
    caption = f"{name}: the first {len(rows)} rows as stored" if more else f"{name}: {len(rows)} in all"
    cells = [[format(cell, ".4g") if isinstance(cell, float) else cell for cell in row.values()] for row in rows]
    return _page([_table(caption, columns, cells)])
