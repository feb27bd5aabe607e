"""The features, duration filter and limits that suit a trace, chosen from a sample of its bursts."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from traceprism.clustering.features import DURATION, Feature, Space, context_keys
from traceprism.clustering.rifs import select_features
from traceprism.clustering.sampling import Sample, weighted_quantile
from traceprism.model.results.clustering import FeatureSelection
from traceprism.support.arrays import length
from traceprism.support.errors import InputError

_FILTERED_TIME = 0.01  # the most that the duration filter drops
_OVERHEAD_NS = 10_000  # shorter bursts are largely the tracer's own time
_MAX_FILTER_NS = 50_000
_RATE, _LEAST_RATE = "_per_instruction", 1e-7
_MAX_CONTEXTS = 1024
_MIN_SELECTION_ROWS = 30


def duration_filter(sample: Sample) -> int:
    """A threshold that drops at most 1% of the time, placed where few bursts are so that it cuts no cluster in two.

    It is there to drop the flood of short bursts between calls. If there is none, it stays at the tracer's overhead.
    """
    duration, counts = sample.bursts[DURATION], sample.counts
    if not len(duration):
        return 0
    highest = min(int(weighted_quantile(duration, sample.times, _FILTERED_TIME)), _MAX_FILTER_NS)
    if counts[duration < highest].sum() < 0.5 * counts.sum():
        highest = min(highest, _OVERHEAD_NS)
    candidates = highest * 2 ** -np.linspace(0, 2, 9)
    crowding = [counts[(duration > limit / 1.2) & (duration < limit * 1.2)].sum() for limit in candidates]
    return int(candidates[np.argmax(np.array(crowding) <= 2 * min(crowding))])


def rate_limits(sample: Sample, counters: Sequence[str]) -> dict[str, float]:
    """Per counter, the events per nanosecond above which a reading is absurd: beyond any processor, and a thousand
    times what is usual in this trace."""
    return {name: max(100.0, 1000 * _usual(Feature(name, (name, DURATION)), sample)) for name in counters}


def _usual(feature: Feature, sample: Sample) -> float:
    values = feature.raw(sample.bursts)
    known = ~np.isnan(values)
    return float(weighted_quantile(values[known], sample.times[known], 0.5)) if known.any() else 0.0


def _coverage(feature: Feature, sample: Sample) -> float:
    return float(sample.times[~np.isnan(feature.raw(sample.bursts))].sum() / max(sample.times.sum(), 1))


def known_features(sample: Sample, counters: Sequence[str], *, plain: bool) -> dict[str, Feature]:
    """Every feature that can be named. IPC is linear in plain DBSCAN, as analysts' values of eps assume."""
    features = [Feature(DURATION, (DURATION,))]
    features += [Feature(name, (name,), shift=float(name not in ("instructions", "cycles"))) for name in counters]
    if "instructions" in counters:
        others = [name for name in counters if name not in ("instructions", "cycles")]
        features += [Feature(name + _RATE, (name, "instructions"), shift=_LEAST_RATE) for name in others]
    if "instructions" in counters and "cycles" in counters:
        ipc = Feature("ipc", ("instructions", "cycles"), log=not plain)
        features.append(replace(ipc, high=max(32.0, 20 * _usual(ipc, sample))))
    elif "instructions" in counters:
        features.append(Feature("instructions_per_ns", ("instructions", DURATION), log=not plain))
    return {feature.name: feature for feature in features}


def usual_features(known: dict[str, Feature], sample: Sample) -> tuple[Feature, ...]:
    """Instructions and their rate if they are known for most of the time; otherwise duration."""
    rate = known.get("ipc") or known.get("instructions_per_ns")
    return (known["instructions"], rate) if rate and _coverage(rate, sample) >= 0.5 else (known[DURATION],)


def named_features(known: dict[str, Feature], names: Sequence[str]) -> tuple[Feature, ...]:
    for name in names:
        if name not in known:
            raise InputError(f"clustering.features: this trace has no {name!r}; it has {', '.join(known)}")
    return tuple(known[name] for name in dict.fromkeys(names))


def selection(known: dict[str, Feature], sample: Sample, space: Space) -> FeatureSelection | None:
    """What RIFS makes of the counters that nearly all bursts have; None if there are too few to compare."""
    candidates = [f for name, f in known.items() if name != "cycles" and _coverage(f, sample) >= 0.9]
    if len(candidates) < 3:
        return None
    table = Space(tuple(candidates), space.min_duration, space.rate_limits).screen(sample.bursts).points
    if len(table) < _MIN_SELECTION_ROWS:
        return None
    # A counter that grows with the work says more as a rate; one that does not would only mirror the instructions.
    variances = dict(zip((feature.name for feature in candidates), table.var(axis=0), strict=True))
    rated = [name for name in variances if name + _RATE in variances]
    dropped = {name if variances[name + _RATE] < 0.9 * variances[name] else name + _RATE for name in rated}
    names = [name for name in variances if name not in dropped]
    found = select_features(table[:, [name not in dropped for name in variances]])
    groups = dict(zip(names, found.groups.tolist(), strict=True))
    return {
        "selected": [names[column] for column in found.selected],
        "redundant": {name: names[group] for name, group in groups.items() if group >= 0 and names[group] != name},
        "noise": [name for name, group in groups.items() if group < 0],
    }


def main_contexts(sample: Sample) -> np.ndarray:
    """The sorted keys of the call contexts that hold most time."""
    if not length(sample.bursts):
        return np.empty(0, np.int64)
    keys, inverse = np.unique(context_keys(sample.bursts), return_inverse=True)
    return np.sort(keys[np.argsort(-np.bincount(inverse, sample.times), kind="stable")[:_MAX_CONTEXTS]])
