-- Regression: least squares on pseudo-values of the event by the horizon, with the complementary
-- log-log link. It needs no proportional hazards, and allows competing events.

-- The series keeps the precision of a small risk.
CREATE OR REPLACE MACRO _dca_compute_cloglog(p) AS
    ln(CASE WHEN p < 1e-5 THEN p * (1 + p / 2 + p * p / 3) ELSE -ln(1 - p) END);

-- The same for a clipped risk or, without `clip`, the marker itself.
CREATE OR REPLACE MACRO _dca_compute_cloglog_predictor(score, clip) AS
    CASE
        WHEN clip IS NULL THEN score
        WHEN 1 - score < clip THEN ln(-ln(clip))
        ELSE _dca_compute_cloglog(greatest(score, clip))
    END;

-- The rows with the predictor `x`, and the pseudo-value as `response`. There is no response in a
-- group where patients are censored and no one is followed to the horizon.
CREATE OR REPLACE MACRO _dca_add_pseudo_responses(valid_rows, clips) AS TABLE
WITH _dca_response_cells AS (
    SELECT
        group_model_id, 0 AS bin_index, stratum_index, exit_time, outcome, sum(weight) AS weight,
        0::DOUBLE AS value_sum
    FROM query_table(valid_rows)
    GROUP BY ALL
)
SELECT
    group_model_id, cluster, (outcome = 1)::INT AS is_event, row_count, weight, squared_weight,
    response, least(score, 1 - score) < risk_clip * (1 - 1e-9::DOUBLE) AS is_clipped,
    _dca_compute_cloglog_predictor(score, risk_clip) AS x
FROM query_table(valid_rows)
JOIN (
    SELECT
        group_model_id, stratum_index, exit_time, outcome,
        CASE WHEN bool_or(outcome = 0) OVER same_model OR bool_and(outcome <> 3) OVER same_model
            THEN w1
        END AS response
    FROM _dca_compute_censoring_influence('_dca_response_cells')
    WINDOW same_model AS (PARTITION BY group_model_id)
) USING (group_model_id, stratum_index, exit_time, outcome)
JOIN (SELECT group_model_id, risk_clip FROM query_table(clips)) USING (group_model_id);

-- The two fits of `_dca_run_newton` for each group and model.
CREATE OR REPLACE MACRO _dca_solve_least_squares(response_rows, summary) AS TABLE
WITH _dca_response_nodes AS MATERIALIZED (
    SELECT
        group_model_id, x, sum(weight) AS weight, sum(weight * response) AS response_sum,
        sum(if(is_clipped, row_count, 0)) AS clipped_count
    FROM query_table(response_rows)
    GROUP BY group_model_id, x
), _dca_response_moments AS (
    SELECT
        group_model_id, sum(clipped_count)::BIGINT AS n_clipped,
        sum(weight * x) / sum(weight) AS centre, stddev_pop(x) AS standard_deviation,
        sum(response_sum) / sum(weight) AS mean_response,
        CASE
            WHEN mean_response IS NULL THEN 'short_follow_up'
            WHEN count(*) = 1 THEN 'constant_score'
        END AS slope_status
    FROM _dca_response_nodes
    GROUP BY group_model_id
), _dca_initial_response_values AS MATERIALIZED (
    SELECT _dca_response_moments.*, CASE WHEN n_events > 0 AND n_non_events > 0
        THEN _dca_compute_cloglog(_dca_clamp(mean_response, 1e-300, 1 - 1e-15::DOUBLE))
    END AS initial_intercept
    FROM _dca_response_moments JOIN query_table(summary) USING (group_model_id)
)
SELECT * REPLACE (
    CASE WHEN has_free_slope OR mean_response IS NULL THEN slope_status END AS slope_status
)
FROM _dca_run_newton('_dca_initial_response_values', '_dca_response_nodes', 'cloglog');

-- Those fits as an intercept and a slope. Their variances are valid only with `needs_sandwich`.
CREATE OR REPLACE MACRO _dca_fit_pseudo_values(valid_rows, clips, is_clustered, needs_sandwich)
AS TABLE
WITH _dca_response_rows AS MATERIALIZED (
    FROM _dca_add_pseudo_responses(valid_rows, clips)
), _dca_pseudo_fits AS MATERIALIZED (
    FROM _dca_solve_least_squares('_dca_response_rows', clips)
), _dca_linear_rows AS (
    SELECT *, (x - centre) / scale AS u, a + b * u AS linear
    FROM _dca_response_rows JOIN _dca_pseudo_fits USING (group_model_id)
), _dca_pseudo_residuals AS (
    SELECT *, (response - risk) * derivative AS residual
    FROM _dca_add_cloglog_risks('_dca_linear_rows')
)
FROM _dca_build_lines(
    '_dca_pseudo_fits', '_dca_pseudo_residuals', is_clustered, needs_sandwich,
    has_pseudo_values := true
);
