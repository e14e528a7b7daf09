-- Inference: the normal and t distributions, variances and confidence intervals.

-- P(|Z| > z) for z >= 0: a power series near the centre, and a continued fraction in the tail.
CREATE OR REPLACE MACRO _dca_compute_p_value(z) AS
    CASE
        WHEN z < 3 THEN 1 - sqrt(2 / pi()) * exp(-z * z / 2) * z
            * list_reduce(
                range(40, 0, -1)::DOUBLE[], lambda s, k: 1 + s * z * z / (2 * k + 1), 1::DOUBLE
            )
        ELSE sqrt(2 / pi()) * exp(-z * z / 2)
            / list_reduce(range(80, 0, -1)::DOUBLE[], lambda s, k: z + k / s, z::DOUBLE)
    END;

-- The z with P(|Z| <= z) = level, by Newton's method on the log of the p-value.
CREATE OR REPLACE MACRO _dca_compute_critical_value(level) AS
    list_reduce(
        range(8)::DOUBLE[],
        lambda z, iteration: list_transform(
            [_dca_compute_p_value(z)],
            lambda tails:
                z + ln(tails / (1 - level::DOUBLE)) * tails * exp(z * z / 2) * sqrt(pi() / 2)
        )[1],
        sqrt(-2 * ln(1 - level::DOUBLE))
    );

-- Fewer than 30 effective units are too few for large-sample methods.
CREATE OR REPLACE MACRO _dca_is_small_sample(size) AS size < 29.999999;

CREATE OR REPLACE MACRO _dca_has_degrees_of_freedom(unit_count) AS unit_count >= 1.999999;

-- The number of units behind a variance that rests on a subset of `subset_size` units. Infinity
-- selects the normal distribution. `cluster_count` is NULL if the units are rows.
CREATE OR REPLACE MACRO _dca_count_units(subset_size, cluster_count) AS
    CASE
        WHEN cluster_count IS NOT NULL OR _dca_is_small_sample(subset_size)
            THEN least(greatest(subset_size, 3), cluster_count)
        ELSE 'inf'::DOUBLE
    END;

-- The scaled t for k units is Student's t on k - 1 degrees of freedom, in Wallace's closed form,
-- times (k / (k - 1)) ^ exponent. The exponent is 0.5 if the variance has Bessel's correction.
CREATE OR REPLACE MACRO _dca_compute_wallace_factor(k) AS (8 * k - 7) / (8 * k - 5);

CREATE OR REPLACE MACRO _dca_convert_z_to_t(z, k, exponent := 1) AS
    CASE
        WHEN isinf(k) THEN z
        WHEN _dca_has_degrees_of_freedom(k) THEN (k / (k - 1)) ^ exponent
            * sqrt((k - 1) * (exp((z / _dca_compute_wallace_factor(k)) ^ 2 / (k - 1)) - 1))
    END;

CREATE OR REPLACE MACRO _dca_convert_t_to_z(t, k, exponent := 1) AS
    CASE
        WHEN isinf(k) THEN t
        WHEN _dca_has_degrees_of_freedom(k) THEN _dca_compute_wallace_factor(k)
            * sqrt((k - 1) * ln(1 + (t / (k / (k - 1)) ^ exponent) ^ 2 / (k - 1)))
    END;

-- In both limits, the sign of z selects the side.
CREATE OR REPLACE MACRO _dca_compute_wald_limit(estimate, standard_error, z) AS
    estimate + z * standard_error;

CREATE OR REPLACE MACRO _dca_compute_wilson_limit(proportion, size, z) AS
    CASE
        WHEN size IS NULL THEN NULL
        WHEN (z > 0 AND proportion >= 1) OR (z < 0 AND proportion <= 0) THEN proportion
        ELSE (
            proportion * size + z * z / 2
                + z * sqrt(abs(size * proportion * (1 - proportion)) + z * z / 4)
        ) / (size + z * z)
    END;

