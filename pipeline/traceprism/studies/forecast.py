"""Extrapolating efficiency factors to other sizes, by Bayesian model averaging.

A factor's inverse, the cost that it stands for, is fitted as a + b g(P). A few runs cannot tell one shape g from
another, so none is chosen: each shape, at each of several levels of noise, counts by its marginal likelihood. Draws
from that mixture are multiplied into efficiencies. Communication is fitted as the time that it adds, since its
efficiency also changes whenever the computation does.

The priors were set on the series that `benchmarks/scaling_mechanisms.py` lists as tuned on.
"""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import nnls
lazy from scipy.special import log_ndtr

from traceprism.studies.shapes import Shapes

LEVEL = 0.8
_COMMUNICATION = ("communication_efficiency", "serialization_efficiency", "transfer_efficiency")
_HARDWARE = ("ipc_scalability", "frequency_scalability", "computation_scalability")
_DRAWS = 4000
# Each level of noise is a share of the cost, and a share of the part of it that is overhead.
_NOISE, _MISFIT = np.array(list(product((0.0003, 0.001, 0.003, 0.01, 0.03, 0.06), (0.02, 0.05, 0.12)))).T[:, :, None]
_SURPRISE, _SURPRISE_OF_OVERHEAD = 0.01, 0.03  # what no shape foresees, per doubling beyond the runs
_CONSTANT = 6.0  # the prior weight of no change at all
_HARDWARE_LEVELS_OFF = 8  # times as likely as for another factor


class Band(NamedTuple):
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True)
class Forecast:
    efficiency: Band  # its value is the product of the factors' values
    factors: dict[str, Band]
    models: dict[str, str]  # per factor, the family of shapes with most weight


def forecast(sizes: np.ndarray, factors: dict[str, np.ndarray], targets: np.ndarray) -> Forecast:
    """The median and central interval for one more run at each target. `sizes` may repeat, but not all be equal."""
    random, shapes = np.random.default_rng(0), Shapes.over(sizes, targets)
    bands, models = {}, {}
    measured, drawn = np.ones(len(sizes)), np.ones((_DRAWS, len(targets)))  # the cost of the factors so far
    for name in sorted(factors, key=lambda name: name.endswith(_COMMUNICATION)):
        cost = 1 / factors[name]
        bounded = not name.endswith("scalability") and cost.min() > 1 - 1e-9  # an efficiency is at most 1
        if bounded and name.endswith(_COMMUNICATION):
            added, models[name] = _fit(shapes, (cost - 1) * measured, measured * cost, 0, False, random)
            costs = 1 + np.maximum(added, 0) / drawn
        else:
            costs, models[name] = _fit(shapes, cost, cost, 1 if bounded else cost.min(), name in _HARDWARE, random)
            costs = np.maximum(costs, 1 if bounded else cost.min() / 2)
        bands[name], measured, drawn = _band(1 / costs), measured * cost, drawn * costs
    value = np.prod([band.value for band in bands.values()], axis=0)
    overhead = (1 - value * measured[sizes == sizes.min()].mean()).clip(0)
    spread = (_SURPRISE + _SURPRISE_OF_OVERHEAD * overhead) * np.log2(reach(sizes, targets))
    _, low, high = _band(np.exp(spread * random.standard_normal((_DRAWS, 1))) / drawn)
    whole = Band(value, np.minimum(low, value), np.maximum(high, value))
    return Forecast(whole, {name: bands[name] for name in factors}, models)


def reach(sizes: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """How many times each target lies beyond the sizes measured; 1 among them."""
    return np.maximum(targets / sizes.max(), sizes.min() / targets).clip(1)


def plain_amdahl(sizes: np.ndarray, speedups: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The baseline: a serial and a parallel time, neither negative, fitted to the run times by least squares."""
    serial, parallel = nnls(np.c_[np.ones(len(sizes)), sizes.min() / sizes], 1 / speedups)[0]
    return 1 / (serial + parallel * sizes.min() / targets)


def _band(draws: np.ndarray) -> Band:
    return Band(*np.quantile(draws, [0.5, (1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=0))


def _fit(
    shapes: Shapes, cost: np.ndarray, scale: np.ndarray, floor: float, hardware: bool, random: np.random.Generator
) -> tuple[np.ndarray, str]:
    """Draws of the cost at the targets, and the likeliest family. `floor` is the cost without any overhead.

    Arrays are (levels of noise, shapes). a has a flat prior and b a normal one, so both integrate out exactly.
    """
    weights = 1 / ((_NOISE * scale) ** 2 + (_MISFIT * (cost - floor)) ** 2)
    whole = weights.sum(axis=1, keepdims=True)
    mean, centre = weights @ cost[:, None] / whole, weights @ shapes.at_runs.T / whole
    slope_prior = np.ptp(cost) + 0.01 * scale.mean()
    precision = weights @ shapes.at_runs.T**2 - whole * centre**2 + slope_prior**-2
    slope = (weights * (cost - mean)) @ shapes.at_runs.T / precision
    constant = ((np.log(weights) - weights * (cost - mean) ** 2).sum(axis=1, keepdims=True) - np.log(whole)) / 2
    evidence = constant + (slope**2 * precision - np.log(precision * slope_prior**2)) / 2 + np.log(shapes.prior)
    either_way = np.log((_HARDWARE_LEVELS_OFF if hardware else 1) / 2)
    evidence += np.where(shapes.levels_off, either_way, log_ndtr(slope * np.sqrt(precision)))
    evidence = np.c_[evidence, constant + np.log(_CONSTANT)]
    chance = np.exp(evidence - evidence.max())

    level, shape = np.divmod(chance.cumsum().searchsorted(random.random(_DRAWS) * chance.sum()), chance.shape[1])
    varies, shape = shape < len(shapes.prior), shape % len(shapes.prior)
    normal = random.standard_normal((3, _DRAWS, 1))
    b = slope[level, shape, None] + normal[0] / np.sqrt(precision[level, shape, None])
    b = np.where(shapes.levels_off[shape, None], b, np.abs(b)) * varies[:, None]
    a = mean[level] + normal[1] / np.sqrt(whole[level])
    drawn = a + b * (shapes.at_targets[shape] - centre[level, shape, None])
    drawn += normal[2] * np.hypot(_NOISE[level] * scale.max(), _MISFIT[level] * (drawn - floor))
    names = np.r_[shapes.family, ["constant"]]
    return drawn, str(max(dict.fromkeys(names), key=lambda name: chance[:, names == name].sum()))
