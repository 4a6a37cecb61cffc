"""The network's inputs, as functions of the codes. The engine computes them batch by batch."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from siluet.tabular._options import engine

_MOST_BINNED_INPUTS = 1 << 14
_WHOLE_RANGE = -4.0, 4.0  # of a number's code


class _Piece(NamedTuple):
    """siluet_feature, without its column."""

    low: float
    high: float
    start: float
    slope: float
    below: float
    above: float
    missing: float


def _ramp(low: float, high: float) -> _Piece:
    return _Piece(low, high, 0, 1 / (high - low), 0, 1, np.nan)


_IS_MISSING = _Piece(0, 0, 0, 0, 0, 0, 1)


def _knots(values: Any, counts: Any, bins: int) -> Any:
    """Quantiles, with repeated values counting for less, so that they leave bins to the others."""
    mass = np.cumsum(np.sqrt(counts))
    knots = np.unique(values[np.searchsorted(mass, np.linspace(0, mass[-1], bins + 1))])
    return knots[np.diff(knots, prepend=-np.inf) > 1e-6]


def _groups(values: Any, counts: Any, is_category: bool, bins: int) -> list[list[_Piece]]:
    """A category's indicators; or a number, a flag for missing, and ramps between quantiles."""
    present = ~np.isnan(values)
    missing = [] if present.all() else [_IS_MISSING]
    if is_category:
        return [[_Piece(code, code, 1, 0, 0, 0, 0) for code in values[present]] + missing]
    knots = _knots(values[present], counts[present], bins) if bins > 1 and present.sum() > 2 else []
    return [[_ramp(*_WHOLE_RANGE)], missing, [_ramp(*ends) for ends in pairwise(knots)]]


def _centred(piece: _Piece, values: Any, ranks: Any) -> tuple[list[float], float]:
    """The piece less its mean, which also stands for a missing value; and its variance.

    The values are sorted, with any NaN last, and `ranks[i]` rows come before value i.
    """
    low, high, start, slope, *levels = piece
    first, end, known = values.searchsorted([low, np.nextafter(high, np.inf), np.nan])
    y = np.concatenate([levels, start + slope * (values[first:end] - low)])
    outside = ranks[first], ranks[known] - ranks[end], ranks[-1] - ranks[known]
    counts = np.concatenate([outside, np.diff(ranks[first : end + 1])])
    has_level = ~np.isnan(y)
    mean = np.average(y[has_level], weights=counts[has_level])
    y = np.where(has_level, y - mean, 0)
    return [low, high, start - mean, slope, *y[:3]], np.sum(counts * y**2) / ranks[-1]


def _standardized(column: int, pieces: list[_Piece], values: Any, counts: Any) -> Any:
    """The pieces that vary, as siluet_features with variances that sum to 1."""
    ranks = np.concatenate([[0], counts.cumsum()])
    centred = [_centred(piece, values, ranks) for piece in pieces]
    rows = [[column, *fields] for fields, variance in centred if variance > 1e-12]
    features = np.array(rows).reshape(-1, 8)
    features[:, 3:] /= np.sqrt(sum(variance for _, variance in centred))
    return features


def _affordable_bins(codes: Any, is_category: list[bool], bins: int) -> int:
    """Fewer for a table so wide that they would only make its model huge."""
    indicators = sum(len(np.unique(codes[:, i])) for i in np.flatnonzero(is_category))
    numbers = max(is_category.count(False), 1)
    return min(bins, int(min(_MOST_BINNED_INPUTS, engine.MOST_UNITS - indicators)) // numbers - 2)


def features_of(codes: Any, is_category: list[bool], bins: int) -> Any:
    """siluet_features as rows. On these codes each has mean 0, and together they have variance 1.

    Each group has an equal share of that, so that a rare level or a narrow bin does not shout.
    """
    bins = _affordable_bins(codes, is_category, bins)
    groups = []
    for column, x in enumerate(codes.T):
        values, counts = np.unique(x.astype(np.float64), return_counts=True)
        if len(values) == 1:
            continue
        for pieces in _groups(values, counts, is_category[column], bins):
            if len(group := _standardized(column, pieces, values, counts)):
                groups.append(group)
    if not groups:  # the network can still learn the targets' mean
        return np.zeros((1, 8), np.float32)
    features = np.concatenate(groups)
    features[:, 3:] *= np.sqrt(len(features) / len(groups))
    return features.astype(np.float32)
