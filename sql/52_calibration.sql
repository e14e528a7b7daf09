-- Metrics: calibration lines, bins and losses.

CREATE OR REPLACE MACRO _dca_estimate_calibration_line(fits, summary) AS TABLE
WITH _dca_fit_limits AS (
    SELECT
        *, _dca_compute_wald_limit(intercept, intercept_se, -t) AS intercept_lo,
        _dca_compute_wald_limit(intercept, intercept_se, t) AS intercept_hi,
        _dca_compute_wald_limit(slope, slope_se, -t) AS slope_lo,
        _dca_compute_wald_limit(slope, slope_se, t) AS slope_hi
    FROM (
        SELECT fit.*, _dca_convert_z_to_t(z, unit_count) AS t
        FROM query_table(fits) AS fit JOIN query_table(summary) USING (group_model_id)
    )
)
SELECT
    group_model_id, free.intercept, free.intercept_se, free.intercept_lo, free.intercept_hi,
    free.slope, free.slope_se, free.slope_lo, free.slope_hi,
    fixed.intercept AS citl, fixed.intercept_se AS citl_se, fixed.intercept_lo AS citl_lo,
    fixed.intercept_hi AS citl_hi,
    coalesce(free.n_clipped, 0) AS n_clipped, free.status, fixed.status AS citl_status
FROM query_table(summary)
LEFT JOIN (FROM _dca_fit_limits WHERE has_free_slope) AS free USING (group_model_id)
LEFT JOIN (FROM _dca_fit_limits WHERE NOT has_free_slope) AS fixed USING (group_model_id);

-- A recalibration in the stored format.
CREATE OR REPLACE MACRO _dca_estimate_recalibration(fits, clips, method, link_name) AS TABLE
SELECT
    group_model_id, method AS "method", link_name AS link, intercept, slope, risk_clip AS "clip",
    NULL::DOUBLE[] AS scores, NULL::DOUBLE[] AS risks, 1::BIGINT AS format_version,
    fit_status AS status
FROM query_table(clips)
LEFT JOIN (FROM query_table(fits) WHERE has_free_slope = (method <> 'intercept'))
    USING (group_model_id);

CREATE OR REPLACE MACRO _dca_complete_edges(edges) AS
    _dca_build_grid(_dca_to_list(edges) || ['0', '1']);

-- The edges of bins that do not depend on the data, or NULL for quantile bins.
CREATE OR REPLACE MACRO _dca_resolve_fixed_edges(bins, strategy) AS
    CASE
        WHEN _dca_is_list(bins) THEN _dca_complete_edges(bins)
        WHEN strategy = 'uniform' THEN _dca_build_grid(list_transform(
            range(least(TRY_CAST(bins AS BIGINT), 10000) + 1),
            lambda k: k / TRY_CAST(bins AS DOUBLE)
        ))
    END;

CREATE OR REPLACE MACRO _dca_estimate_bins(
    valid_rows, bucketed_rows, cells, buckets, summary, design, groups, fixed_edges, bin_count,
    is_clustered
) AS TABLE
WITH _dca_edge_indices AS (
    FROM _dca_expand_edges(summary, bin_count)
), _dca_quantiles AS MATERIALIZED (
    FROM _dca_compute_quantiles(bucketed_rows, buckets, '_dca_edge_indices')
), _dca_quantile_edges AS (
    SELECT
        group_model_id, edge_index, coalesce(edge, if(edge_index = 0, min_score, max_score)) AS edge
    FROM _dca_edge_indices LEFT JOIN _dca_quantiles USING (group_model_id, edge_index)
), _dca_quantile_rows AS (
    FROM _dca_assign_quantile_bins(
        bucketed_rows, cells, buckets, '_dca_quantiles', groups, design
    )
), _dca_fixed_edges AS (
    SELECT group_model_id, edge_index, fixed_edges[edge_index + 1] AS edge FROM _dca_edge_indices
), _dca_fixed_rows AS (
    FROM _dca_assign_fixed_bins(valid_rows, fixed_edges, bin_count)
), _dca_bin_edges AS (
    FROM query_table(if(fixed_edges IS NULL, '_dca_quantile_edges', '_dca_fixed_edges'))
), _dca_bin_cells AS MATERIALIZED (
    SELECT
        group_model_id, bin_index, cluster, stratum_index, exit_time, outcome,
        sum(row_count) AS row_count,
        sum(weight) AS weight, sum(squared_weight) AS squared_weight,
        sum(score_sum) AS risk_sum, 0 AS value_sum, 0 AS value_moment_1, 0 AS value_moment_2,
        0 AS extra_sum
    FROM query_table(if(fixed_edges IS NULL, '_dca_quantile_rows', '_dca_fixed_rows'))
    GROUP BY group_model_id, bin_index, cluster, stratum_index, exit_time, outcome
), _dca_bin_counts AS (
    SELECT
        group_model_id, bin_index, sum(row_count)::BIGINT AS bin_n,
        sum(if(outcome = 1, row_count, 0))::BIGINT AS bin_n_events,
        sum(risk_sum) / sum(weight) AS predicted
    FROM _dca_bin_cells
    GROUP BY ALL
), _dca_bin_risks AS (
    SELECT
        group_model_id, bin_index, design_status, z, cross_products, effective_size,
        _dca_compute_continuity_correction(n, n_events, n_censored) AS continuity_correction,
        0 AS bias_shift,
        events AS numerator, total AS denominator, _dca_build_gradient(w1 := 1) AS top,
        _dca_build_gradient(w1 := 1, w0 := 1) AS bottom,
        bin_n, bin_n_events, predicted,
        _dca_compute_pure_subset_size(
            events, non_events, bin_n_events,
            -- A bin with short follow-up has no totals, so its cross products are excluded too.
            sum(cross_products['w1_w1']) FILTER (events IS NOT NULL) OVER all_bins
                / nullif(sum(events) OVER all_bins, 0),
            sum(cross_products['w0_w0']) FILTER (events IS NOT NULL) OVER all_bins
                / nullif(sum(non_events) OVER all_bins, 0),
            is_clustered
        ) AS max_size
    FROM _dca_compute_totals('_dca_bin_cells', design)
    JOIN _dca_bin_counts USING (group_model_id, bin_index)
    JOIN (SELECT group_model_id, z, n, n_events, n_censored FROM query_table(summary))
        USING (group_model_id)
    WINDOW all_bins AS (PARTITION BY group_model_id)
)
SELECT
    group_model_id, bin_index + 1 AS bin, lower, upper, predicted, estimate AS observed,
    estimate_lo AS observed_lo, estimate_hi AS observed_hi,
    bin_n, bin_n_events, nullif(design_status, 'too_few_clusters') AS status, bin_index AS sort_key
