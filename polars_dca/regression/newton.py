"""Newton's method with step halving, for a batch of concave problems at once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from polars_dca.arrays import compute_matrix_roots
from polars_dca.types import Array

# For each iteration, the relative step at which to stop. Only a nearly separated problem takes
# over 20 iterations, and rounding keeps its steps from getting as small as the others'.
_TOLERANCES = (1e-9,) * 20 + (1e-7,) * 40
_MAX_CONDITION_NUMBER = 1e13


class Fit(NamedTuple):
    """Coefficients (groups, k) and their covariance (groups, k, k); NaN without a maximum.

    bread: The inverse information, if `covariance` is a sandwich.
    """

    coefficients: Array
    covariance: Array
    bread: Array | None = None

    @classmethod
    def allocate_missing(cls, group_count: int, size: int) -> Fit:
        return cls(np.full((group_count, size), np.nan), np.full((group_count, size, size), np.nan))

    @property
    def is_converged(self) -> Array:
        return np.isfinite(self.coefficients[:, 0])

    def apply_sandwich(self, meat: Array) -> Fit:
        """As a matrix times its transpose, which stays accurate near separation."""
        is_finite = np.isfinite(meat).all(axis=(1, 2), keepdims=True)
        root = self.covariance @ compute_matrix_roots(np.where(is_finite, meat, 0))
        return Fit(self.coefficients, np.where(is_finite, root @ root.mT, np.nan), self.covariance)


def maximize_likelihood(
    objective: Callable[[Array], tuple[Array, Array, Array]], initial: Array
) -> Fit:
    """`objective` gives each problem's log-likelihood, its gradient and its information."""
    current, step = initial, np.zeros_like(initial)
    best = np.full(len(initial), -np.inf)
    covariance = Fit.allocate_missing(*initial.shape).covariance
    for tolerance in _TOLERANCES:
        candidate = current + step
        value, gradient, information = objective(candidate)
        is_accepted = value >= best - 1e-9 * np.abs(best)
        current = np.where(is_accepted[:, None], candidate, current)
        best = np.where(is_accepted, value, best)
        covariance = np.where(
            is_accepted[:, None, None], invert_information(information), covariance
        )
        step = np.where(is_accepted[:, None], np.matvec(covariance, gradient), step / 2)
        length = np.abs(step).max(axis=1) / (4 + np.abs(current).max(axis=1))
        step /= np.maximum(length, 1)[:, None]
        is_converged = is_accepted & (length < tolerance)
        if (is_converged | np.isnan(length)).all():
            break
    return Fit(
        np.where(is_converged[:, None], current + step, np.nan),
        np.where(is_converged[:, None, None], covariance, np.nan),
    )


def invert_information(information: Array) -> Array:
    """NaN if singular. A term that is 0 everywhere is omitted, with a coefficient of 0."""
    if information.shape[1] == 1:
        return np.where(information > 0, 1 / information, np.nan)
    diagonal = information.diagonal(axis1=1, axis2=2)
    is_used = diagonal > 0
    scale = np.where(is_used, diagonal, np.inf) ** -0.5
    scales = scale[:, :, None] * scale[:, None]
    correlation = information * scales + ~is_used[:, None] * np.eye(is_used.shape[1])
    eigenvalues, eigenvectors = np.linalg.eigh(np.where(np.isfinite(correlation), correlation, 0))
    is_regular = is_used[:, 0] & (eigenvalues[:, 0] * _MAX_CONDITION_NUMBER > eigenvalues[:, -1])
    inverse = eigenvectors / eigenvalues[:, None] @ eigenvectors.mT * scales
    return np.asarray(np.where(is_regular[:, None, None], inverse, np.nan))
