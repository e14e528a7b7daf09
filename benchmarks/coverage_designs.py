"""Simulated populations, and the designs by which `coverage.py` samples them.

A design changes how rows are selected, correlated or followed up. It never changes the joint
distribution of the risks and the outcome at the horizon, so all designs share the true values.
To add one, write its `draw` function and list it in `DESIGNS`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import polars as pl
from scipy.optimize import brentq
from scipy.special import expit, ndtr
from scipy.stats import norm

HORIZON, VISITS = 5.0, 4
CENSORING_OPTIONS = {"time": "t", "horizon": HORIZON}


@dataclass(frozen=True)
class Population:
    """The log odds of the event by the horizon are normal, with this standard `deviation`."""

    name: str
    prevalence: float
    deviation: float

    @cached_property
    def mean(self):
        """The mean log odds that gives `prevalence`."""

        def compute_excess(mean):
            return norm.expect(lambda z: expit(mean + self.deviation * z)) - self.prevalence

        return brentq(compute_excess, -20, 20)

    def simulate_rows(self, rng, cluster, correlations=(0, 0, 0)):
        """One row per element of `cluster`. `new` is the true risk, and `old` a noisy one.

        correlations: Within a cluster, of the predictors, and of the outcome's latent error through
            the cluster's own intercept and slope.
        """

        def draw_normals(*shared_terms):
            own_variance = 1 - sum(variance for variance, _ in shared_terms)
            return rng.normal(size=len(cluster)) * np.sqrt(own_variance) + sum(
                rng.normal(size=cluster[-1] + 1)[cluster] * np.sqrt(variance) * sign
                for variance, sign in shared_terms
                if variance
            )

        of_predictors, of_intercept, of_slope = correlations
        z, noise = (draw_normals((of_predictors, 1)) for _ in range(2))
        error = draw_normals((of_intercept, 1), (of_slope, np.sign(z - 0.5)))
        log_odds = self.mean + self.deviation * z
        onset = HORIZON * -np.log(ndtr(error)) / np.logaddexp(0, log_odds)
        old = expit(self.mean + self.deviation * 0.6 * (z + noise))
        return pl.DataFrame(
            {"y": onset <= HORIZON, "onset": onset, "z": z, "new": expit(log_odds), "old": old}
        )


POPULATIONS = (
    Population("5%, AUC 0.79", 0.05, 1.2),
    Population("30%, AUC 0.77", 0.3, 1.2),
    Population("10%, AUC 0.95", 0.1, 3.4),
)


def draw_plain(population, row_count, replicate_count, rng):
    """Return the samples, numbered in the column `replicate`, and the options to analyse them."""
    index = np.arange(row_count * replicate_count)
    return population.simulate_rows(rng, index).with_columns(replicate=index // row_count), {}


def draw_weighted(population, row_count, replicate_count, rng):
    """Non-events are down-sampled, the low-risk ones most."""
    frame, _ = draw_plain(population, row_count, replicate_count, rng)
    is_high_risk = pl.col("old") > expit(population.mean)
    frame = frame.with_columns(w=pl.when("y").then(1).when(is_high_risk).then(2).otherwise(4))
    return frame.filter(pl.col("w") * rng.random(len(frame)) < 1), {"weight": "w"}


def draw_case_control(population, row_count, replicate_count, rng):
    """Three controls per case, resampled from a pool of twice the expected size."""
    case_count = round(row_count * population.prevalence)
    pool, _ = draw_plain(population, row_count, 2 * replicate_count, rng)
    classes = (
        pool.filter(y=is_case)
        .sample(size * replicate_count, with_replacement=True, seed=rng.integers(2**32))
        .with_columns(replicate=pl.int_range(pl.len()) // size)
        for is_case, size in ((True, case_count), (False, 3 * case_count))
    )
    return pl.concat(classes), {"prevalence": population.prevalence}


def draw_visits(population, row_count, replicate_count, rng):
    """Many small clusters, with strongly correlated rows."""
    sizes = np.full((replicate_count, -(-row_count // VISITS)), VISITS)
    return _draw_clusters(population, sizes, (0.7, 0.5, 0), rng)


def draw_sites(population, row_count, replicate_count, rng, *, site_count, size_deviation):
    """A few large clusters. `size_deviation` is the standard deviation of their log sizes."""
    shares = rng.lognormal(0, size_deviation, (replicate_count, site_count))
    sizes = np.ceil(row_count * shares / shares.sum(axis=1, keepdims=True)).astype(int)
    return _draw_clusters(population, sizes, (0.1, 0.05, 0.02), rng)


def _draw_clusters(population, sizes, correlations, rng):
    cluster = np.arange(sizes.size).repeat(sizes.ravel())
    frame = population.simulate_rows(rng, cluster, correlations)
    columns = {"cluster": cluster, "replicate": cluster // sizes.shape[1]}
    return frame.with_columns(**columns), {"cluster": "cluster"}


@dataclass(frozen=True)
class FollowUp:
    """When events occur before the horizon, and how they are censored.

    censoring_rate: The cumulative hazard of censoring by the horizon, at the mean predictor.
    censoring_hazard_ratio: Per standard deviation of the predictor.
    hazard_shape: The log of the exponent on event times, per standard deviation of the predictor.
        Hazards are proportional only at 0.
    """

    censoring_rate: float = 0.5
    censoring_hazard_ratio: float = 1
    hazard_shape: float = 0

    def censor_rows(self, frame, rng):
        z = frame["z"].to_numpy()
        onset = (frame["onset"].to_numpy() / HORIZON) ** np.exp(self.hazard_shape * z)
        hazard = self.censoring_rate * self.censoring_hazard_ratio**z
        dropout = np.minimum(rng.exponential(1 / hazard), 2)
        return frame.with_columns(t=HORIZON * np.minimum(onset, dropout), y=onset <= dropout)


@dataclass(frozen=True)
class Design:
    """draw_uncensored: As `draw_plain`.

    event_counts: The expected numbers of events by the horizon, one scenario each.
    site_count: The number of clusters, if it is fixed.
    """

    draw_uncensored: Callable = draw_plain
    event_counts: tuple[int, ...] = (3, 5, 10, 30, 130)
    site_count: int | None = None
    follow_up: FollowUp | None = None

    def draw_samples(self, population, row_count, replicate_count, rng):
        frame, options = self.draw_uncensored(population, row_count, replicate_count, rng)
        if self.follow_up is None:
            return frame, options
        return self.follow_up.censor_rows(frame, rng), options | CENSORING_OPTIONS


def _build_site_design(site_count, size_deviation):
    draw = partial(draw_sites, site_count=site_count, size_deviation=size_deviation)
    return Design(draw, (10, 30, 130), site_count)


def _add_censoring(design):
    return replace(design, follow_up=FollowUp())


DESIGNS = {
    "plain": Design(draw_plain),
    "weighted": Design(draw_weighted),
    "case-control": Design(draw_case_control),
    "visits": Design(draw_visits),
    "censored": Design(follow_up=FollowUp()),
    "heavily-censored": Design(follow_up=FollowUp(censoring_rate=1.5)),
    "high-risk-censored": Design(follow_up=FollowUp(censoring_hazard_ratio=1.65)),
    "low-risk-censored": Design(follow_up=FollowUp(censoring_hazard_ratio=1 / 1.65)),
    # The test for dependence misses these in many samples.
    "weakly-high-risk-censored": Design(follow_up=FollowUp(censoring_hazard_ratio=1.15)),
    "weakly-low-risk-censored": Design(follow_up=FollowUp(censoring_hazard_ratio=1 / 1.15)),
    "non-proportional": Design(follow_up=FollowUp(hazard_shape=-0.6)),
    **{
        f"{site_count}-{name}-sites": _build_site_design(site_count, size_deviation)
        for name, size_deviation in (("equal", 0), ("unequal", 1))
        for site_count in (3, 5, 10, 30)
    },
    "censored-visits": _add_censoring(Design(draw_visits)),
    "censored-5-sites": _add_censoring(_build_site_design(5, 0)),
    "censored-30-sites": _add_censoring(_build_site_design(30, 1)),
}
