-- The planner: every relation that a method can need, each defined once.

-- The name of the encoded rows after the last step whose option is not NULL.
CREATE OR REPLACE MACRO _dca_get_last_step(
    versus, count_column := NULL, weight_column := NULL, cluster_column := NULL
) AS
    CASE
        WHEN cluster_column IS NOT NULL THEN '_dca_clustered_rows'
        WHEN weight_column IS NOT NULL THEN '_dca_weighted_rows'
        WHEN count_column IS NOT NULL THEN '_dca_counted_rows'
        WHEN versus IS NOT NULL THEN '_dca_paired_rows'
        ELSE '_dca_scored_rows'
    END;

-- DuckDB binds a CTE only when it is referenced. So a call binds only the relation that `estimates`
-- names and its dependencies, `query_table(if(...))` selects a variant without binding the others,
-- and metrics that need the same relation share it. Macros receive relations by name.
--
-- `first_aggregation` names the cells from which rows are validated. `argument_error` is the result
-- of the method's own checks.
CREATE OR REPLACE MACRO _dca_evaluate(
    estimates, source, outcome_column, scores, groups, event, missing, level, count_column,
    weight_column, cluster_column, time_column, horizon, competing,
    first_aggregation := '_dca_outcome_cells', score_scale := 'risk', argument_error := NULL,
    versus := NULL, thresholds := NULL, harm := 0, prevalence := NULL, clip := NULL, method := NULL,
    max_points := NULL, rates := NULL, bins := NULL, strategy := NULL, censoring := NULL
) AS TABLE
WITH
-- Source
_dca_source AS NOT MATERIALIZED (SELECT *, true AS _dca_placeholder FROM _dca_read_source(source)),
_dca_model_metadata AS MATERIALIZED (
    FROM _dca_describe_models(
        '_dca_source', outcome_column, scores, event, versus, count_column, weight_column,
        time_column, horizon
    )
),
_dca_streamed_columns AS NOT MATERIALIZED (
    FROM _dca_select_columns(
        '_dca_source', outcome_column, scores, groups, versus, count_column, weight_column,
        cluster_column, time_column
    )
),
-- A source may return other rows on each read. So a method with several passes stores the columns
-- that it uses, which spill to disk beyond `memory_limit`.
_dca_stored_columns AS MATERIALIZED (FROM _dca_streamed_columns),
_dca_columns AS NOT MATERIALIZED (
    FROM query_table(if(
        first_aggregation = '_dca_threshold_cells'
            AND (time_column IS NULL OR censoring = 'independent'),
        '_dca_streamed_columns', '_dca_stored_columns'
    ))
),
_dca_repeated_columns AS NOT MATERIALIZED (FROM _dca_repeat_for_horizons('_dca_columns', horizon)),
_dca_weight_scale AS MATERIALIZED (FROM _dca_compute_weight_scale('_dca_columns')),

