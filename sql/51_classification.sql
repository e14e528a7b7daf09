-- Metrics: proportions of the 2x2 table, at thresholds or at a capacity.

-- The linear combination of the four totals that has this gradient.
CREATE OR REPLACE MACRO _dca_combine_totals(gradient, v1, v0, w1, w0) AS
    gradient['v1'] * v1 + gradient['w1'] * w1 + (gradient['v0'] * v0 + gradient['w0'] * w0);

-- One row per threshold and proportion, with Wilson limits.
CREATE OR REPLACE MACRO _dca_estimate_proportions(contingency_table, is_clustered, is_censored)
AS TABLE
WITH _dca_fractions AS (
    SELECT
        group_model_id, threshold, z, cross_products, effective_size, tp, fp, events, non_events,
        row_products, tp_gained, fp_gained, event_weight, non_event_weight, tp_count, n_events,
        event_bias,
        _dca_compute_continuity_correction(n, n_events, n_censored) AS continuity_correction,
        coalesce(design_status, CASE
            WHEN least(events - tp, non_events - fp) < -1e-9 * total THEN 'out_of_range'
        END) AS table_status,
        unnest([
            {
                'metric': 'sensitivity', 'numerator': tp, 'denominator': events,
                'top': _dca_build_gradient(v1 := 1), 'bottom': _dca_build_gradient(w1 := 1)
            },
            {
                'metric': 'specificity', 'numerator': non_events - fp, 'denominator': non_events,
                'top': _dca_build_gradient(v0 := -1, w0 := 1),
                'bottom': _dca_build_gradient(w0 := 1)
            },
            {
                'metric': 'ppv', 'numerator': tp, 'denominator': tp + fp,
                'top': _dca_build_gradient(v1 := 1), 'bottom': _dca_build_gradient(v1 := 1, v0 := 1)
            },
            {
                'metric': 'npv', 'numerator': non_events - fp,
                'denominator': events - tp + (non_events - fp),
                'top': _dca_build_gradient(v0 := -1, w0 := 1),
                'bottom': _dca_build_gradient(v1 := -1, v0 := -1, w1 := 1, w0 := 1)
            },
            {
                'metric': 'flagged_rate', 'numerator': tp + fp, 'denominator': total,
                'top': _dca_build_gradient(v1 := 1, v0 := 1),
                'bottom': _dca_build_gradient(w1 := 1, w0 := 1)
            }
        ], max_depth := 2),
        tp_gained + fp_gained = 0 AS flags_none,
        tp_gained = event_weight AND fp_gained = non_event_weight AS flags_all
    FROM query_table(contingency_table)
), _dca_bounded_fractions AS (
    SELECT
        *,
        CASE WHEN metric IN ('ppv', 'npv') THEN _dca_compute_pure_subset_size(
            subset_events, subset_non_events, if(metric = 'ppv', tp_count, n_events - tp_count),
            _dca_divide(cross_products['w1_w1'], events),
            _dca_divide(cross_products['w0_w0'], non_events), is_clustered
        ) END AS max_size,
        CASE WHEN event_bias <> 0 THEN _dca_divide(
            numerator + event_bias * (top['w0'] - top['w1']),
            denominator + event_bias * (bottom['w0'] - bottom['w1'])
        ) - _dca_divide(numerator, denominator) END AS bias_shift
    FROM (
        SELECT
            *, if(metric = 'ppv', tp, events - tp) AS subset_events,
            if(metric = 'ppv', fp, non_events - fp) AS subset_non_events
        FROM _dca_fractions
    )
), _dca_observed_fractions AS (
    SELECT
        _dca_fraction AS fraction, top, bottom, row_products AS cross_products,
        _dca_compute_effective_size(
            event_weight + non_event_weight, row_products['w1_w1'] + row_products['w0_w0']
        ) AS effective_size,
        _dca_combine_totals(top, tp_gained, fp_gained, event_weight, non_event_weight) AS numerator,
        _dca_combine_totals(bottom, tp_gained, fp_gained, event_weight, non_event_weight)
            AS denominator
    FROM _dca_bounded_fractions AS _dca_fraction
), _dca_censored_fractions AS (
    -- Censoring cannot add information to that of the observed outcomes.
    SELECT * EXCLUDE (observed_size) REPLACE (least(max_size, observed_size) AS max_size)
    FROM (
        SELECT
            unnest(fraction),
            _dca_compute_proportion_size(estimate, variance, denominator_size) AS observed_size
        FROM _dca_add_fraction_variance('_dca_observed_fractions')
    )
)
SELECT
    group_model_id, metric, threshold, estimate, sqrt(variance) AS estimate_se, estimate_lo,
    estimate_hi,
    coalesce(table_status, CASE
        WHEN metric = 'ppv' AND flags_none THEN 'none_flagged'
        WHEN metric = 'npv' AND flags_all THEN 'all_flagged'
    END) AS status
