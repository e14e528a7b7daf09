-- Inference: the four totals and their cross products (see 30_intervals.sql) in each design.

CREATE OR REPLACE MACRO _dca_get_design(cluster_column, time_column) AS
    CASE
        WHEN time_column IS NOT NULL AND cluster_column IS NOT NULL THEN 'clustered_censored'
        WHEN time_column IS NOT NULL THEN 'censored'
        WHEN cluster_column IS NOT NULL THEN 'clustered'
        ELSE 'independent'
    END;

CREATE OR REPLACE MACRO _dca_is_clustered(design) AS prefix(design, 'clustered');

CREATE OR REPLACE MACRO _dca_is_censored(design) AS suffix(design, 'censored');

CREATE OR REPLACE MACRO _dca_get_cluster_status(effective_size) AS
    CASE WHEN NOT _dca_has_degrees_of_freedom(effective_size) THEN 'too_few_clusters' END;

-- The cells that `_dca_compute_totals` takes, from rows with `bin_index` and `value`.
-- `value_moment_k` sums squared weight times value ^ k. A cell's `extra_sum` is only summed.
CREATE OR REPLACE MACRO _dca_aggregate_moments(valued_rows) AS TABLE
SELECT
    group_model_id, bin_index, cluster, stratum_index, exit_time, outcome,
    sum(weight) AS weight, sum(squared_weight) AS squared_weight, sum(weight * value) AS value_sum,
    sum(squared_weight * value) AS value_moment_1,
    sum(squared_weight * value * value) AS value_moment_2, 0 AS extra_sum
FROM query_table(valued_rows)
GROUP BY ALL;

-- Over the rows of all cells, the sum of squared weight * (a + b * value) * (c + d * value).
CREATE OR REPLACE MACRO _dca_sum_linear_product(a, b, c, d, moments) AS
    sum(a * c * moments['zeroth'] + (a * d + b * c) * moments['first'] + b * d * moments['second']);

