"""Speedups at sizes that were not run, and how far to trust them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from traceprism.model.results.studies import Backtest, Curve, Fit, PredictedSpeedup, Reliability
from traceprism.studies.forecast import LEVEL, Band, Forecast, forecast, plain_amdahl, reach
from traceprism.studies.speedup import worst_factor

_CURVE_POINTS = 48
_RELIABILITIES: tuple[Reliability, ...] = "high", "medium", "low"
# Beyond the first bound a prediction is at most of medium reliability, and beyond the second of low.
_WIDTH, _REACH, _BACKTEST = (0.3, 0.8), (4, 16), (0.1, 0.25)


@dataclass(frozen=True)
class Predictor:
    """Fits the factors of the runs of a series, which have these `sizes`."""

    sizes: np.ndarray
    factors: dict[str, np.ndarray]  # their product is the global efficiency
    reference: int  # a run of the smallest size

    @cached_property
    def efficiency(self) -> np.ndarray:
        return np.prod(list(self.factors.values()), axis=0)

    @cached_property
    def speedups(self) -> np.ndarray:
        return self._speedup(self.efficiency, self.sizes)

    def at(self, targets: np.ndarray, runs: np.ndarray | slice = slice(None)) -> tuple[Band, Forecast]:
        """The speedup, from some or all of the runs."""
        fitted = forecast(self.sizes[runs], {name: values[runs] for name, values in self.factors.items()}, targets)
        return Band(*(self._speedup(curve, targets) for curve in fitted.efficiency)), fitted

    @cached_property
    def backtest(self) -> Backtest | None:
        """The largest size, predicted from the others."""
        if len(np.unique(self.sizes)) < 3:
            return None
        smaller = self.sizes < self.sizes.max()
        predicted = float(self.at(self.sizes.max(keepdims=True), smaller)[0].value[0])
        measured = float(np.median(self.speedups[~smaller]))
        return {
            "size": int(self.sizes.max()),
            "measured": measured,
            "predicted": predicted,
            "error": predicted / measured - 1,
        }

    def predictions(self, sizes: Sequence[int]) -> list[PredictedSpeedup]:
        targets = np.array(sizes, float)
        (speedup, fitted), amdahl = self.at(targets), plain_amdahl(self.sizes, self.speedups, targets)
        rows: list[PredictedSpeedup] = []
        for at, size in enumerate(sizes):
            value, low, high = (float(curve[at]) for curve in speedup)
            factors = {name: float(band.value[at]) for name, band in fitted.factors.items()}
            worst = worst_factor({name: factors[name] / self.factors[name][self.reference] for name in factors})
            reliability, reasons = self._verdict(size, (high - low) / value)
            rows.append(
                {
                    "size": size,
                    "speedup": value,
                    "speedup_low": low,
                    "speedup_high": high,
                    "amdahl_speedup": float(amdahl[at]),
                    "reliability": reliability,
                    "reasons": reasons,
                    "limit": worst[0] if worst else None,
                    "factors": factors,
                }
            )
        return rows

    def curves(self, targets: Sequence[int]) -> Fit:
        """What a plot needs, from the least to the greatest size measured or predicted."""
        marks = np.r_[self.sizes, targets]
        sizes = np.unique(np.r_[np.geomspace(marks.min(), marks.max(), _CURVE_POINTS).round(3), marks])
        speedup, fitted = self.at(sizes)
        return {
            "level": LEVEL,
            "sizes": sizes.tolist(),
            "ideal_speedup": (sizes / self.sizes.min()).tolist(),
            "amdahl_speedup": plain_amdahl(self.sizes, self.speedups, sizes).tolist(),
            "speedup": _curve(speedup),
            "factors": {name: {"model": fitted.models[name], **_curve(band)} for name, band in fitted.factors.items()},
            "backtest": self.backtest,
        }

    def _speedup(self, efficiency: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return sizes / self.sizes[self.reference] * efficiency / self.efficiency[self.reference]

    def _verdict(self, size: int, width: float) -> tuple[Reliability, list[str]]:
        """How far to trust a prediction whose interval has this relative `width`, and the reasons for any doubt."""
        count, beyond = len(np.unique(self.sizes)), float(reach(self.sizes, np.array(size)))
        error = abs(self.backtest["error"]) if self.backtest else 0
        tests = [
            (-count, (-4, -3), f"Only {count} sizes were fitted."),
            (beyond, _REACH, f"It lies {beyond:,.0f} times beyond the sizes measured."),
            (width, _WIDTH, f"The interval is {width:.0%} of the prediction."),
            (error, _BACKTEST, f"The smaller runs predict the largest with an error of {error:.0%}."),
        ]
        doubts = [(sum(value > bound for bound in bounds), text) for value, bounds, text in tests]
        return _RELIABILITIES[max(level for level, _ in doubts)], [text for level, text in doubts if level]


def _curve(band: Band) -> Curve:
    return {"value": band.value.tolist(), "low": band.low.tolist(), "high": band.high.tolist()}