-- Rows: each step is skipped unless its option is in use.
_dca_scored_rows AS NOT MATERIALIZED (
    FROM _dca_encode_rows(
        if(_dca_is_list(horizon), '_dca_repeated_columns', '_dca_columns'), '_dca_model_metadata',
        scores, event, competing, score_scale
    )
),
_dca_paired_rows AS NOT MATERIALIZED (FROM _dca_encode_versus('_dca_scored_rows', score_scale)),
_dca_counted_rows AS NOT MATERIALIZED (FROM _dca_encode_counts(_dca_get_last_step(versus))),
_dca_weighted_rows AS NOT MATERIALIZED (
    FROM _dca_encode_weights(_dca_get_last_step(versus, count_column), '_dca_weight_scale')
),
_dca_clustered_rows AS NOT MATERIALIZED (
    FROM _dca_encode_clusters(_dca_get_last_step(versus, count_column, weight_column))
),
_dca_timed_rows AS NOT MATERIALIZED (
    FROM _dca_encode_follow_up(
        _dca_get_last_step(versus, count_column, weight_column, cluster_column), horizon
    )
),
_dca_chosen_strata AS MATERIALIZED (
    FROM _dca_choose_strata(
        '_dca_timed_rows', '_dca_model_metadata', _dca_mark_grouping(groups, horizon), versus,
        censoring, coalesce(count_column, weight_column) IS NOT NULL
    )
),
_dca_no_strata AS (SELECT 0::UBIGINT AS group_model_id, []::DOUBLE[] AS stratum_edges WHERE false),
_dca_stratified_rows AS NOT MATERIALIZED (
    FROM _dca_assign_strata(
        '_dca_timed_rows', '_dca_chosen_strata', _dca_mark_grouping(groups, horizon)
    )
),
_dca_encoded_rows AS NOT MATERIALIZED (
    SELECT * EXCLUDE (all_scores, raw_versus, raw_count, raw_weight, raw_cluster, raw_time)
    FROM query_table(CASE
        WHEN time_column IS NULL
            THEN _dca_get_last_step(versus, count_column, weight_column, cluster_column)
        WHEN censoring = 'independent' THEN '_dca_timed_rows'
        ELSE '_dca_stratified_rows'
    END)
),
_dca_valid_rows AS NOT MATERIALIZED (
    FROM _dca_select_valid_rows('_dca_encoded_rows', _dca_mark_grouping(groups, horizon))
),

-- First aggregations
_dca_outcome_cells AS MATERIALIZED (
    FROM _dca_aggregate_rows(
        '_dca_encoded_rows', scores, _dca_mark_grouping(groups, horizon), event,
        coalesce(count_column, weight_column) IS NOT NULL, []
    )
),
_dca_rows_by_bucket AS NOT MATERIALIZED (FROM _dca_add_score_bucket('_dca_encoded_rows', groups)),
_dca_bucket_cells AS MATERIALIZED (
    FROM _dca_aggregate_rows(
        '_dca_rows_by_bucket', scores, _dca_mark_grouping(groups, horizon), event,
        coalesce(count_column, weight_column) IS NOT NULL, ['bucket']
    )
),
_dca_default_lookup AS (
    FROM _dca_build_uniform_lookup(list_transform(range(1, 100), lambda k: k / 100::DOUBLE))
),
_dca_custom_lookup AS (FROM _dca_build_threshold_lookup(_dca_build_grid(thresholds))),
-- Only `roc_confusion` takes thresholds on a scale other than risk.
_dca_checked_lookup AS (
    FROM query_table(_dca_raise_or_return(
        _dca_check_grid('thresholds', thresholds, CASE WHEN score_scale = 'risk' THEN '[0, 1)' END),
        '_dca_custom_lookup'
    ))
),
_dca_threshold_lookup AS MATERIALIZED (
    FROM query_table(if(thresholds IS NULL, '_dca_default_lookup', '_dca_checked_lookup'))
),
_dca_rows_by_threshold AS NOT MATERIALIZED (
    FROM _dca_index_scores('_dca_encoded_rows', '_dca_threshold_lookup', thresholds IS NULL, versus)
),
_dca_threshold_cells AS MATERIALIZED (
    FROM _dca_aggregate_rows(
        '_dca_rows_by_threshold', scores, _dca_mark_grouping(groups, horizon), event,
        coalesce(count_column, weight_column) IS NOT NULL,
        [
            'threshold_index', if(versus IS NULL, NULL, 'reference_index'),
            if(cluster_column IS NULL, NULL, 'cluster'),
            if(time_column IS NULL, NULL, 'stratum_index'),
            if(time_column IS NULL, NULL, 'exit_time')
        ]
    )
),

