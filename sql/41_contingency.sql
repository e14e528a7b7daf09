-- Aggregations: the 2x2 table at every threshold, from the `cells` between thresholds.
--
-- A contingency table has one row per group, model and threshold, with:
--   tp, fp, events, non_events, cross_products   the four totals (see 30_intervals.sql). For a pair
--                                                of models, tp and fp are differences
--   total, effective_size, design_status
--   row_products                                 the observed cells' cross products, by rows
--   tp_gained, fp_gained, tp_lost, fp_lost       observed weights flagged by one model alone
--   event_weight, non_event_weight               observed weights of the classes
--   event_squares, non_event_squares             their squares, summed over independent units
--   event_bias                                   the amount by which `events` is too high, if
--                                                censoring differs among the flagged

-- The `summary` at each threshold.
CREATE OR REPLACE MACRO _dca_expand_thresholds(summary, lookup) AS TABLE
SELECT
    group_model_id, model_index, z, weight_scale, n, n_events, n_censored, event_weight,
    non_event_weight, event_squared_weight AS event_squares,
    non_event_squared_weight AS non_event_squares,
    unnest(range(1, len(grid) + 1)) AS threshold_index, unnest(grid) AS threshold
FROM (SELECT *, count(*) OVER () AS summary_size FROM query_table(summary)), query_table(lookup)
WHERE _dca_require_result_size(summary_size * len(grid));

-- The sums over cells with at least each `threshold_index`.
CREATE OR REPLACE MACRO _dca_accumulate_cells(cells, thresholds) AS TABLE
SELECT
    * EXCLUDE (fp_count) REPLACE (
        -- Counts are exact, so they distinguish an empty or full cell from rounding error.
        CASE tp_count WHEN 0 THEN 0 WHEN n_events THEN event_weight ELSE tp END AS tp,
        CASE fp_count WHEN 0 THEN 0 WHEN n - n_events THEN non_event_weight ELSE fp END AS fp,
        CASE tp_count WHEN 0 THEN 0 WHEN n_events THEN event_squares ELSE tp_squares END
            AS tp_squares,
        CASE fp_count WHEN 0 THEN 0 WHEN n - n_events THEN non_event_squares ELSE fp_squares END
            AS fp_squares
    )
FROM (
    SELECT
        grid.*,
        coalesce(sum(COLUMNS('^[tf]p')) OVER (
            PARTITION BY group_model_id ORDER BY threshold_index DESC ROWS UNBOUNDED PRECEDING
        ), 0)
    FROM query_table(thresholds) AS grid
    LEFT JOIN (
        SELECT
            group_model_id, threshold_index,
            sum(if(outcome = 1, row_count, 0)) AS tp_count,
            sum(if(outcome = 1, 0, row_count)) AS fp_count,
            sum(if(outcome = 1, weight, 0)) AS tp, sum(if(outcome = 1, 0, weight)) AS fp,
            sum(if(outcome = 1, squared_weight, 0)) AS tp_squares,
            sum(if(outcome = 1, 0, squared_weight)) AS fp_squares
        FROM query_table(cells)
        GROUP BY ALL
    ) USING (group_model_id, threshold_index)
);

-- The table of one model, with rows as the independent units.
CREATE OR REPLACE MACRO _dca_build_model_table(cells, thresholds) AS TABLE
SELECT
    * EXCLUDE (tp_squares, fp_squares),
    event_weight AS events, non_event_weight AS non_events, events + non_events AS total,
    tp AS tp_gained, fp AS fp_gained, 0::DOUBLE AS tp_lost, 0::DOUBLE AS fp_lost,
    _dca_build_cross_products(
        tp_squares, tp_squares, event_squares, fp_squares, fp_squares, non_event_squares
    ) AS cross_products,
    _dca_compute_effective_size(event_weight + non_event_weight, event_squares + non_event_squares)
        AS effective_size,
    NULL::VARCHAR AS design_status
FROM _dca_accumulate_cells(cells, thresholds);