FROM _dca_add_proportion_limits('_dca_bin_risks', is_clustered)
JOIN (SELECT group_model_id, edge_index AS bin_index, edge AS lower FROM _dca_bin_edges)
    USING (group_model_id, bin_index)
JOIN (SELECT group_model_id, edge_index - 1 AS bin_index, edge AS upper FROM _dca_bin_edges)
    USING (group_model_id, bin_index);

-- O/E, the Brier score, the log loss and Spiegelhalter's z. The totals' value is the squared error.
CREATE OR REPLACE MACRO _dca_estimate_losses(valid_rows, summary, design, oe_interval, is_clustered)
AS TABLE
WITH _dca_loss_cells AS MATERIALIZED (
    SELECT
        group_model_id, 0 AS bin_index, cluster, stratum_index, exit_time, outcome,
        sum(weight) AS weight, sum(squared_weight) AS squared_weight,
        sum(weight * loss) AS value_sum, sum(squared_weight * loss) AS value_moment_1,
        sum(squared_weight * loss * loss) AS value_moment_2,
        sum(weight * CASE WHEN likelihood > 0 THEN -ln(likelihood) ELSE 'inf' END) AS extra_sum,
        sum(squared_weight * score) AS risk_moment_1,
        sum(squared_weight * score * score) AS risk_moment_2,
        sum(weight * score) AS risk_sum, sum(weight * (loss - expected_loss)) AS excess_loss,
        sum(if(stratum_index < 0, weight * expected_loss, 0)) AS suspected_loss,
        sum(squared_weight * expected_loss * (1 - 4 * expected_loss)) AS null_variance
    FROM (
        SELECT
            *, if(outcome = 1, score, 1 - score) AS likelihood,
            (1 - likelihood) * (1 - likelihood) AS loss, score * (1 - score) AS expected_loss
        FROM query_table(valid_rows)
    )
    GROUP BY ALL
), _dca_expected_totals AS (
    SELECT
        group_model_id, sum(risk_sum) AS risk_sum, sum(excess_loss) AS excess_loss,
        sum(suspected_loss) AS suspected_loss,
        sum(if(_dca_is_clustered(design), excess_loss ^ 2, null_variance)) AS null_variance
    FROM (
        SELECT
            group_model_id,
            sum(COLUMNS(['risk_sum', 'excess_loss', 'null_variance', 'suspected_loss']))
        FROM _dca_loss_cells
        GROUP BY group_model_id, cluster
    )
    GROUP BY group_model_id
), _dca_risk_cells AS (
    SELECT * REPLACE (
        risk_sum AS value_sum, risk_moment_1 AS value_moment_1, risk_moment_2 AS value_moment_2,
        suspected_loss AS extra_sum
    )
    FROM _dca_loss_cells
), _dca_risk_totals AS (
    SELECT group_model_id, cross_products AS risk_products, extra_sum AS weighted_suspected_loss
    FROM _dca_compute_totals('_dca_risk_cells', design, is_value_known := true)
), _dca_loss_means AS (
    SELECT
        *, events / total AS observed, _dca_divide(events, risk_sum) AS oe,
        (event_value + non_event_value) / total AS brier,
        _dca_divide(total * total, events * non_events) AS inverse_null_brier,
        -- The gradient of the scaled Brier score, up to a common factor.
        brier * (1 - _dca_divide(total, events)) AS on_events,
        brier * (1 - _dca_divide(total, non_events)) AS on_non_events,
        _dca_compute_bessel_correction(effective_size) AS bessel_correction,
        least(
            _dca_compute_effective_size(events, cross_products['w1_w1']),
            _dca_compute_effective_size(non_events, cross_products['w0_w0'])
        ) AS class_size,
        if(is_clustered, effective_size, NULL) AS cluster_count
    FROM _dca_compute_totals('_dca_loss_cells', design)
    JOIN _dca_risk_totals USING (group_model_id)
    JOIN _dca_expected_totals USING (group_model_id)
    JOIN (SELECT group_model_id, z, n_censored FROM query_table(summary)) USING (group_model_id)
), _dca_loss_errors AS (
    SELECT
        *, brier * inverse_null_brier AS brier_ratio,
        _dca_count_units(class_size, cluster_count) AS unit_count,
        CASE WHEN bessel_correction IS NOT NULL AND oe > 0 AND non_events > 0 THEN {
            'fixed_expected': sqrt(
                _dca_compute_quadratic_form(cross_products, w1 := 1 - observed, w0 := -observed)
            ) / events,
            'influence': sqrt(_dca_compute_quadratic_form(risk_products, -oe, -oe, 1)) / events
        } END AS oe_errors,
        sqrt(_dca_compute_quadratic_form(cross_products, 1, 1, -brier, -brier) * bessel_correction)
            / total AS brier_se,
        sqrt(
            _dca_compute_quadratic_form(cross_products, 1, 1, on_events, on_non_events)
                * bessel_correction
        ) * inverse_null_brier / total AS brier_scaled_se
    FROM _dca_loss_means
), _dca_loss_widths AS (
    SELECT
        *, _dca_convert_z_to_t(z, unit_count, if(is_clustered, 0.5, 1)) AS t,
        if(oe_interval = 'fixed_expected', oe_errors['fixed_expected'], oe_errors['influence'])
            AS oe_se,
        CASE
            WHEN is_clustered THEN oe_se * if(
                oe_interval = 'fixed_expected', _dca_convert_z_to_t(z, cluster_count),
                _dca_convert_z_to_t(z, unit_count)
            )
            -- With few events, their covariance with the risks is too uncertain to subtract.
            WHEN _dca_has_too_few(events, cross_products['w1_w1'])
                THEN z * greatest(oe_se, oe_errors['fixed_expected'])
            ELSE z * oe_se
        END AS oe_half_width,
        -- With a small class, a loss is as skewed as the size of that class.
        _dca_is_small_sample(class_size) AND brier_se IS NOT NULL AS is_skewed,
        -- Under 2 effective units give no estimate of a class's variance.
        _dca_has_degrees_of_freedom(class_size) AS has_class_variance,
        _dca_compute_proportion_size(brier, if(has_class_variance, brier_se ^ 2, 0), effective_size)
            AS wilson_size,
        greatest(brier_scaled_se / nullif(brier_ratio, 0), if(has_class_variance, 0, 0.5))
            AS log_ratio_se
    FROM _dca_loss_errors
), _dca_loss_limits AS (
    SELECT
        *,
        list_transform([-t, t], lambda signed_t: if(
            is_skewed, _dca_compute_wilson_limit(brier, wilson_size, signed_t),
            _dca_clamp(_dca_compute_wald_limit(brier, brier_se, signed_t), 0, 1)
        )) AS brier_limits,
        -- Where dependence is suspected, what the censoring weights lose of the expected loss.
        _dca_keep_material_shift((suspected_loss - weighted_suspected_loss) / total, brier_se ^ 2)
            AS shift,
        list_transform([-t, t], lambda signed_t: if(
            is_skewed, brier_ratio * exp(signed_t * log_ratio_se),
            _dca_clamp(_dca_compute_wald_limit(brier_ratio, brier_scaled_se, signed_t), 0, NULL)
        )) AS ratio_limits
    FROM _dca_loss_widths
)
SELECT
    group_model_id, observed, risk_sum / total AS predicted,
    oe, oe_se, oe / exp(oe_half_width) AS oe_lo, oe * exp(oe_half_width) AS oe_hi,
    brier, brier_se, _dca_clamp(brier_limits[1] + least(shift, 0), 0, 1) AS brier_lo,
    _dca_clamp(brier_limits[2] + greatest(shift, 0), 0, 1) AS brier_hi,
    1 - brier_ratio AS brier_scaled, brier_scaled_se, 1 - ratio_limits[2] AS brier_scaled_lo,
    1 - ratio_limits[1] AS brier_scaled_hi, extra_sum / total AS log_loss,
    CASE WHEN n_censored = 0 AND (bessel_correction IS NOT NULL OR NOT is_clustered) THEN
        _dca_divide(excess_loss, sqrt(null_variance))
    END AS spiegelhalter_z,
    design_status AS status
FROM _dca_loss_limits;