-- Validation and the group summary
_dca_first_horizon_cells AS (
    FROM query_table(first_aggregation)
    QUALIFY group_key['horizon'] = min(group_key['horizon']) OVER ()
),
_dca_violations AS (
    FROM _dca_find_violation(
        if(_dca_is_list(horizon), '_dca_first_horizon_cells', first_aggregation), scores,
        [outcome_column, NULL, versus, count_column, weight_column, time_column, cluster_column],
        missing, score_scale
    )
),
_dca_label_violations AS (
    FROM _dca_find_third_label(
        if(_dca_is_list(horizon), '_dca_first_horizon_cells', first_aggregation),
        '_dca_violations', outcome_column, event
    )
),
-- One row, which gains a column at each step: a projection plans faster than a join.
_dca_first_error AS (
    FROM query_table(if(event IS NULL, '_dca_violations', '_dca_label_violations'))
),
_dca_unit_scale AS (SELECT *, 1::DOUBLE AS weight_scale FROM _dca_first_error),
_dca_custom_scale AS (FROM _dca_first_error, _dca_weight_scale),
_dca_scale AS (FROM query_table(if(weight_column IS NULL, '_dca_unit_scale', '_dca_custom_scale'))),
_dca_default_level AS (SELECT *, 1.959963984540054::DOUBLE AS z FROM _dca_scale),
_dca_custom_level AS (SELECT *, _dca_compute_critical_value(level) AS z FROM _dca_scale),
_dca_summary AS MATERIALIZED (
    FROM _dca_summarize_groups(
        first_aggregation, if(level IS NULL, '_dca_default_level', '_dca_custom_level'), scores
    )
),

-- Ranks
_dca_bucketed_rows AS NOT MATERIALIZED (FROM _dca_add_score_bucket('_dca_valid_rows', groups)),
_dca_buckets AS MATERIALIZED (FROM _dca_accumulate_buckets('_dca_bucket_cells')),
_dca_rank_strategy AS MATERIALIZED (FROM _dca_choose_rank_strategy('_dca_outcome_cells')),
_dca_event_ranks AS (
    FROM _dca_compute_event_ranks(
        '_dca_valid_rows', '_dca_summary', '_dca_rank_strategy',
        groups IS NULL AND len(_dca_to_list(scores)) = 1
    )
),
_dca_tied_runs AS (FROM _dca_compute_tied_runs('_dca_valid_rows', '_dca_rank_strategy')),
_dca_weighted_runs AS (
    FROM _dca_compute_event_runs(
        '_dca_valid_rows', '_dca_summary', '_dca_rank_strategy',
        groups IS NULL AND len(_dca_to_list(scores)) = 1
    )
    UNION ALL BY NAME
    FROM _dca_tied_runs
),
_dca_unweighted_runs AS (
    FROM _dca_event_ranks
    UNION ALL
    SELECT group_model_id, n_events, n_non_events, events, tp - events, tp, fp - non_events, fp
    FROM _dca_tied_runs JOIN _dca_summary USING (group_model_id)
    WHERE events > 0
),
_dca_unweighted_placements AS (FROM _dca_sum_rank_placements('_dca_unweighted_runs')),
_dca_weighted_placements AS (FROM _dca_sum_run_placements('_dca_weighted_runs', '_dca_summary')),
_dca_row_placements AS (
    FROM _dca_sum_row_placements(
        '_dca_valid_rows', '_dca_summary', _dca_get_design(cluster_column, time_column), versus
    )
),
_dca_tied_pairs AS NOT MATERIALIZED (
    FROM _dca_valid_rows, (FROM _dca_rank_strategy WHERE NOT uses_ranks)
),
_dca_paired_placements AS (
    FROM _dca_sum_paired_placements(
        '_dca_valid_rows', '_dca_summary', '_dca_rank_strategy',
        groups IS NULL AND len(_dca_to_list(scores)) = 1
    )
    UNION ALL BY NAME
    FROM _dca_sum_row_placements('_dca_tied_pairs', '_dca_summary', 'independent', versus)
),
_dca_delong AS (
    FROM _dca_compute_delong(
        CASE
            WHEN versus IS NOT NULL
                AND coalesce(count_column, weight_column, cluster_column, time_column) IS NULL
                THEN '_dca_paired_placements'
            WHEN coalesce(versus, cluster_column, time_column) IS NOT NULL
                THEN '_dca_row_placements'
            WHEN coalesce(count_column, weight_column) IS NOT NULL THEN '_dca_weighted_placements'
            ELSE '_dca_unweighted_placements'
        END,
        '_dca_summary', cluster_column IS NOT NULL
    )
),

