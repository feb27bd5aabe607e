"""The signals stage: global and per-rank signals and per-rank spectra, in one Zarr group."""

from pathlib import Path

import numpy as np
import zarr

from traceprism.model.results.signals import Signals
from traceprism.runtime.graph import compute, task
from traceprism.settings.model import SignalSettings
from traceprism.signals.binning import MEANINGS, Grid, signal_graph, signal_names
from traceprism.signals.spectra import group_ranks, power_spectrum, signatures
from traceprism.spans.activity import Activity
from traceprism.store.selection import format_ranges
from traceprism.store.store import Store
from traceprism.support.arrays import Columns

BAND_CELLS = 1 << 20  # one task owns this much of a per-rank array: one Zarr chunk
_LISTED_RANKS = 1000


def write_signals(store: Store, activity: Activity, folder: Path, settings: SignalSettings) -> Signals:
    """Fill the Zarr group `folder`. Returns the `signals` part of the summary."""
    span, ranks = store.span, store.manifest.ranks
    whole = Grid.over(span.begin, span.end, settings.bins)
    bins = max(1, min(settings.rank_bins, settings.cells // ranks))
    band = min(max(1, BAND_CELLS // bins), ranks)
    bands = [Grid.over(span.begin, span.end, bins, range(at, min(at + band, ranks))) for at in range(0, ranks, band)]
    names = signal_names(store, activity)
    root = zarr.create_group(folder, attributes={"salvaged": store.manifest.salvaged})
    overall, per_rank = _create(root, "global", whole, names), _create(root, "ranks", bands[0], names, ranks)

    first, *others = signal_graph(store, activity, [whole, bands[0]])
    others += [signal_graph(store, activity, [grid])[0] for grid in bands[1:]]
    writes = [
        task(_write_band, own, arrays=per_rank, grid=grid, store=store) for own, grid in zip(others, bands, strict=True)
    ]
    _, features = compute("signals", (task(_write_global, first, arrays=overall), writes))

    active = np.unique(store.threads["rank"][activity.active_threads])
    groups = group_ranks(np.concatenate(features)[active])
    group = np.full(ranks, -1, np.int32)
    group[active] = groups.group
    root.create_array("ranks/group", data=group, chunks=group.shape, dimension_names=["rank"], fill_value=-1)
    members = [active[groups.group == number] for number in range(groups.group.max() + 1)]
    return {
        "names": names,
        "bin_ns": whole.width,
        "rank_bin_ns": bands[0].width,
        "rank_groups": [{"size": len(own), "ranks": format_ranges(own[:_LISTED_RANKS])} for own in members],
        "unusual_ranks": active[groups.unusual][:_LISTED_RANKS].tolist(),
    }


def _create(root: zarr.Group, name: str, grid: Grid, signals: list[str], ranks: int = 0) -> dict[str, zarr.Array]:
    group = root.create_group(name, attributes={"bin_ns": grid.width})
    coordinates = {"time_ns": grid.edges[:-1]}
    contents = {signal: ("time_ns", MEANINGS[signal]) for signal in signals}
    if ranks:
        coordinates |= {"rank": np.arange(ranks), "frequency_hz": np.fft.rfftfreq(grid.shape[1], grid.width / 1e9)}
        contents["spectrum"] = "frequency_hz", "power of `computing`; it sums to the variance"
        if "devices_computing" in signals:
            contents["device_spectrum"] = "frequency_hz", "power of `devices_computing`"
    for dimension, values in coordinates.items():
        group.create_array(dimension, data=values, chunks=values.shape, dimension_names=[dimension])
    arrays = {}
    for signal, (dimension, meaning) in contents.items():
        dimensions = ["rank", dimension] if ranks else [dimension]
        shape = tuple(len(coordinates[own]) for own in dimensions)
        arrays[signal] = group.create_array(
            signal,
            shape=shape,
            chunks=(grid.shape[0], shape[1]) if ranks else shape,
            dtype="float32",
            fill_value=np.nan,
            dimension_names=dimensions,
            attributes={"long_name": meaning},
        )
    return arrays


def _write_global(signals: Columns, *, arrays: dict[str, zarr.Array]) -> None:
    for name, array in arrays.items():
        array[:] = signals[name][0]


def _write_band(signals: Columns, *, arrays: dict[str, zarr.Array], grid: Grid, store: Store) -> np.ndarray:
    """Returns the ranks' spectral signatures, per thread."""
    assert grid.ranks is not None
    rows, power = slice(grid.ranks.start, grid.ranks.stop), power_spectrum(signals["computing"])
    spectra = {"spectrum": power}
    if "devices_computing" in signals:
        spectra["device_spectrum"] = power_spectrum(signals["devices_computing"])
    for name, values in (signals | spectra).items():
        arrays[name][rows] = values
    threads = np.bincount(store.threads["rank"], minlength=rows.stop)[rows]
    return signatures(signals["computing"]) / threads.clip(min=1)[:, None]