-- The table of a model minus that of the reference model. A cell on which they differ is added at
-- the higher of its two indices, and subtracted at the lower.
CREATE OR REPLACE MACRO _dca_build_paired_table(cells, thresholds, model_table) AS TABLE
WITH _dca_discordant_cells AS (
    SELECT
        group_model_id, outcome, threshold_index > reference_index AS is_gained,
        if(
            sign = 1, greatest(threshold_index, reference_index),
            least(threshold_index, reference_index)
        ) AS threshold_index,
        sign * row_count AS row_count, sign * weight AS weight,
        sign * squared_weight AS squared_weight
    FROM query_table(cells) AS cell, (VALUES (1), (-1)) AS _dca_signs(sign)
    WHERE cell.threshold_index <> reference_index
), _dca_gained_cells AS (
    FROM _dca_discordant_cells WHERE is_gained
), _dca_lost_cells AS (
    FROM _dca_discordant_cells WHERE NOT is_gained
)
SELECT model.* REPLACE (
    gained.tp - lost.tp AS tp, gained.fp - lost.fp AS fp, gained.tp AS tp_gained,
    gained.fp AS fp_gained, lost.tp AS tp_lost, lost.fp AS fp_lost,
    _dca_build_cross_products(
        gained.tp_squares + lost.tp_squares, gained.tp_squares - lost.tp_squares,
        model.event_squares, gained.fp_squares + lost.fp_squares,
        gained.fp_squares - lost.fp_squares, model.non_event_squares
    ) AS cross_products
)
FROM query_table(model_table) AS model
JOIN _dca_accumulate_cells('_dca_gained_cells', thresholds) AS gained
    USING (group_model_id, threshold_index)
JOIN _dca_accumulate_cells('_dca_lost_cells', thresholds) AS lost
    USING (group_model_id, threshold_index);

-- The table with clusters as the units. A cluster's totals change only at its own cells, so the
-- cross products are cumulative sums of the changes there.
CREATE OR REPLACE MACRO _dca_adjust_for_clusters(observed_table, cells) AS TABLE
WITH _dca_cluster_steps AS (
    SELECT
        group_model_id, cluster,
        if(sign = 1, threshold_index, reference_index) AS step_index,
        if(outcome = 1, sign * weight, 0) AS step_v1, if(outcome = 1, 0, sign * weight) AS step_v0,
        greatest(step_v1, 0) AS step_w1, greatest(step_v0, 0) AS step_w0
    FROM query_table(cells), (VALUES (1), (-1)) AS _dca_signs(sign)
    WHERE sign = 1 OR reference_index > 0
), _dca_product_steps AS (
    SELECT
        group_model_id, step_index AS threshold_index,
        sum(step_v1 * (2 * v1 - step_v1)) AS v1_v1,
        sum(step_v1 * v0 + step_v0 * v1 - step_v1 * step_v0) AS v1_v0,
        sum(step_v1 * w1) AS v1_w1, sum(step_v1 * w0) AS v1_w0,
        sum(step_v0 * (2 * v0 - step_v0)) AS v0_v0, sum(step_v0 * w1) AS v0_w1,
        sum(step_v0 * w0) AS v0_w0, sum(step_w1 * w1) AS w1_w1, sum(step_w1 * w0) AS w1_w0,
        sum(step_w0 * w0) AS w0_w0
    FROM (
        SELECT
            *,
            sum(step_v1) OVER (descending ROWS UNBOUNDED PRECEDING) AS v1,
            sum(step_v0) OVER (descending ROWS UNBOUNDED PRECEDING) AS v0,
            sum(step_w1) OVER (descending ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)
                AS w1,
            sum(step_w0) OVER (descending ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)
                AS w0
        FROM _dca_cluster_steps
        WINDOW descending AS (PARTITION BY group_model_id, cluster ORDER BY step_index DESC)
    )
    GROUP BY group_model_id, step_index
), _dca_cluster_products AS (
    SELECT
        group_model_id, threshold_index,
        if(has_discordance, coalesce(sum(COLUMNS('^v[01]_')) OVER (
            PARTITION BY group_model_id ORDER BY threshold_index DESC
        ), 0), 0),
        sum(COLUMNS('^w[01]_')) OVER (PARTITION BY group_model_id)
    FROM (
        SELECT
            group_model_id, threshold_index,
            tp_gained + fp_gained + tp_lost + fp_lost > 0 AS has_discordance
        FROM query_table(observed_table)
    )
    FULL JOIN _dca_product_steps USING (group_model_id, threshold_index)
)
SELECT
    * EXCLUDE (cluster_count) REPLACE (
        cluster_count AS effective_size, _dca_get_cluster_status(cluster_count) AS design_status
    )
FROM (
    SELECT
        observed.* REPLACE (
            struct_pack(v1_v1, v1_v0, v1_w1, v1_w0, v0_v0, v0_w1, v0_w0, w1_w1, w1_w0, w0_w0)
                AS cross_products,
            w1_w1 AS event_squares, w0_w0 AS non_event_squares
        ),
        _dca_compute_effective_size(total, w1_w1 + 2 * w1_w0 + w0_w0) AS cluster_count
    FROM query_table(observed_table) AS observed
    JOIN _dca_cluster_products USING (group_model_id, threshold_index)
);