-- Contingency tables, and the contrasts in net benefit
_dca_thresholds AS (FROM _dca_expand_thresholds('_dca_summary', '_dca_threshold_lookup')),
_dca_paired_cells AS NOT MATERIALIZED (FROM _dca_threshold_cells WHERE outcome < 10),
_dca_model_cells AS NOT MATERIALIZED (
    SELECT
        group_model_id, outcome, cluster, stratum_index, exit_time, threshold_index,
        0 AS reference_index, row_count, weight, squared_weight
    FROM _dca_paired_cells
),
_dca_observed_model_table AS (FROM _dca_build_model_table('_dca_model_cells', '_dca_thresholds')),
_dca_observed_paired_table AS (
    FROM _dca_build_paired_table(
        '_dca_paired_cells', '_dca_thresholds', '_dca_observed_model_table'
    )
),
_dca_model_table AS (
    FROM _dca_adjust_for_design(
        '_dca_observed_model_table', '_dca_model_cells',
        _dca_get_design(cluster_column, time_column)
    )
),
_dca_paired_table AS (
    FROM _dca_adjust_for_design(
        '_dca_observed_paired_table', '_dca_paired_cells',
        _dca_get_design(cluster_column, time_column)
    )
),
_dca_over_treat_none AS (
    SELECT *, 'treat_none' AS alternative, _dca_get_harm(harm, model_index) AS net_harm
    FROM _dca_model_table
),
_dca_over_treat_all AS (FROM _dca_contrast_with_treat_all('_dca_over_treat_none')),
_dca_over_versus AS (
    SELECT
        *, 'versus' AS alternative,
        _dca_get_harm(harm, model_index) - _dca_get_reference_harm(harm, scores, versus) AS net_harm
    FROM _dca_paired_table
),
_dca_over_defaults AS (FROM _dca_over_treat_none UNION ALL FROM _dca_over_treat_all),
_dca_over_every_alternative AS (FROM _dca_over_defaults UNION ALL BY NAME FROM _dca_over_versus),

-- Regression
_dca_clips AS MATERIALIZED (
    FROM _dca_add_clips('_dca_valid_rows', '_dca_summary', clip, coalesce(method = 'platt', false))
),
_dca_logistic_fits AS MATERIALIZED (
    FROM _dca_fit_logistic(
        '_dca_valid_rows', '_dca_clips', cluster_column IS NOT NULL,
        coalesce(weight_column, cluster_column) IS NOT NULL AND estimates <> '_dca_recalibration'
    )
),
_dca_pseudo_value_fits AS MATERIALIZED (
    FROM _dca_fit_pseudo_values(
        '_dca_valid_rows', '_dca_clips', cluster_column IS NOT NULL,
        estimates <> '_dca_recalibration'
    )
),
_dca_line_fits AS (
    FROM query_table(if(time_column IS NULL, '_dca_logistic_fits', '_dca_pseudo_value_fits'))
),

