-- Metrics: net benefit, differences in it, and the verdict.

-- The harm of the model at `model_index`. A list follows the scores.
CREATE OR REPLACE MACRO _dca_get_harm(harm, model_index) AS
    coalesce(_dca_to_list(harm)[if(_dca_is_list(harm), model_index, 1)]::DOUBLE, 0);

-- The harm of `versus` is the list's extra value, or else its harm as one of the scores.
CREATE OR REPLACE MACRO _dca_get_reference_harm(harm, scores, versus) AS
    _dca_get_harm(harm, if(
        len(_dca_to_list(harm)) > len(_dca_to_list(scores)), -1,
        list_position(_dca_lowercase_names(scores), lower(versus))
    ));

-- A statistic's variance over clusters, relative to that over rows.
CREATE OR REPLACE MACRO _dca_compute_design_effect(products, row_products, v1, v0, w1, w0) AS
    _dca_compute_quadratic_form(products, v1, v0, w1, w0)
        / nullif(_dca_compute_quadratic_form(row_products, v1, v0, w1, w0), 0);

-- The weight of one independent unit of a class, or of the other class if this one is empty.
CREATE OR REPLACE MACRO _dca_compute_unit_weight(weight, squares, other_weight, other_squares) AS
    CASE
        WHEN weight > 0 THEN squares / weight
        WHEN other_weight > 0 THEN other_squares / other_weight
    END;

-- The contrasts with treating all, from those with treating no one: all totals become differences.
CREATE OR REPLACE MACRO _dca_contrast_with_treat_all(contrasts) AS TABLE
SELECT * REPLACE (
    'treat_all' AS alternative, tp - events AS tp, fp - non_events AS fp,
    0::DOUBLE AS tp_gained, 0::DOUBLE AS fp_gained,
    event_weight - tp_gained AS tp_lost, non_event_weight - fp_gained AS fp_lost
)
FROM query_table(contrasts);