-- The cells at each threshold k that flags them, and at k = 0, with their pseudo-values for the two
-- classes: among all patients (w1, w0), and in the subset that each model flags, or 0 outside it.
-- Each subset has its own Kaplan-Meier or Aalen-Johansen estimate, unless the group is stratified.
CREATE OR REPLACE MACRO _dca_compute_flagged_pseudo_values(cells) AS TABLE
WITH _dca_flagged_cells AS MATERIALIZED (
    SELECT
        group_model_id, k, cluster, stratum_index, exit_time, outcome,
        k <= threshold_index AS is_flagged, k BETWEEN 1 AND reference_index AS is_reference_flagged,
        sum(row_count) AS row_count, sum(weight) AS weight, sum(squared_weight) AS squared_weight
    FROM (
        SELECT *, unnest(range(greatest(threshold_index, reference_index) + 1)) AS k
        FROM query_table(cells)
    )
    GROUP BY ALL
), _dca_subset_cells AS (
    -- Bin 0 has all patients, bin k those whom the model flags, and bin -k the reference model's.
    SELECT
        group_model_id, sign * k AS bin_index, stratum_index, exit_time, outcome,
        sum(weight) AS weight, 0::DOUBLE AS value_sum
    FROM _dca_flagged_cells, (VALUES (1), (-1)) AS _dca_signs(sign)
    WHERE if(sign = 1, is_flagged, is_reference_flagged) AND (k = 0 OR stratum_index <= 0)
    GROUP BY ALL
), _dca_subset_influence AS MATERIALIZED (
    -- The classes must sum to the observed total, even where short follow-up loses weight.
    SELECT
        group_model_id, bin_index, stratum_index, exit_time, outcome, is_follow_up_short, w1,
        if(is_follow_up_short, 1 - w1, w0) AS w0
    FROM _dca_compute_censoring_influence('_dca_subset_cells')
)
SELECT
    cell.*, overall.w1, overall.w0,
    if(is_flagged, coalesce(model.w1, overall.w1), 0) AS model_w1,
    if(is_flagged, coalesce(model.w0, overall.w0), 0) AS model_w0,
    if(is_reference_flagged, coalesce(reference.w1, overall.w1), 0) AS reference_w1,
    if(is_reference_flagged, coalesce(reference.w0, overall.w0), 0) AS reference_w0,
    (model.is_follow_up_short OR reference.is_follow_up_short) IS true AS is_follow_up_short
FROM _dca_flagged_cells AS cell
JOIN (FROM _dca_subset_influence WHERE bin_index = 0) AS overall
    USING (group_model_id, stratum_index, exit_time, outcome)
LEFT JOIN (SELECT *, bin_index AS k FROM _dca_subset_influence) AS model
    USING (group_model_id, stratum_index, exit_time, outcome, k)
LEFT JOIN (SELECT *, -bin_index AS k FROM _dca_subset_influence WHERE bin_index < 0) AS reference
    USING (group_model_id, stratum_index, exit_time, outcome, k);

-- An aggregate: the number of patients in a subset, and its estimated weight in each class. In a
-- subset of a stratum, the mean pseudo-value can be outside [0, 1].
CREATE OR REPLACE MACRO _dca_sum_subset(is_member, w1, w0, row_count, weight) AS {
    'row_count': sum(is_member::INT * row_count),
    'events': _dca_clamp(sum(w1 * weight), 0, sum(is_member::INT * weight)),
    'non_events': _dca_clamp(sum(w0 * weight), 0, sum(is_member::INT * weight))
};

-- Within rounding error of 0 or of everyone's, a subset's total is exactly that. An empty cell of
-- the table is then exactly 0, and a ratio over it is undefined. `total` is the group's weight.
CREATE OR REPLACE MACRO _dca_get_subset_total(subset, everyone, name, total) AS
    CASE
        WHEN coalesce(subset[name], 0) <= 1e-12 * total THEN 0
        WHEN subset['row_count'] = everyone['row_count']
            OR abs(subset[name] - everyone[name]) <= 1e-12 * total THEN everyone[name]
        ELSE subset[name]
    END;

-- To first order, the flagged patients' pooled pseudo-values exceed their own estimate by the bias
-- times the unflagged share. `pooled_tp` is NULL unless dependence is suspected.
CREATE OR REPLACE MACRO _dca_estimate_event_bias(flagged, everyone, unflagged_share) AS
    CASE WHEN flagged['model']['row_count'] < everyone['model']['row_count']
        THEN _dca_divide(flagged['pooled_tp'] - flagged['model']['events'], unflagged_share)
    END;