-- Estimates
_dca_auc AS (FROM _dca_estimate_auc('_dca_delong', method, cluster_column IS NOT NULL)),
_dca_auc_difference AS (FROM _dca_estimate_auc_difference('_dca_delong', '_dca_summary', versus)),
_dca_average_precision AS (
    FROM _dca_estimate_average_precision(
        if(
            coalesce(count_column, weight_column) IS NULL,
            '_dca_unweighted_runs', '_dca_weighted_runs'
        ),
        '_dca_summary'
    )
),
_dca_curve AS (
    FROM _dca_estimate_curve('_dca_bucketed_rows', '_dca_buckets', '_dca_summary', max_points)
),
_dca_best_cutoff AS (
    FROM _dca_estimate_best_cutoff('_dca_bucketed_rows', '_dca_buckets', '_dca_summary', method)
),
_dca_proportions AS (
    FROM _dca_estimate_proportions(
        '_dca_model_table', cluster_column IS NOT NULL, time_column IS NOT NULL
    )
),
_dca_confusion AS (
    FROM _dca_estimate_confusion(
        '_dca_model_table', '_dca_proportions', coalesce(weight_column, time_column) IS NULL
    )
),
_dca_capacity AS (
    FROM _dca_estimate_capacity('_dca_bucketed_rows', '_dca_buckets', '_dca_summary', rates)
),
_dca_line AS (FROM _dca_estimate_calibration_line('_dca_line_fits', '_dca_summary')),
_dca_line_columns AS (SELECT * EXCLUDE (citl_status) FROM _dca_line),
_dca_recalibration AS (
    FROM _dca_estimate_recalibration(
        '_dca_line_fits', '_dca_clips', method, if(time_column IS NULL, 'logit', 'cloglog')
    )
),
_dca_bins AS (
    FROM _dca_estimate_bins(
        '_dca_valid_rows', '_dca_bucketed_rows', '_dca_bucket_cells', '_dca_buckets',
        '_dca_summary', _dca_get_design(cluster_column, time_column), groups,
        _dca_resolve_fixed_edges(bins, strategy),
        if(_dca_is_list(bins), len(_dca_complete_edges(bins)) - 1, TRY_CAST(bins AS BIGINT)),
        cluster_column IS NOT NULL
    )
),
_dca_losses AS (
    FROM _dca_estimate_losses(
        '_dca_valid_rows', '_dca_summary', _dca_get_design(cluster_column, time_column),
        method, cluster_column IS NOT NULL
    )
),
_dca_loss_columns AS (
    SELECT * EXCLUDE (brier_scaled_se, brier_scaled_lo, brier_scaled_hi) FROM _dca_losses
),
_dca_net_benefit AS (
    FROM _dca_estimate_net_benefit(
        '_dca_over_treat_none', prevalence, coalesce(weight_column, time_column) IS NULL,
        cluster_column IS NOT NULL, time_column IS NOT NULL
    )
),
_dca_benefit_difference AS (
    FROM _dca_estimate_benefit_difference(
        if(versus IS NULL, '_dca_over_treat_all', '_dca_over_versus'), prevalence, versus,
        cluster_column IS NOT NULL, time_column IS NOT NULL
    )
),
_dca_verdict AS (
    FROM _dca_estimate_verdict(
        if(versus IS NULL, '_dca_over_defaults', '_dca_over_every_alternative'), prevalence, versus,
        cluster_column IS NOT NULL, time_column IS NOT NULL
    )
),
_dca_metric_table AS (
    FROM _dca_estimate_default_metrics(
        '_dca_auc', '_dca_losses', '_dca_line', '_dca_proportions', '_dca_net_benefit',
        '_dca_summary', thresholds, prevalence
    )
),

_dca_censored_estimates AS (
    FROM _dca_add_stratum_counts(
        estimates, '_dca_summary',
        if(censoring = 'independent', '_dca_no_strata', '_dca_chosen_strata')
    )
),
_dca_uncensored_result AS (FROM _dca_build_result(estimates, '_dca_summary', groups, false)),
_dca_censored_result AS (
    FROM _dca_build_result(
        _dca_raise_or_return(
            _dca_check_follow_up(groups, event, horizon, competing, censoring),
            '_dca_censored_estimates'
        ),
        '_dca_summary', groups, _dca_is_list(horizon)
    )
),
_dca_checked_result AS (
    FROM query_table(_dca_raise_or_return(
        _dca_check_decision(scores, versus, harm, prevalence, time_column),
        if(time_column IS NULL, '_dca_uncensored_result', '_dca_censored_result')
    ))
)
FROM query_table(_dca_raise_or_return(
    coalesce(argument_error, _dca_check_options(
        scores, groups, missing, level, time_column, horizon, competing, censoring
    )),
    CASE
        WHEN harm::VARCHAR <> '0' OR prevalence IS NOT NULL THEN '_dca_checked_result'
        WHEN time_column IS NULL THEN '_dca_uncensored_result'
        ELSE '_dca_censored_result'
    END
));