-- The gain in net benefit of each model over an `alternative`: 'treat_none', 'treat_all', or
-- 'versus' for a paired table. `contrasts` is a contingency table with that column and `net_harm`.
--
-- The gain is a sum of proportions, each with the coefficient 1 or the threshold's odds. Their
-- Wilson distances are added in quadrature (MOVER), and scaled to the sandwich standard error.
-- Any sample can lack discordant patients by chance, so empty terms count too, except at threshold
-- 0, where every model flags every patient of the population.
--
-- With under 10 discordant patients the standard error is unreliable, so the scale is at least 1.
-- That holds with under 10 patients in a class too, where both distances also grow by the
-- correction for censoring, and rows have the scaled t. The limits also cover the gain without
-- `event_bias`.
CREATE OR REPLACE MACRO _dca_estimate_gain(contrasts, prevalence, is_clustered, is_censored)
AS TABLE
WITH _dca_coefficients AS (
    SELECT
        * EXCLUDE (model_index, threshold_index, n, n_events), threshold / (1 - threshold) AS odds,
        (alternative = 'treat_all')::INT AS treats_all,
        least(n_events, n - n_events) < 10 AS has_small_class,
        (has_small_class AND threshold > 0)::INT AS is_small,
        greatest(is_small, (
            (tp_gained + fp_gained + tp_lost + fp_lost) / total * n < 10 - 1e-6
        )::INT) AS min_scale,
        CASE
            WHEN is_clustered THEN effective_size
            WHEN has_small_class THEN _dca_count_units(effective_size, NULL)
            ELSE 'inf'::DOUBLE
        END AS unit_count,
        _dca_convert_z_to_t(z, unit_count) AS t,
        nullif(if(prevalence IS NULL, total, events), 0) AS event_denominator,
        nullif(if(prevalence IS NULL, total, non_events), 0) AS non_event_denominator,
        coalesce(prevalence::DOUBLE, 1) / event_denominator AS on_tp,
        -odds * coalesce(1 - prevalence::DOUBLE, 1) / non_event_denominator AS on_fp
    FROM query_table(contrasts)
), _dca_row_gains AS (
    SELECT
        * EXCLUDE (treats_all), on_tp * tp + on_fp * fp - net_harm AS gain,
        -treats_all * on_tp
            - (on_tp * tp + if(prevalence IS NULL, on_fp * fp, 0)) / event_denominator AS on_events,
        -treats_all * on_fp
            - (on_fp * fp + if(prevalence IS NULL, on_tp * tp, 0)) / non_event_denominator
            AS on_non_events,
        (tp_gained + fp_gained > 0 OR threshold > 0 AND treats_all = 0)::INT AS has_gained,
        (tp_lost + fp_lost > 0 OR threshold > 0 AND alternative <> 'treat_none')::INT AS has_lost,
        1 AS empty_cell_effect
    FROM _dca_coefficients
), _dca_clustered_gains AS (
    -- The rows' sample sizes are divided by the gain's design effect, and that of an empty cell by
    -- at least the event rate's. If the gain has no variance, each cluster is one observation.
    SELECT * REPLACE (
        if(effect > 0, row_products['w1_w1'] * effect, event_squares) AS event_squares,
        if(effect > 0, row_products['w0_w0'] * effect, non_event_squares) AS non_event_squares,
        if(effect > 0 AND NOT is_censored, greatest(event_effect / effect, 1), 1)
            AS empty_cell_effect
    )
    FROM (
        SELECT
            *,
            if(is_censored, 1, _dca_compute_design_effect(
                cross_products, row_products, on_tp, on_fp, on_events, on_non_events
            )) AS effect,
            _dca_compute_design_effect(cross_products, row_products, 0, 0, non_events, -events)
                AS event_effect
        FROM _dca_row_gains
    )
), _dca_term_rows AS (
    SELECT
        struct_pack(
            group_model_id, threshold, alternative, weight_scale, tp, fp, events, total,
            design_status,
            is_identical := tp_gained + fp_gained + tp_lost + fp_lost = 0 AND net_harm = 0,
            min_scale,
            bias_shift := (alternative = 'treat_all')::INT * event_bias * (on_tp - on_fp),
            margin := is_small * abs(
                on_tp * (tp - tp_gained + tp_lost) + on_fp * (fp - fp_gained + fp_lost)
            )
        ) AS contrast,
        odds, t, gain, empty_cell_effect,
        CASE WHEN _dca_has_multiple_units(effective_size) THEN sqrt(
            _dca_compute_quadratic_form(cross_products, on_tp, on_fp, on_events, on_non_events)
        ) END AS gain_se,
        event_denominator / _dca_compute_unit_weight(
            event_weight, event_squares, non_event_weight, non_event_squares
        ) AS event_size,
        non_event_denominator / _dca_compute_unit_weight(
            non_event_weight, non_event_squares, event_weight, event_squares
        ) AS non_event_size,
        unnest([
            on_tp * event_denominator * has_gained, -on_tp * event_denominator * has_lost,
            on_fp * non_event_denominator * has_gained, -on_fp * non_event_denominator * has_lost
        ]) AS coefficient,
        unnest([
            tp_gained / event_denominator, tp_lost / event_denominator,
            fp_gained / non_event_denominator, fp_lost / non_event_denominator
        ]) AS p,
        unnest([true, true, false, false]) AS is_event
    FROM query_table(if(is_clustered, '_dca_clustered_gains', '_dca_row_gains'))
), _dca_gain_distances AS (
    SELECT
        contrast, odds, gain, gain_se,
        sqrt(sum((coefficient * (_dca_compute_wilson_limit(p, size, -side) - p)) ^ 2)) AS below,
        sqrt(sum((coefficient * (_dca_compute_wilson_limit(p, size, side) - p)) ^ 2)) AS above,
        sqrt(sum(coefficient ^ 2 * abs(p * (1 - p)) / size)) AS nominal_se
    FROM (
        SELECT
            contrast, odds, gain, gain_se, coefficient, p, if(coefficient < 0, -t, t) AS side,
            if(is_event, event_size, non_event_size) / if(p > 0, 1, empty_cell_effect) AS size
        FROM _dca_term_rows
    )
    GROUP BY contrast, odds, gain, gain_se
)
SELECT
    contrast.*, odds, gain, gain_se,
    _dca_keep_material_shift(contrast['bias_shift'], gain_se * gain_se) AS shift,
    gain - scale * below - contrast['margin'] + least(shift, 0) AS gain_lo,
    gain + scale * above + contrast['margin'] + greatest(shift, 0) AS gain_hi
FROM (
    SELECT
        *, CASE
            WHEN gain_se > 0 AND nominal_se > 0
                THEN greatest(gain_se / nominal_se, contrast['min_scale'])
            ELSE 1 + 0 * gain_se
        END AS scale
    FROM _dca_gain_distances
);

