-- Aggregations: the strata of the censoring model. One model per group serves all of its scores.

-- The rows, which have `group_id`, with the martingale `residual` of being censored before the
-- horizon. Consecutive censored exits form one step, which has one hazard.
CREATE OR REPLACE MACRO _dca_add_censoring_residuals(grouped_rows) AS TABLE
WITH _dca_tied_exits AS MATERIALIZED (
    SELECT
        group_id, exit_time, outcome = 3 AS is_censored, sum(weight) AS weight,
        count(nullif(is_censored, true)) OVER (
            PARTITION BY group_id ORDER BY exit_time ASC, is_censored ASC
        ) AS step_index
    FROM query_table(grouped_rows)
    GROUP BY group_id, exit_time, is_censored
), _dca_step_hazards AS (
    SELECT
        group_id, step_index, is_censored,
        is_censored::INT * sum(weight) / sum(sum(weight)) OVER (
            PARTITION BY group_id ORDER BY step_index DESC, is_censored DESC
        ) AS hazard
    FROM _dca_tied_exits
    GROUP BY group_id, step_index, is_censored
), _dca_exit_residuals AS (
    SELECT group_id, exit_time, is_censored, residual
    FROM _dca_tied_exits
    JOIN (
        SELECT * EXCLUDE (hazard), is_censored::INT - sum(hazard) OVER (
            PARTITION BY group_id ORDER BY step_index ASC, is_censored ASC
        ) AS residual
        FROM _dca_step_hazards
    ) USING (group_id, step_index, is_censored)
)
FROM (SELECT *, outcome = 3 AS is_censored FROM query_table(grouped_rows))
JOIN _dca_exit_residuals USING (group_id, exit_time, is_censored);

-- The residuals in 32 quantile bins of each of `candidate_scores`. The bins are those of
-- 44_quantiles.sql: edge k is the score of the patient with (n - 1) * k // 32 patients below.
-- Risk varies most within the top bin, so that is halved 5 times. `tail_index` numbers its parts
-- from 1, and is 0 elsewhere.
CREATE OR REPLACE MACRO _dca_bin_censoring_residuals(residual_rows, is_weighted) AS TABLE
WITH _dca_candidate_rows AS (
    SELECT
        group_id, outcome, residual, row_count, weight, squared_weight,
        unnest(candidate_scores) AS score, generate_subscripts(candidate_scores, 1) AS column_index
    FROM query_table(residual_rows)
), _dca_group_sizes AS (
    SELECT
        group_id, sum(row_count) AS n, sum(weight) AS total,
        any_value(len(candidate_scores)) AS column_count,
        sum(n) OVER (ORDER BY group_id ASC) - n AS earlier_count
    FROM query_table(residual_rows)
    GROUP BY group_id
), _dca_weighted_ranks AS (
    SELECT *, ceil(
        n - 0.5::DOUBLE - 1e-7 - n / total
            * sum(weight) OVER (PARTITION BY group_id, column_index ORDER BY score DESC)
    ) AS lower_count
    FROM _dca_candidate_rows JOIN _dca_group_sizes USING (group_id)
), _dca_unweighted_ranks AS (
    -- One rank over all partitions is several times faster than a partitioned sum.
    SELECT
        *, rank() OVER (ORDER BY partition_start ASC, score ASC) - 1 - partition_start
            AS lower_count
    FROM (
        SELECT *, (earlier_count * column_count + (column_index - 1) * n)::BIGINT AS partition_start
        FROM _dca_candidate_rows JOIN _dca_group_sizes USING (group_id)
    )
), _dca_candidate_ranks AS (
    SELECT
        *, _dca_clamp(ceil(1024 * lower_count / greatest(n - 1, 1)) - 1, 0, 1023) AS quantile_index
    FROM query_table(if(is_weighted, '_dca_weighted_ranks', '_dca_unweighted_ranks'))
)
SELECT
    group_id, column_index, n,
    floor(quantile_index / 32) AS bin_index,
    greatest(floor(log2(64 / (1024 - quantile_index))), 0) AS tail_index,
    sum(weight) AS weight, sum(weight * residual) AS residual_sum,
    sum(squared_weight * residual * residual) AS residual_squares, max(score) AS max_score,
    bool_or(outcome = 0) AS has_follow_up
FROM _dca_candidate_ranks
GROUP BY ALL;

-- Per group, the score with the largest |z| in a log-rank trend test across its bins, with a robust
-- variance. Rounding makes the choice between equivalent scores independent of the row order.
CREATE OR REPLACE MACRO _dca_test_censoring_dependence(bins, models) AS TABLE
SELECT
    group_id, column_index,
    if(min(bin_index) < max(bin_index), round(abs(_dca_divide(
        sum(centered_index * residual_sum), sqrt(sum(centered_index ^ 2 * residual_squares))
    )), 6), 0) AS z
