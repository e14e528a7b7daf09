-- Engine: one encoded row per source row and model. Each option that is in use adds one step.
--
-- `outcome` is 0 without an event, 1 for the event, 2 for a competing event and 3 if censored.
-- From 10 it is the code of the row's first violation, and `example` is the invalid value, unless
-- that is the score:
--
--             outcome  score  versus  count  weight  time  cluster  another score
--   invalid     10      11      12     13      14     15
--   missing     20      21      22     23      24     25     26         29

CREATE OR REPLACE MACRO _dca_encode_labels(labels) AS
    list_transform(_dca_to_list(labels), lambda label: encode(label));

-- The code of a numeric outcome. `other_code` is that of a number other than 0 and `event_number`.
CREATE OR REPLACE MACRO _dca_encode_number(raw_outcome, event_number, other_code) AS
    CASE _dca_to_number(raw_outcome)
        WHEN 'nan' THEN 20 WHEN event_number THEN 1 WHEN 0 THEN 0 ELSE other_code
    END;

-- Add `label_code`, the code of the outcome alone, and with `event`, the `other_label` of code 0.
CREATE OR REPLACE MACRO _dca_encode_outcomes(columns, event, competing) AS TABLE
WITH _dca_binary_outcomes AS NOT MATERIALIZED (
    SELECT *, CASE
        -- The usual case comes first, because one branch for all rows is several times faster.
        WHEN regexp_matches(typeof(raw_outcome), '(INT|INTEGER|BOOLEAN)$')
            AND TRY_CAST(raw_outcome AS INT) BETWEEN 0 AND 1 THEN TRY_CAST(raw_outcome AS INT)
        ELSE _dca_encode_number(raw_outcome, 1, 10)
    END AS label_code
    FROM query_table(columns)
), _dca_labelled_outcomes AS NOT MATERIALIZED (
    SELECT
        *, CASE WHEN event IS NOT NULL AND label_code = 0 THEN encode(raw_outcome::VARCHAR) END
            AS other_label
    FROM (
        SELECT *, CASE
            -- Bytes are compared, because text is subject to the connection's collation.
            WHEN _dca_is_text_type(typeof(raw_outcome)) THEN CASE
                WHEN encode(raw_outcome::VARCHAR) = encode(event::VARCHAR) THEN 1
                WHEN list_contains(_dca_encode_labels(competing), encode(raw_outcome::VARCHAR))
                    THEN 2
                ELSE if(raw_outcome IS NULL, 20, 0)
            END
            WHEN competing IS NOT NULL AND list_contains(
                list_transform(_dca_to_list(competing), lambda label: _dca_parse_label(label)),
                try(TRY_CAST(raw_outcome AS DOUBLE))
            ) THEN 2
            ELSE _dca_encode_number(
                raw_outcome, coalesce(_dca_parse_label(event), 1), if(event IS NULL, 10, 0)
            )
        END AS label_code
        FROM query_table(columns)
    )
)
FROM query_table(
    if(event IS NULL AND competing IS NULL, '_dca_binary_outcomes', '_dca_labelled_outcomes')
);

CREATE OR REPLACE MACRO _dca_encode_rows(columns, models, scores, event, competing, score_scale)
AS TABLE
SELECT
    * EXCLUDE (raw_outcome, label_code, is_incomplete),
    CASE
        WHEN NOT is_incomplete
            AND if(_dca_requires_risk(score_scale), score BETWEEN 0 AND 1, isfinite(score))
            THEN label_code
        WHEN label_code = 10 THEN 10
        WHEN _dca_is_out_of_range(score, score_scale) THEN 11
        WHEN label_code = 20 THEN 20
        WHEN isnan(score) THEN 21
        WHEN is_incomplete THEN 29
        ELSE label_code
    END AS outcome,
    CASE WHEN label_code = 10 THEN TRY_CAST(raw_outcome AS DOUBLE) END AS example,
    create_sort_key(group_key, 'ASC NULLS LAST') AS group_bytes,
    0::DOUBLE AS reference_score, 1::DOUBLE AS row_count, 1::DOUBLE AS weight,
    1::DOUBLE AS squared_weight, true AS cluster, 0 AS stratum_index, 0::DOUBLE AS exit_time
FROM (
    SELECT
        * EXCLUDE (first_score, has_missing_score, column_index),
        if(len(_dca_to_list(scores)) = 1, first_score, all_scores[column_index]) AS score,
        len(_dca_to_list(scores)) > 1 AND has_missing_score AS is_incomplete
    FROM _dca_encode_outcomes(columns, event, competing), query_table(models)
);

-- Merge the columns `violation` and `checked_value` into `outcome` and `example`.
CREATE OR REPLACE MACRO _dca_merge_violation(checked_rows) AS TABLE
SELECT * EXCLUDE (violation, checked_value) REPLACE (
    CASE
        WHEN violation IS NULL OR outcome BETWEEN 10 AND violation THEN outcome ELSE violation
    END AS outcome,
    CASE
        WHEN violation < 20 AND outcome NOT BETWEEN 10 AND violation THEN checked_value ELSE example
    END AS example
)
FROM query_table(checked_rows);

CREATE OR REPLACE MACRO _dca_encode_versus(encoded_rows, score_scale) AS TABLE
WITH _dca_checked_versus AS NOT MATERIALIZED (
    SELECT
        * REPLACE (checked_value AS reference_score),
        typeof(raw_versus) = 'FLOAT' AS is_reference_float32,
        CASE
            WHEN _dca_is_out_of_range(checked_value, score_scale) THEN 12
            WHEN isnan(checked_value) THEN 22
        END AS violation
    FROM (SELECT *, _dca_to_number(raw_versus) AS checked_value FROM query_table(encoded_rows))
)
FROM _dca_merge_violation('_dca_checked_versus');