-- The table with the totals and cross products of pseudo-values.
CREATE OR REPLACE MACRO _dca_adjust_for_censoring(observed_table, cells, design) AS TABLE
WITH _dca_contributions AS MATERIALIZED (
    SELECT
        * EXCLUDE (exit_time, outcome), model_w1 - reference_w1 AS v1,
        model_w0 - reference_w0 AS v0
    FROM _dca_compute_flagged_pseudo_values(cells)
), _dca_cluster_contributions AS MATERIALIZED (
    SELECT group_model_id, k, cluster, sum(v1 * weight) AS v1, sum(v0 * weight) AS v0
    FROM _dca_contributions
    GROUP BY ALL
), _dca_censored_products AS (
    SELECT
        group_model_id, k, _dca_sum_cross_products(v1, v0, w1, w0, squared_weight) AS products,
        sum(squared_weight) AS unit_squares
    FROM _dca_contributions
    GROUP BY group_model_id, k
), _dca_clustered_censored_products AS (
    SELECT
        group_model_id, k, _dca_sum_cross_products(v1, v0, w1, w0, 1) AS products,
        sum((w1 + w0) ^ 2) AS unit_squares
    FROM _dca_cluster_contributions
    JOIN (
        SELECT group_model_id, cluster, v1 AS w1, v0 AS w0
        FROM _dca_cluster_contributions
        WHERE k = 0
    ) USING (group_model_id, cluster)
    GROUP BY group_model_id, k
), _dca_subset_totals AS MATERIALIZED (
    FROM (
        SELECT
            group_model_id, k, bool_or(is_follow_up_short) AS is_follow_up_short,
            _dca_sum_subset(is_flagged, model_w1, model_w0, row_count, weight) AS model,
            _dca_sum_subset(is_reference_flagged, reference_w1, reference_w0, row_count, weight)
                AS reference,
            sum(w1 * weight) FILTER (is_flagged AND stratum_index < 0) AS pooled_tp
        FROM _dca_contributions
        GROUP BY group_model_id, k
    )
    JOIN query_table('_dca_' || design || '_products') USING (group_model_id, k)
)
SELECT observed.* REPLACE (
    CASE WHEN flagged.is_follow_up_short IS NOT true THEN
        _dca_get_subset_total(flagged.model, everyone.model, 'events', total)
            - _dca_get_subset_total(flagged.reference, everyone.model, 'events', total)
    END AS tp,
    CASE WHEN flagged.is_follow_up_short IS NOT true THEN
        _dca_get_subset_total(flagged.model, everyone.model, 'non_events', total)
            - _dca_get_subset_total(flagged.reference, everyone.model, 'non_events', total)
    END AS fp,
    CASE WHEN everyone.is_follow_up_short IS NOT true THEN
        _dca_get_subset_total(everyone.model, everyone.model, 'events', total)
    END AS events,
    CASE WHEN everyone.is_follow_up_short IS NOT true THEN
        _dca_get_subset_total(everyone.model, everyone.model, 'non_events', total)
    END AS non_events,
    struct_update(
        coalesce(flagged.products, _dca_build_cross_products(0, 0, 0, 0, 0, 0)),
        w1_w1 := everyone.products['w1_w1'], w1_w0 := everyone.products['w1_w0'],
        w0_w0 := everyone.products['w0_w0']
    ) AS cross_products,
    _dca_compute_effective_size(total, everyone.unit_squares) AS effective_size,
    coalesce(_dca_estimate_event_bias(flagged, everyone, 1 - (tp + fp) / total), 0) AS event_bias,
    CASE
        WHEN everyone.is_follow_up_short OR flagged.is_follow_up_short THEN 'short_follow_up'
        WHEN _dca_is_clustered(design)
            THEN _dca_get_cluster_status(_dca_compute_effective_size(total, everyone.unit_squares))
    END AS design_status
)
FROM query_table(observed_table) AS observed
LEFT JOIN (FROM _dca_subset_totals WHERE k = 0) AS everyone USING (group_model_id)
LEFT JOIN _dca_subset_totals AS flagged
    ON flagged.group_model_id = observed.group_model_id AND flagged.k = threshold_index;

CREATE OR REPLACE MACRO _dca_adjust_for_design(observed_table, cells, design) AS TABLE
WITH _dca_independent_table AS (
    SELECT *, cross_products AS row_products, 0 AS event_bias FROM query_table(observed_table)
),
_dca_clustered_table AS (FROM _dca_adjust_for_clusters('_dca_independent_table', cells)),
_dca_censored_table AS (FROM _dca_adjust_for_censoring('_dca_independent_table', cells, design))
FROM query_table('_dca_' || if(_dca_is_censored(design), 'censored', design) || '_table');