-- One row per group, model and bin. The totals are NULL where follow-up is too short.
-- With `is_value_known`, a censored row has its value too, so values need no censoring weights.
CREATE OR REPLACE MACRO _dca_compute_totals(cells, design, is_value_known := false) AS TABLE
WITH _dca_class_sums AS (
    SELECT
        *,
        if(outcome = 1, value_sum, 0) AS v1, if(outcome = 1, 0, value_sum) AS v0,
        if(outcome = 1, weight, 0) AS w1, if(outcome = 1, 0, weight) AS w0
    FROM query_table(cells)
), _dca_independent_totals AS (
    SELECT
        group_model_id, bin_index, sum(weight) AS total, sum(v1) AS event_value,
        sum(v0) AS non_event_value, sum(w1) AS events, sum(w0) AS non_events,
        sum(extra_sum) AS extra_sum,
        _dca_build_cross_products(
            sum(if(outcome = 1, value_moment_2, 0)), sum(if(outcome = 1, value_moment_1, 0)),
            sum(if(outcome = 1, squared_weight, 0)), sum(if(outcome = 1, 0, value_moment_2)),
            sum(if(outcome = 1, 0, value_moment_1)), sum(if(outcome = 1, 0, squared_weight))
        ) AS cross_products,
        _dca_compute_effective_size(total, sum(squared_weight)) AS effective_size,
        NULL::VARCHAR AS design_status
    FROM _dca_class_sums
    GROUP BY group_model_id, bin_index
), _dca_clustered_totals AS (
    SELECT
        group_model_id, bin_index, sum(w1 + w0) AS total, sum(v1) AS event_value,
        sum(v0) AS non_event_value, sum(w1) AS events, sum(w0) AS non_events,
        sum(extra_sum) AS extra_sum, _dca_sum_cross_products(v1, v0, w1, w0, 1) AS cross_products,
        _dca_compute_effective_size(total, sum((w1 + w0) ^ 2)) AS effective_size,
        _dca_get_cluster_status(effective_size) AS design_status
    FROM (
        SELECT group_model_id, bin_index, sum(COLUMNS(['v1', 'v0', 'w1', 'w0', 'extra_sum']))
        FROM _dca_class_sums
        GROUP BY group_model_id, bin_index, cluster
    )
    GROUP BY group_model_id, bin_index
), _dca_pseudo_values AS MATERIALIZED (
    -- Per unit of weight, a row contributes (v1 + v1_slope * value, v0 + v0_slope * value, w1, w0).
    SELECT
        * REPLACE (if(is_value_known, 0, v1) AS v1, if(is_value_known, 0, v0) AS v0),
        if(is_value_known, (outcome = 1)::INT, event_factor) AS v1_slope,
        if(is_value_known, (outcome <> 1)::INT, non_event_factor) AS v0_slope,
        {'zeroth': squared_weight, 'first': value_moment_1, 'second': value_moment_2} AS moments
    FROM _dca_compute_censoring_influence(cells)
), _dca_censored_products AS (
    SELECT
        group_model_id, bin_index,
        {
            'v1_v1': _dca_sum_linear_product(v1, v1_slope, v1, v1_slope, moments),
            'v1_v0': _dca_sum_linear_product(v1, v1_slope, v0, v0_slope, moments),
            'v1_w1': _dca_sum_linear_product(v1, v1_slope, w1, 0, moments),
            'v1_w0': _dca_sum_linear_product(v1, v1_slope, w0, 0, moments),
            'v0_v0': _dca_sum_linear_product(v0, v0_slope, v0, v0_slope, moments),
            'v0_w1': _dca_sum_linear_product(v0, v0_slope, w1, 0, moments),
            'v0_w0': _dca_sum_linear_product(v0, v0_slope, w0, 0, moments),
            'w1_w1': sum(w1 * w1 * squared_weight), 'w1_w0': sum(w1 * w0 * squared_weight),
            'w0_w0': sum(w0 * w0 * squared_weight)
        } AS cross_products,
        _dca_compute_effective_size(sum(weight), sum(squared_weight)) AS effective_size
    FROM _dca_pseudo_values
    GROUP BY group_model_id, bin_index
), _dca_clustered_censored_products AS (
    SELECT
        group_model_id, bin_index, _dca_sum_cross_products(v1, v0, w1, w0, 1) AS cross_products,
        _dca_compute_effective_size(sum(weight), sum(weight * weight)) AS effective_size
    FROM (
        SELECT
            group_model_id, bin_index, sum(v1 * weight + v1_slope * value_sum) AS v1,
            sum(v0 * weight + v0_slope * value_sum) AS v0, sum(w1 * weight) AS w1,
            sum(w0 * weight) AS w0, sum(weight) AS weight
        FROM _dca_pseudo_values
        GROUP BY group_model_id, bin_index, cluster
    )
    GROUP BY group_model_id, bin_index
), _dca_censored_totals AS (
    SELECT * EXCLUDE (is_follow_up_short), CASE
        WHEN is_follow_up_short THEN 'short_follow_up'
        WHEN _dca_is_clustered(design) THEN _dca_get_cluster_status(effective_size)
    END AS design_status
    FROM (
        SELECT
            group_model_id, bin_index, is_follow_up_short, sum(weight) AS total,
            sum(v1_slope * value_sum) FILTER (is_value_known OR NOT is_follow_up_short)
                AS event_value,
            sum(v0_slope * value_sum) FILTER (is_value_known OR NOT is_follow_up_short)
                AS non_event_value,
            -- A bin is a subset of the strata, so its mean pseudo-value can be outside [0, 1].
            _dca_clamp(sum(w1 * weight) FILTER (NOT is_follow_up_short), 0, total) AS events,
            _dca_clamp(sum(w0 * weight) FILTER (NOT is_follow_up_short), 0, total) AS non_events,
            sum(if(inverse_probability > 0, inverse_probability * extra_sum, 0))
                FILTER (NOT is_follow_up_short) AS extra_sum
        FROM _dca_pseudo_values
        GROUP BY group_model_id, bin_index, is_follow_up_short
    )
    JOIN query_table('_dca_' || design || '_products') USING (group_model_id, bin_index)
)
FROM query_table('_dca_' || if(_dca_is_censored(design), 'censored', design) || '_totals');