CREATE OR REPLACE MACRO _dca_estimate_net_benefit(
    contrasts, prevalence, has_integer_counts, is_clustered, is_censored
) AS TABLE
SELECT
    group_model_id, threshold,
    _dca_unscale_weight(COLUMNS(_dca_get_count_column('tp', has_integer_counts)), weight_scale)
        AS tp,
    _dca_unscale_weight(COLUMNS(_dca_get_count_column('fp', has_integer_counts)), weight_scale)
        AS fp,
    gain AS net_benefit, gain_se AS net_benefit_se, gain_lo AS net_benefit_lo,
    gain_hi AS net_benefit_hi, risk - (1 - risk) * odds AS net_benefit_all,
    _dca_divide(gain, risk) AS standardized_net_benefit,
    _dca_divide(gain - net_benefit_all, odds) AS interventions_avoided,
    design_status AS status, threshold AS sort_key
FROM (
    SELECT
        *, TRY_CAST(tp AS BIGINT) AS tp_integer, TRY_CAST(fp AS BIGINT) AS fp_integer,
        coalesce(prevalence::DOUBLE, _dca_divide(events, total)) AS risk
    FROM _dca_estimate_gain(contrasts, prevalence, is_clustered, is_censored)
);

CREATE OR REPLACE MACRO _dca_estimate_benefit_difference(
    contrasts, prevalence, reference_name, is_clustered, is_censored
) AS TABLE
SELECT
    group_model_id, coalesce(reference_name::VARCHAR, alternative) AS versus, threshold,
    gain AS delta, gain_se AS delta_se, gain_lo AS delta_lo, gain_hi AS delta_hi,
    design_status AS status, threshold AS sort_key
FROM _dca_estimate_gain(contrasts, prevalence, is_clustered, is_censored);

-- The best alternative has the smallest gain over it, and among equals is identical to the model.
-- A missing gain makes it unknown.
CREATE OR REPLACE MACRO _dca_estimate_verdict(
    contrasts, prevalence, reference_name, is_clustered, is_censored
) AS TABLE
WITH _dca_checked_contrasts AS (
    -- A class has no more effective units than there are clusters, so few clusters limit it.
    SELECT * REPLACE (coalesce(design_status, CASE
        WHEN _dca_is_small_sample(effective_size) AND (
            lacks_event_clusters AND NOT lacks_events
            OR lacks_non_event_clusters AND NOT lacks_non_events
        ) THEN 'too_few_clusters'
        WHEN lacks_events OR lacks_event_clusters THEN 'too_few_events'
        WHEN lacks_non_events OR lacks_non_event_clusters THEN 'too_few_non_events'
    END) AS design_status)
    FROM (
        SELECT
            *, _dca_has_too_few(event_weight, row_products['w1_w1']) AS lacks_events,
            _dca_has_too_few(non_event_weight, row_products['w0_w0']) AS lacks_non_events,
            is_clustered AND _dca_has_too_few(events, cross_products['w1_w1'])
                AS lacks_event_clusters,
            is_clustered AND _dca_has_too_few(non_events, cross_products['w0_w0'])
                AS lacks_non_event_clusters
        FROM query_table(contrasts)
    )
)
SELECT
    group_model_id, threshold,
    CASE
        WHEN gain IS NOT NULL THEN if(alternative = 'versus', reference_name::VARCHAR, alternative)
    END AS best_alternative,
    gain AS delta, gain_se AS delta_se, gain_lo AS delta_lo, gain_hi AS delta_hi,
    -- The alphabetical order of these statuses is their order of precedence.
    min(design_status) OVER alternatives AS status,
    CASE
        WHEN status IS NOT NULL THEN 'unclear'
        WHEN is_identical THEN 'no_difference'
        WHEN bool_or(gain_hi <= 0) OVER alternatives THEN 'do_not_use'
        WHEN bool_and((gain_lo > 0) IS true) OVER alternatives THEN 'use'
        ELSE 'unclear'
    END AS verdict,
    threshold AS sort_key
FROM _dca_estimate_gain('_dca_checked_contrasts', prevalence, is_clustered, is_censored)
WINDOW alternatives AS (PARTITION BY group_model_id, threshold)
QUALIFY row_number() OVER (
    alternatives ORDER BY if(is_identical, -1e-13, round(gain, 12)) ASC NULLS FIRST,
    list_position(['treat_none', 'treat_all', 'versus'], alternative) ASC
) = 1;