FROM _dca_add_proportion_limits(
    if(is_censored, '_dca_censored_fractions', '_dca_bounded_fractions'), is_clustered
);

CREATE OR REPLACE MACRO _dca_estimate_confusion(contingency_table, proportions, has_integer_counts)
AS TABLE
WITH _dca_confusion_cells AS (
    SELECT
        *, events - tp AS fn, non_events - fp AS tn,
        TRY_CAST(tp AS BIGINT) AS tp_integer, TRY_CAST(fp AS BIGINT) AS fp_integer,
        TRY_CAST(fn AS BIGINT) AS fn_integer, TRY_CAST(tn AS BIGINT) AS tn_integer
    FROM query_table(contingency_table)
), _dca_rates AS (
    SELECT
        group_model_id, threshold, max(status) AS status,
        any_value(COLUMNS('^estimate(|_lo|_hi)$')) FILTER (metric = 'sensitivity')
            AS "sensitivity\1",
        any_value(COLUMNS('^estimate(|_lo|_hi)$')) FILTER (metric = 'specificity')
            AS "specificity\1",
        any_value(COLUMNS('^estimate(|_lo|_hi)$')) FILTER (metric = 'ppv') AS "ppv\1",
        any_value(COLUMNS('^estimate(|_lo|_hi)$')) FILTER (metric = 'npv') AS "npv\1"
    FROM query_table(proportions)
    GROUP BY group_model_id, threshold
)
SELECT
    group_model_id, threshold,
    _dca_unscale_weight(COLUMNS(_dca_get_count_column('tp', has_integer_counts)), weight_scale)
        AS tp,
    _dca_unscale_weight(COLUMNS(_dca_get_count_column('fp', has_integer_counts)), weight_scale)
        AS fp,
    _dca_unscale_weight(COLUMNS(_dca_get_count_column('fn', has_integer_counts)), weight_scale)
        AS fn,
    _dca_unscale_weight(COLUMNS(_dca_get_count_column('tn', has_integer_counts)), weight_scale)
        AS tn,
    _dca_rates.* EXCLUDE (group_model_id, threshold),
    _dca_divide(tp + tn, total) AS accuracy,
    _dca_divide(2 * tp, tp + fp + events) AS f1,
    _dca_divide(tp * tn - fp * fn, sqrt(abs(events * non_events * (tp + fp) * (tn + fn)))) AS mcc,
    sensitivity + specificity - 1 AS youden,
    _dca_divide(sensitivity, _dca_divide(fp, non_events)) AS lr_pos,
    _dca_divide(1 - sensitivity, specificity) AS lr_neg,
    _dca_divide(tp + fp, tp) AS nnt_pos, _dca_divide(tn + fn, fn) AS nnt_neg,
    threshold AS sort_key
FROM _dca_confusion_cells JOIN _dca_rates USING (group_model_id, threshold);

CREATE OR REPLACE MACRO _dca_estimate_capacity(bucketed_rows, buckets, summary, rates) AS TABLE
WITH _dca_capacity_targets AS (
    SELECT
        group_model_id, event_weight, event_weight + non_event_weight AS total,
        unnest(_dca_build_grid(rates)) AS rate,
        nextafter(if(rate < 1, -_dca_subtract_tolerance(-rate), 2) * total, 'inf'::DOUBLE)
            AS target_weight
    FROM query_table(summary)
)
SELECT
    group_model_id, rate, previous_score AS threshold,
    _dca_clamp(_dca_divide(coalesce(previous_tp + previous_fp, 0), total), 0, rate) AS flagged_rate,
    _dca_divide(coalesce(previous_tp, 0), event_weight) AS sensitivity,
    previous_tp / (previous_tp + previous_fp) AS ppv,
    CASE WHEN previous_score IS NULL THEN 'none_flagged' END AS status, rate AS sort_key
FROM _dca_locate_targets(bucketed_rows, buckets, '_dca_capacity_targets');
