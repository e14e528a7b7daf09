-- Public macros: calibration.

-- Calibration intercept and slope, and the intercept with the slope fixed at 1.
CREATE OR REPLACE MACRO calib_cox(
    source, outcome, scores, clip := NULL,
    "by" := NULL, event := NULL, missing := 'raise', level := NULL, "count" := NULL, weight := NULL,
    cluster := NULL, "time" := NULL, horizon := NULL, competing := NULL, censoring := NULL
) AS TABLE
FROM _dca_evaluate(
    '_dca_line_columns', source, outcome, scores,
    "by", event, missing, level, "count", weight, cluster, "time", horizon, competing,
    censoring := censoring,
    clip := clip,
    argument_error := _dca_check_range('clip', clip::DOUBLE, 0, 0.5)
);

-- The mean predicted risk and the observed risk in each bin, with Wilson limits.
CREATE OR REPLACE MACRO calib_bins(
    source, outcome, scores, bins := 10, strategy := 'quantile',
    "by" := NULL, event := NULL, missing := 'raise', level := NULL, "count" := NULL, weight := NULL,
    cluster := NULL, "time" := NULL, horizon := NULL, competing := NULL, censoring := NULL
) AS TABLE
FROM _dca_evaluate(
    '_dca_bins', source, outcome, scores,
    "by", event, missing, level, "count", weight, cluster, "time", horizon, competing,
    censoring := censoring,
    first_aggregation := '_dca_bucket_cells', bins := bins, strategy := strategy,
    argument_error := coalesce(
        _dca_check_choice('strategy', strategy, ['quantile', 'uniform']),
        CASE
            WHEN _dca_is_list(bins) THEN _dca_check_grid('bins', bins, '[0, 1]')
            WHEN list_contains(range(1, 10001), TRY_CAST(bins AS DOUBLE)) IS NOT true
                THEN '`bins` must be a whole number from 1 to 10,000.'
        END
    )
);

-- Observed against expected risk, the Brier score, the log loss and Spiegelhalter's z.
CREATE OR REPLACE MACRO calib_summary(
    source, outcome, scores,
    "by" := NULL, event := NULL, missing := 'raise', level := NULL, "count" := NULL, weight := NULL,
    cluster := NULL, "time" := NULL, horizon := NULL, competing := NULL, censoring := NULL,
    "interval" := 'influence'
) AS TABLE
FROM _dca_evaluate(
    '_dca_loss_columns', source, outcome, scores,
    "by", event, missing, level, "count", weight, cluster, "time", horizon, competing,
    censoring := censoring, method := "interval",
    argument_error := _dca_check_choice('interval', "interval", ['influence', 'fixed_expected'])
);

-- Fit a map from each score to a risk, in the stored format that calib_apply reads.
CREATE OR REPLACE MACRO calib_fit(
    source, outcome, scores, method := 'logistic', clip := NULL,
    "by" := NULL, event := NULL, missing := 'raise', level := NULL, "count" := NULL, weight := NULL,
    cluster := NULL, "time" := NULL, horizon := NULL, competing := NULL, censoring := NULL
) AS TABLE
FROM _dca_evaluate(
    '_dca_recalibration', source, outcome, scores,
    "by", event, missing, level, "count", weight, cluster, "time", horizon, competing,
    censoring := censoring,
    score_scale := if(method = 'platt', 'finite', 'risk'), method := method,
    clip := clip,
    argument_error := coalesce(
        _dca_check_choice('method', method, ['logistic', 'intercept', 'platt']),
        CASE
            WHEN method = 'platt' THEN coalesce(
                _dca_check_unsupported('calib_fit(method := ''platt'')', 'clip', clip),
                _dca_check_uncensored('calib_fit(method := ''platt'')', "time", horizon, competing)
            )
        END,
        _dca_check_range('clip', clip::DOUBLE, 0, 0.5),
        _dca_check_unsupported('calib_fit', 'level', level)
    )
);