-- Every statistic is a function of four totals: a value summed over the events (v1) and over the
-- non-events (v0), and the weight of the events (w1) and of the non-events (w0). `cross_products`
-- has a field for each pair, such as v1_w0: the sum over independent units of the product of their
-- contributions to the two totals. This aggregate builds it from rows of `unit_count` equal units.
CREATE OR REPLACE MACRO _dca_sum_cross_products(v1, v0, w1, w0, unit_count) AS {
    'v1_v1': sum(unit_count * v1 * v1), 'v1_v0': sum(unit_count * v1 * v0),
    'v1_w1': sum(unit_count * v1 * w1), 'v1_w0': sum(unit_count * v1 * w0),
    'v0_v0': sum(unit_count * v0 * v0), 'v0_w1': sum(unit_count * v0 * w1),
    'v0_w0': sum(unit_count * v0 * w0), 'w1_w1': sum(unit_count * w1 * w1),
    'w1_w0': sum(unit_count * w1 * w0), 'w0_w0': sum(unit_count * w0 * w0)
};

-- The cross products of independent rows, each of which is in one class only.
CREATE OR REPLACE MACRO _dca_build_cross_products(v1_v1, v1_w1, w1_w1, v0_v0, v0_w0, w0_w0) AS {
    'v1_v1': v1_v1, 'v1_v0': 0::DOUBLE, 'v1_w1': v1_w1, 'v1_w0': 0::DOUBLE, 'v0_v0': v0_v0,
    'v0_w1': 0::DOUBLE, 'v0_w0': v0_w0, 'w1_w1': w1_w1, 'w1_w0': 0::DOUBLE, 'w0_w0': w0_w0
};

-- The variance of a statistic whose gradient is (v1, v0, w1, w0). Rounding error becomes 0.
CREATE OR REPLACE MACRO _dca_compute_quadratic_form(products, v1 := 0, v0 := 0, w1 := 0, w0 := 0) AS
    list_reduce(
        [
            v1 * v1 * products['v1_v1'] + v0 * v0 * products['v0_v0']
                + w1 * w1 * products['w1_w1'] + w0 * w0 * products['w0_w0'],
            2 * (
                v1 * (v0 * products['v1_v0'] + w1 * products['v1_w1'] + w0 * products['v1_w0'])
                + v0 * (w1 * products['v0_w1'] + w0 * products['v0_w0'])
                + w1 * w0 * products['w1_w0']
            )
        ],
        lambda diagonal, off_diagonal: CASE
            WHEN diagonal + off_diagonal <= 1e-13 * diagonal THEN 0 ELSE diagonal + off_diagonal
        END
    );

-- Kish's effective sample size.
CREATE OR REPLACE MACRO _dca_compute_effective_size(total, squares) AS
    coalesce(_dca_divide(total * total, squares), 0);

CREATE OR REPLACE MACRO _dca_has_multiple_units(effective_size) AS effective_size > 1 + 1e-9;

-- Whether the effective number of events or non-events is below 10.
CREATE OR REPLACE MACRO _dca_has_too_few(total, squares) AS
    _dca_compute_effective_size(total, squares) < 10 - 1e-6;

CREATE OR REPLACE MACRO _dca_compute_bessel_correction(effective_size) AS
    CASE
        WHEN _dca_has_multiple_units(effective_size) THEN effective_size / (effective_size - 1)
    END;

-- The sample size at which a binomial proportion has this variance, or else `denominator_size`.
CREATE OR REPLACE MACRO _dca_compute_proportion_size(proportion, variance, denominator_size) AS
    CASE
        WHEN variance > 0 AND proportion * (1 - proportion) > 1e-14
            THEN proportion * (1 - proportion) / variance
        ELSE denominator_size
    END;

-- For a subset of one class only, its weight in patients of the other class. The subset may lack
-- that class only because it was sampled more sparsely. One last event can raise a product-limit
-- risk to 1, so that risk is also sized at most in the subset's observed events, `event_count`.
CREATE OR REPLACE MACRO _dca_compute_pure_subset_size(
    events, non_events, event_count, event_unit_weight, non_event_unit_weight, is_clustered
) AS
    CASE
        WHEN non_events <= 1e-12 * (events + non_events) THEN least(
            if(is_clustered, NULL, events / nullif(non_event_unit_weight, 0)),
            greatest(event_count, 1)
        )
        WHEN events <= 1e-12 * (events + non_events) AND NOT is_clustered
            THEN non_events / nullif(event_unit_weight, 0)
    END;

