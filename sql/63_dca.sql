-- Public macros: decisions.

-- The default metrics from one read of the source, as one row per metric and threshold.
CREATE OR REPLACE MACRO dca_compute_metrics(
    source, outcome, scores, thresholds := NULL, harm := 0, prevalence := NULL, clip := NULL,
    "by" := NULL, event := NULL, missing := 'raise', level := NULL, "count" := NULL, weight := NULL,
    cluster := NULL, "time" := NULL, horizon := NULL, competing := NULL, censoring := NULL
) AS TABLE
FROM _dca_evaluate(
    '_dca_metric_table', source, outcome, scores,
    "by", event, missing, level, "count", weight, cluster, "time", horizon, competing,
    censoring := censoring,
    thresholds := thresholds, harm := harm, prevalence := prevalence,
    clip := clip,
    score_scale := if(prevalence IS NOT NULL AND thresholds IS NULL, 'any', 'risk'),
    argument_error := _dca_check_range('clip', clip::DOUBLE, 0, 0.5)
);

-- The decision curve: tp / n - fp / n * t / (1 - t) - harm.
CREATE OR REPLACE MACRO dca_net_benefit(
    source, outcome, scores, thresholds := NULL, harm := 0, prevalence := NULL,
    "by" := NULL, event := NULL, missing := 'raise', level := NULL, "count" := NULL, weight := NULL,
    cluster := NULL, "time" := NULL, horizon := NULL, competing := NULL, censoring := NULL
) AS TABLE
FROM _dca_evaluate(
    '_dca_net_benefit', source, outcome, scores,
    "by", event, missing, level, "count", weight, cluster, "time", horizon, competing,
    censoring := censoring,
    first_aggregation := '_dca_threshold_cells',
    thresholds := thresholds, harm := harm, prevalence := prevalence
);

-- Each model's net benefit minus that of `versus`, or of treating all, on the same patients.
CREATE OR REPLACE MACRO dca_compare(
    source, outcome, scores, versus := NULL, thresholds := NULL, harm := 0, prevalence := NULL,
    "by" := NULL, event := NULL, missing := 'raise', level := NULL, "count" := NULL, weight := NULL,
    cluster := NULL, "time" := NULL, horizon := NULL, competing := NULL, censoring := NULL
) AS TABLE
FROM _dca_evaluate(
    '_dca_benefit_difference', source, outcome, scores,
    "by", event, missing, level, "count", weight, cluster, "time", horizon, competing,
    censoring := censoring,
    first_aggregation := '_dca_threshold_cells', versus := versus,
    thresholds := thresholds, harm := harm, prevalence := prevalence
);

-- Whether each model beats treating no one, treating all, and `versus` if given.
CREATE OR REPLACE MACRO dca_verdict(
    source, outcome, scores, versus := NULL, thresholds := NULL, harm := 0, prevalence := NULL,
    "by" := NULL, event := NULL, missing := 'raise', level := NULL, "count" := NULL, weight := NULL,
    cluster := NULL, "time" := NULL, horizon := NULL, competing := NULL, censoring := NULL
) AS TABLE
FROM _dca_evaluate(
    '_dca_verdict', source, outcome, scores,
    "by", event, missing, level, "count", weight, cluster, "time", horizon, competing,
    censoring := censoring,
    first_aggregation := '_dca_threshold_cells', versus := versus,
    thresholds := thresholds, harm := harm, prevalence := prevalence
);

-- Flag the highest scores up to each fraction of patients in `rates`, with ties kept together.
CREATE OR REPLACE MACRO dca_at_capacity(
    source, outcome, scores, rates := [0.01, 0.02, 0.05, 0.1, 0.2],
    "by" := NULL, event := NULL, missing := 'raise', level := NULL, "count" := NULL, weight := NULL,
    cluster := NULL, "time" := NULL, horizon := NULL, competing := NULL
) AS TABLE
FROM _dca_evaluate(
    '_dca_capacity', source, outcome, scores,
    "by", event, missing, level, "count", weight, cluster, "time", horizon, competing,
    first_aggregation := '_dca_bucket_cells', score_scale := 'any', rates := rates,
    argument_error := coalesce(
        _dca_check_grid('rates', _dca_to_list(rates), '[0, 1]'),
        _dca_check_uncensored('dca_at_capacity', "time", horizon, competing),
        _dca_check_unsupported('dca_at_capacity', 'level', level)
    )
);