-- A row with a count or a weight of 0 is removed.
CREATE OR REPLACE MACRO _dca_encode_counts(encoded_rows) AS TABLE
WITH _dca_checked_counts AS NOT MATERIALIZED (
    SELECT
        * REPLACE (
            if(checked_value >= 1 AND isfinite(checked_value), ceil(checked_value), 1) AS row_count,
            checked_value AS weight, checked_value AS squared_weight
        ),
        CASE
            WHEN isnan(checked_value) THEN 23
            WHEN checked_value < 0 OR isinf(checked_value) OR checked_value <> floor(checked_value)
                THEN 13
        END AS violation
    FROM (SELECT *, _dca_to_number(raw_count) AS checked_value FROM query_table(encoded_rows))
    WHERE checked_value <> 0
)
FROM _dca_merge_violation('_dca_checked_counts');

CREATE OR REPLACE MACRO _dca_encode_weights(encoded_rows, scale) AS TABLE
WITH _dca_checked_weights AS NOT MATERIALIZED (
    SELECT
        * REPLACE (
            weight * scaled_weight AS weight,
            weight * scaled_weight * scaled_weight AS squared_weight
        ),
        CASE
            WHEN scaled_weight BETWEEN 2e-60 AND 1e60 THEN NULL
            WHEN isnan(checked_value) THEN 24
            WHEN checked_value < 0 OR isinf(checked_value)
                OR checked_value / first_weight NOT BETWEEN 1e-60 AND 1e60 THEN 14
        END AS violation
    FROM (
        SELECT
            *, _dca_to_number(raw_weight) AS checked_value,
            checked_value / weight_scale AS scaled_weight
        FROM query_table(encoded_rows), query_table(scale)
    )
    WHERE checked_value <> 0
)
FROM _dca_merge_violation('_dca_checked_weights');

CREATE OR REPLACE MACRO _dca_encode_clusters(encoded_rows) AS TABLE
SELECT * REPLACE (
    -- Unlike text, its bytes are not subject to the connection's collation.
    create_sort_key(raw_cluster, 'ASC NULLS LAST') AS cluster,
    CASE
        WHEN _dca_normalize_key(raw_cluster) IS NULL AND outcome NOT BETWEEN 10 AND 26 THEN 26
        ELSE outcome
    END AS outcome
)
FROM query_table(encoded_rows);

-- The outcome at the horizon. `exit_time` is infinite for follow-up beyond it.
CREATE OR REPLACE MACRO _dca_encode_follow_up(encoded_rows, horizon) AS TABLE
WITH _dca_single_horizon_rows AS NOT MATERIALIZED (
    SELECT *, _dca_to_duration(horizon) AS horizon_time FROM query_table(encoded_rows)
), _dca_horizon_list_rows AS NOT MATERIALIZED (
    SELECT *, _dca_to_duration(group_key['horizon']) AS horizon_time FROM query_table(encoded_rows)
), _dca_checked_times AS NOT MATERIALIZED (
    SELECT
        * REPLACE (
            if(is_beyond_horizon, 'inf'::DOUBLE, checked_value) AS exit_time,
            CASE
                WHEN outcome > 2 THEN outcome
                WHEN is_beyond_horizon THEN 0
                WHEN outcome > 0 OR reaches_horizon THEN outcome
                ELSE 3
            END AS outcome
        ),
        CASE WHEN checked_value < 0 THEN 15 WHEN isnan(checked_value) THEN 25 END AS violation
    FROM (
        SELECT
            *,
            _dca_widen_float(-checked_value, is_time_float32)
                < _dca_subtract_tolerance(-horizon_time) AS is_beyond_horizon,
            _dca_widen_float(checked_value, is_time_float32)
                >= _dca_subtract_tolerance(horizon_time) AS reaches_horizon
        FROM (
            SELECT
                *, _dca_to_number(_dca_to_duration(raw_time)) AS checked_value,
                typeof(raw_time) = 'FLOAT' AS is_time_float32
            FROM query_table(
                if(_dca_is_list(horizon), '_dca_horizon_list_rows', '_dca_single_horizon_rows')
            )
        )
    )
)
FROM _dca_merge_violation('_dca_checked_times');

-- `hash` and GROUP BY apply the connection's collation to text, and would merge 'a' with 'A'.
CREATE OR REPLACE MACRO _dca_has_default_collation() AS current_setting('default_collation') <> '';

-- One integer for a model in a group.
CREATE OR REPLACE MACRO _dca_get_group_model_id(group_key, model_index, groups) AS
    CASE
        WHEN groups IS NULL THEN model_index::UBIGINT
        WHEN _dca_has_default_collation()
            THEN xor(hash(create_sort_key(group_key, 'ASC NULLS LAST')), model_index::UBIGINT)
        ELSE xor(hash(group_key), model_index::UBIGINT)
    END;

-- `error` is volatile, so the filter is not pushed down, where it would compute `outcome` again.
CREATE OR REPLACE MACRO _dca_select_valid_rows(encoded_rows, groups) AS TABLE
SELECT
    _dca_get_group_model_id(group_key, model_index, groups) AS group_model_id, outcome, score,
    is_float32, reference_score, cluster, stratum_index, exit_time, row_count, weight,
    squared_weight
FROM (
    SELECT * REPLACE (coalesce(outcome, error('A row has no outcome code.')) AS outcome)
    FROM query_table(encoded_rows)
)
WHERE outcome < 10;