-- Where censoring leaves under 30 known outcomes in a class, an estimate moves in steps of one
-- patient's censoring weight. The correction is half of the mean step, in patients.
CREATE OR REPLACE MACRO _dca_compute_continuity_correction(n, n_events, n_censored) AS
    if(
        n_censored > 0 AND least(n_events, n - n_events - n_censored) < 30,
        0.5 * n / greatest(n - n_censored, 1), 0
    );

-- A bias under half of a standard error changes the coverage little, and is ignored.
CREATE OR REPLACE MACRO _dca_keep_material_shift(bias_shift, variance) AS
    if(4 * bias_shift * bias_shift > variance, bias_shift, 0);

CREATE OR REPLACE MACRO _dca_build_gradient(v1 := 0, v0 := 0, w1 := 0, w0 := 0) AS
    {'v1': v1, 'v0': v0, 'w1': w1, 'w0': w0};

-- Add the `estimate`, its `variance` and the effective `denominator_size` to `fractions`. They have
-- a `numerator` and a `denominator` with the gradients `top` and `bottom`, `cross_products` and
-- `effective_size`.
CREATE OR REPLACE MACRO _dca_add_fraction_variance(fractions) AS TABLE
SELECT
    * EXCLUDE (g1, g2, g3, g4, d1, d2, d3, d4),
    CASE WHEN _dca_has_multiple_units(effective_size) THEN
        _dca_compute_quadratic_form(cross_products, g1, g2, g3, g4) / nullif(denominator ^ 2, 0)
    END AS variance,
    _dca_compute_effective_size(
        denominator, _dca_compute_quadratic_form(cross_products, d1, d2, d3, d4)
    ) AS denominator_size
FROM (
    SELECT
        *, top['v1'] - estimate * d1 AS g1, top['v0'] - estimate * d2 AS g2,
        top['w1'] - estimate * d3 AS g3, top['w0'] - estimate * d4 AS g4
    FROM (
        SELECT
            *, _dca_divide(numerator, denominator) AS estimate, bottom['v1'] AS d1,
            bottom['v0'] AS d2, bottom['w1'] AS d3, bottom['w0'] AS d4
        FROM query_table(fractions)
    )
);

-- Add Wilson's limits to such `fractions`, which also have `z`, `continuity_correction`, a
-- `max_size` or NULL, and a `bias_shift` by which one limit moves out.
CREATE OR REPLACE MACRO _dca_add_proportion_limits(fractions, is_clustered) AS TABLE
WITH _dca_row_fractions AS (
    SELECT *, variance AS usable_variance FROM _dca_add_fraction_variance(fractions)
), _dca_clustered_fractions AS (
    -- Without a usable variance, each cluster counts as one patient, which needs no correction.
    -- A variance below 1e-24 is rounding error in the gradient.
    SELECT * REPLACE (if(usable_variance > 0, _dca_convert_z_to_t(z, unit_count), z) AS z)
    FROM (
        SELECT
            *,
            if(_dca_has_degrees_of_freedom(effective_size) AND variance >= 1e-24, variance, 0)
                AS usable_variance,
            _dca_count_units(denominator_size, effective_size) AS unit_count
        FROM _dca_add_fraction_variance(fractions)
    )
)
SELECT
    *, _dca_clamp(lower_limit, NULL, estimate) AS estimate_lo,
    _dca_clamp(upper_limit, estimate, NULL) AS estimate_hi
FROM (
    SELECT
        *, _dca_compute_wilson_limit(lowered, size, -z) AS lower_limit,
        _dca_compute_wilson_limit(raised, size, z) AS upper_limit
    FROM (
        SELECT
            *, least(
                _dca_compute_proportion_size(estimate, usable_variance, denominator_size), max_size
            ) AS size,
            coalesce(_dca_divide(continuity_correction, size), 0) AS shift,
            _dca_keep_material_shift(bias_shift, variance) AS margin,
            -- Under censoring, the estimate itself can be outside [0, 1].
            _dca_clamp(estimate - shift + least(margin, 0), 0, 1) AS lowered,
            _dca_clamp(estimate + shift + greatest(margin, 0), 0, 1) AS raised
        FROM query_table(if(is_clustered, '_dca_clustered_fractions', '_dca_row_fractions'))
    )
);