FROM (
    SELECT
        *, bin_index - sum(bin_index * weight) OVER same_score / sum(weight) OVER same_score
            AS centered_index
    FROM query_table(bins)
    WINDOW same_score AS (PARTITION BY group_id, column_index)
)
LEFT JOIN query_table(models) USING (column_index)
GROUP BY group_id, column_index, model_index
QUALIFY row_number() OVER (
    PARTITION BY group_id ORDER BY z DESC NULLS LAST, model_index ASC NULLS LAST
) = 1;

-- One row per model in each group whose censoring may depend on a score. `stratum_edges` has the
-- lowest score of each stratum but the first, or is NULL if there is one stratum.
-- `stratifying_index` is that score's index in the score columns, then `versus`.
--
-- There are up to the cube root of n equal strata. The top bin and its halves are split off where
-- they have 50 patients. In a stratum where no patient is followed to the horizon, no one could
-- take the weight of the censored. It joins the next that has one, or else the last.
CREATE OR REPLACE MACRO _dca_choose_strata(
    encoded_rows, models, groups, versus, censoring, is_weighted
) AS TABLE
WITH _dca_patient_rows AS MATERIALIZED (
    SELECT
        _dca_get_group_model_id(group_key, 0, groups) AS group_id, exit_time, outcome, row_count,
        weight, squared_weight,
        if(versus IS NULL, all_scores, all_scores || [reference_score]) AS candidate_scores
    FROM query_table(encoded_rows)
    WHERE outcome < 10 AND model_index = 1
), _dca_residual_rows AS MATERIALIZED (
    FROM _dca_add_censoring_residuals('_dca_patient_rows')
), _dca_residual_bins AS MATERIALIZED (
    FROM _dca_bin_censoring_residuals('_dca_residual_rows', is_weighted)
), _dca_stratum_ends AS (
    -- The two-sided normal critical values are at the levels 0.95 and 0.999.
    SELECT
        group_id, column_index, z, max(max_score) AS upper_score,
        bool_or(has_follow_up) AND z > if(censoring = 'stratified', 0, 3.2905267314919255::DOUBLE)
            AS can_end_stratum
    FROM _dca_residual_bins
    JOIN _dca_test_censoring_dependence('_dca_residual_bins', models) USING (group_id, column_index)
    WHERE z > if(censoring = 'stratified', 0, 1.959963984540054::DOUBLE)
    GROUP BY
        group_id, column_index, z, floor(bin_index * least(round(cbrt(n)), 32) / 32),
        least(tail_index, greatest(floor(log2(n / 50)) - 4, 0))
), _dca_stratum_edges AS (
    SELECT group_id, column_index AS stratifying_index, list_sort(
        list(nextafter(upper_score, 'inf'::DOUBLE)) FILTER (can_end_stratum), 'ASC'
    )[:-2] AS edges
    FROM _dca_stratum_ends
    GROUP BY group_id, column_index, z
    HAVING len(edges) > 0 OR z > 1.959963984540054::DOUBLE
)
SELECT
    xor(group_id, model_index::UBIGINT) AS group_model_id, stratifying_index,
    nullif(edges, []) AS stratum_edges
FROM _dca_stratum_edges, query_table(models);

-- The rows with their `stratum_index`, which counts from 1. In a group with one stratum, it is -1
-- if dependence is suspected, and otherwise stays 0.
CREATE OR REPLACE MACRO _dca_assign_strata(encoded_rows, strata, groups) AS TABLE
SELECT encoded.* REPLACE (
    CASE
        WHEN stratifying_index IS NULL THEN 0
        WHEN stratum_edges IS NULL THEN -1
        ELSE 1 + _dca_search_sorted(
            coalesce(all_scores[stratifying_index], reference_score), stratum_edges,
            [32, 16, 8, 4, 2, 1]
        )
    END AS stratum_index
)
FROM query_table(encoded_rows) AS encoded
LEFT JOIN query_table(strata)
    ON group_model_id = _dca_get_group_model_id(group_key, model_index, groups);

-- The `estimates` with `n_censoring_strata`, which a group without any estimate also has.
CREATE OR REPLACE MACRO _dca_add_stratum_counts(estimates, summary, strata) AS TABLE
SELECT
    group_model_id, estimate.* EXCLUDE (group_model_id),
    coalesce(len(stratum_edges) + 1, 1) AS n_censoring_strata
FROM query_table(summary)
LEFT JOIN query_table(estimates) AS estimate USING (group_model_id)
LEFT JOIN query_table(strata) USING (group_model_id);
