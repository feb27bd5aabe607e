"""Robust independent feature selection (RIFS, Mahdavi et al.): one feature for each hidden source, none for noise.

The features' loadings on k sources are rotated by varimax and then promax, grouped by k-means, and the feature nearest
each group's centre is kept. We depart from the authors' program in three ways. The loadings are those of the mixing
matrix with k sources, taken from principal components: ICA would only rotate them, which varimax undoes. k is the
number of eigenvalues that independent features would not reach. A feature that the sources hardly explain is dropped
as noise, so a signal that only one feature carries is dropped too.
"""

from typing import NamedTuple

import numpy as np

_MIN_COMMUNALITY = 0.3


class Selection(NamedTuple):
    selected: np.ndarray  # columns, rising
    groups: np.ndarray  # per column, the selected column that stands for it; -1 for noise
    communality: np.ndarray  # per column, the share of its variance that the sources explain


def select_features(table: np.ndarray, sources: int | None = None) -> Selection:
    """Select among the columns of a (rows, features) table."""
    rows, features = table.shape
    varying = np.ptp(table, axis=0) > 0
    standard = (table - table.mean(axis=0)) / np.where(varying, table.std(axis=0), np.inf)
    variances, axes = np.linalg.eigh(standard.T @ standard / rows)
    if sources is None:  # the Marchenko-Pastur edge, with a margin for its fluctuation
        sources = int(np.count_nonzero(variances > (1 + 1.5 * np.sqrt(features / rows)) ** 2))
    loadings = (axes * np.sqrt(np.maximum(variances, 0)))[:, ::-1][:, :sources]
    communality = np.square(loadings).sum(axis=1)
    groups, kept = np.full(features, -1), np.flatnonzero(communality >= _MIN_COMMUNALITY)
    if len(kept):
        pattern = np.abs(_promax(_varimax(loadings[kept])))  # a feature and its negative say the same
        group, centres = _k_means(pattern)
        # Loadings of near-copies are equally near their centre; the one that is explained best wins.
        distance = np.linalg.norm(pattern - centres[group], axis=1) - communality[kept]
        for number in np.unique(group):
            members = group == number
            groups[kept[members]] = kept[members][np.argmin(distance[members])]
    return Selection(np.unique(groups[groups >= 0]), groups, communality)


def _varimax(loadings: np.ndarray) -> np.ndarray:
    unit = loadings / np.linalg.norm(loadings, axis=1, keepdims=True)
    rotation = np.eye(loadings.shape[1])
    for _ in range(100):
        rotated = unit @ rotation
        left, _, right = np.linalg.svd(unit.T @ (rotated**3 - rotated * np.square(rotated).mean(axis=0)))
        previous, rotation = rotation, left @ right
        if np.abs(rotation - previous).max() < 1e-6:
            break
    return loadings @ rotation


def _promax(loadings: np.ndarray) -> np.ndarray:
    pattern = loadings @ np.linalg.lstsq(loadings, loadings**3)[0]
    return pattern / np.maximum(np.abs(pattern).max(axis=0), 1e-12)


def _k_means(pattern: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lloyd's algorithm, started from each feature's strongest source.

    It groups a few dozen points in every analysis, for which SciPy's k-means would cost 0.2 s of imports.
    """
    group = pattern.argmax(axis=1)
    for _ in range(20):
        centres = np.array([pattern[group == number].mean(axis=0) for number in np.unique(group)])
        previous, group = group, np.linalg.norm(pattern[:, None] - centres, axis=2).argmin(axis=1)
        if np.array_equal(group, previous):
            break
    return group, centres
