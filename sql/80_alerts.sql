-- Scores over time: label repeated predictions, or reduce them to one row per encounter.
--
-- Times and durations are HUGEINT nanoseconds, so no arithmetic depends on `TimeZone`, and a
-- sentinel date such as 9999-12-31 cannot overflow. Keys are structs, which match by field name.

CREATE OR REPLACE MACRO _dca_is_zoned_type(type) AS
    prefix(type, 'TIMESTAMPTZ') OR suffix(type, 'WITH TIME ZONE');

-- It binds for every type, so that `_dca_check_timeline_types` can report a wrong one.
CREATE OR REPLACE MACRO _dca_to_epoch_ns(x) AS
    CASE
        WHEN typeof(x) = 'TIMESTAMP_NS' THEN epoch_ns(TRY_CAST(x AS TIMESTAMP_NS))
        WHEN typeof(x) = 'TIMESTAMPTZ_NS' THEN epoch_ns(TRY_CAST(x AS TIMESTAMPTZ_NS))
        WHEN _dca_is_zoned_type(typeof(x)) THEN epoch_us(TRY_CAST(x AS TIMESTAMPTZ)) * 1000::HUGEINT
        ELSE epoch_us(TRY_CAST(x AS TIMESTAMP)) * 1000::HUGEINT
    END;

-- An INTERVAL or a Polars string such as '1d12h'. A day is 24 hours.
CREATE OR REPLACE MACRO _dca_to_elapsed_ns(duration) AS
    CASE
        WHEN typeof(duration) = 'INTERVAL'
            THEN epoch_us(TRY_CAST(duration AS INTERVAL)) * 1000::HUGEINT
        ELSE list_sum(list_transform(
            regexp_extract_all(duration::VARCHAR, '\d+[a-z]+'),
            lambda term: regexp_extract(term, '\d+')::HUGEINT * MAP {
                'ns': 1, 'us': 1_000, 'ms': 1_000_000, 's': 1_000_000_000, 'm': 60_000_000_000,
                'h': 3_600_000_000_000, 'd': 86_400_000_000_000, 'w': 604_800_000_000_000
            }[regexp_extract(term, '[a-z]+')]
        ))
    END;

CREATE OR REPLACE MACRO _dca_check_elapsed_time(name, duration) AS
    CASE
        WHEN NOT if(
            typeof(duration) = 'INTERVAL', epoch_us(TRY_CAST(duration AS INTERVAL)) >= 0,
            regexp_full_match(duration::VARCHAR, '(\d+([num]?s|mo|[mhdwqy]))+')
        ) THEN format(
            '`{}` must be a non-negative INTERVAL, or a string such as ''8h''; got ''{}''.',
            name, duration::VARCHAR
        )
        WHEN regexp_matches(duration::VARCHAR, 'month|year|\d(mo|q|y)') THEN format(
            '`{}` must have a fixed length; got ''{}''. Give it in days or weeks.',
            name, duration::VARCHAR
        )
    END;

CREATE OR REPLACE MACRO _dca_check_not_empty(name, argument) AS
    CASE WHEN len(_dca_to_list(argument)) = 0
        THEN '`' || name || '` must name at least one column.'
    END;

CREATE OR REPLACE MACRO _dca_check_timeline_arguments(keys, window_length, lead_time, missing) AS
    coalesce(
        _dca_check_not_empty('key', keys),
        _dca_check_elapsed_time('window', window_length),
        _dca_check_elapsed_time('lead', lead_time),
        _dca_check_choice('missing', coalesce(missing, 'raise'), ['raise', 'drop'])
    );

-- The columns of `encounters` that a result carries, apart from the keys.
CREATE OR REPLACE MACRO _dca_list_attributes(keys, groups, cluster_column) AS
    list_filter(
        _dca_to_list(groups) || _dca_to_list(cluster_column),
        lambda name: NOT list_contains(_dca_lowercase_names(keys), lower(name))
    );

-- The `name` and `type` of each column of `source`, and its `id`, which is the lowercase name.
CREATE OR REPLACE MACRO _dca_describe_columns(source) AS TABLE
SELECT lower(name) AS id, name, type
FROM (
    SELECT
        unnest(list_value(UNPACK(alias(COLUMNS(*))))),
        unnest(list_value(UNPACK(typeof(COLUMNS(*)))))
    FROM (FROM query_table(source) LIMIT 0) RIGHT JOIN (SELECT 1 AS _dca_one_row) ON true
) AS _dca_columns(name, type);

-- Keys of one family compare without loss.
CREATE OR REPLACE MACRO _dca_get_type_family(type) AS
    CASE
        WHEN _dca_is_text_type(type) THEN 'VARCHAR'
        WHEN regexp_matches(type, 'INT(EGER)?$') THEN 'INTEGER'
        ELSE type
    END;

-- The error messages for the types of the key and time columns.
CREATE OR REPLACE MACRO _dca_check_timeline_types(
    prediction_columns, encounter_columns, keys, time_column, onset_column, stop_column
) AS TABLE
WITH _dca_time_columns AS (
    FROM query_table(prediction_columns) WHERE id = lower(time_column)
    UNION ALL
    FROM query_table(encounter_columns) WHERE id IN (lower(onset_column), lower(stop_column))
)
SELECT 1 AS priority, format(
    'Column ''{}'' has type {}, but must hold dates or times. Parse or cast it.', name, type
) AS error_message
FROM _dca_time_columns
WHERE NOT regexp_full_match(type, 'DATE|TIMESTAMP[A-Z_ ]*|"NULL"')
UNION ALL
SELECT 2, 'Column ' || _dca_quote_text(min(name) FILTER (_dca_is_zoned_type(type)))
    || ' has a time zone, and column '
    || _dca_quote_text(min(name) FILTER (NOT _dca_is_zoned_type(type)))
    || ' has none. Give it one with AT TIME ZONE.'
FROM _dca_time_columns
WHERE type <> '"NULL"'
UNION ALL
SELECT 3, format(
    'Column ''{}'' has type {} in the predictions, and {} in `encounters`. Cast one of them.',
    prediction.name, prediction.type, encounter.type
)
FROM query_table(prediction_columns) AS prediction
JOIN query_table(encounter_columns) AS encounter USING (id)
WHERE list_contains(_dca_lowercase_names(keys), id)
    AND _dca_get_type_family(prediction.type) <> _dca_get_type_family(encounter.type);

-- The error message if two of a result's column `names` are equal.
CREATE OR REPLACE MACRO _dca_check_result_names(names) AS
    list_transform([_dca_lowercase_names(names)], lambda ids:
        'Column ' || _dca_quote_text(list_filter(ids, lambda id, k: list_position(ids, id) < k)[1])
            || ' would be in the result twice. Rename it.'
    )[1];

CREATE OR REPLACE MACRO _dca_is_missing_key(key) AS _dca_normalize_key(key) IS NULL;

CREATE OR REPLACE MACRO _dca_encode_text(x) AS
    CASE WHEN _dca_is_text_type(typeof(x)) THEN encode(x::VARCHAR) END;

-- The rows of `source` with their `_dca_key`. Its `bytes` are not subject to a collation.
CREATE OR REPLACE MACRO _dca_add_key(source, keys) AS TABLE
SELECT *, {
    'columns': struct_pack(UNPACK(COLUMNS(keys))),
    'bytes': struct_pack(UNPACK(_dca_encode_text(COLUMNS(keys))))
} AS _dca_key
FROM query_table(source);

-- The values of a key, for an error message.
CREATE OR REPLACE MACRO _dca_format_key(key) AS
    regexp_replace(struct_values(key['columns'])::VARCHAR, '^\((.*?),?\)$', '\1');

-- Each encounter's key and `attributes`, as structs, and the bounds on the times of its eligible
-- and its positive predictions. A bound that does not apply is NULL.
CREATE OR REPLACE MACRO _dca_select_encounters(
    source, keys, attributes, onset_column, stop_column, window_length, lead_time
) AS TABLE
SELECT
    _dca_key, _dca_has_missing_key, _dca_attributes, _dca_onset IS NOT NULL AS _dca_has_event,
    _dca_onset, _dca_stop,
    least(_dca_onset - greatest(_dca_lead, 1), _dca_stop - 1) AS _dca_last_eligible,
    _dca_onset - _dca_lead - _dca_to_elapsed_ns(window_length) AS _dca_first_positive
FROM (
    SELECT
        _dca_key,
        greatest(UNPACK(_dca_is_missing_key(COLUMNS(keys)))),
        struct_pack(UNPACK(COLUMNS(attributes || ['_dca_placeholder']))),
        _dca_to_epoch_ns(COLUMNS([onset_column])),
        _dca_to_epoch_ns(COLUMNS([coalesce(stop_column, '_dca_placeholder')])),
        coalesce(_dca_to_elapsed_ns(lead_time), 0)
    FROM (SELECT *, NULL::TIMESTAMP AS _dca_placeholder FROM _dca_add_key(source, keys))
) AS _dca_renamed(
    _dca_key, _dca_has_missing_key, _dca_attributes, _dca_onset, _dca_stop, _dca_lead
);

-- The error messages for the keys of `encounters`.
CREATE OR REPLACE MACRO _dca_check_encounter_keys(encounters, keys) AS TABLE
SELECT if(_dca_has_missing_key, 5, 6) AS priority, format(
    'Column ''{}'' of `encounters` has {:,} row{} with a {} key (for example encounter {}). '
        || 'Correct or remove them.',
    keys[1], sum(row_count)::BIGINT, if(sum(row_count) = 1, '', 's'),
    if(_dca_has_missing_key, 'missing', 'duplicate'), _dca_format_key(min(_dca_key))
) AS error_message
FROM (
    SELECT _dca_key, _dca_has_missing_key, count(*) AS row_count
    FROM query_table(encounters)
    GROUP BY ALL
)
WHERE _dca_has_missing_key OR row_count > 1
GROUP BY _dca_has_missing_key;

CREATE OR REPLACE MACRO _dca_format_sentinel_error(column_name, row_count, description, key) AS
    format(
        'Column ''{}'' of `encounters` has {:,} row{} with {} (for example encounter {}). '
            || 'Replace sentinel dates, such as 9999-12-31 or 1900-01-01, with NULL.',
        column_name, row_count, if(row_count = 1, '', 's'), description, _dca_format_key(key)
    );

-- The error messages for sentinel dates. A `stop` in the far future is the same as none.
CREATE OR REPLACE MACRO _dca_check_sentinel_dates(encounters, onset_column, stop_column) AS TABLE
SELECT priority, _dca_format_sentinel_error(
    if(priority = 7, onset_column, stop_column), count(*),
    'a date before 1901' || if(priority = 7, ' or after 2261', ''), min(_dca_key)
) AS error_message
FROM (
    SELECT _dca_key, CASE
        WHEN _dca_onset < epoch_ns(DATE '1901-01-01') OR _dca_onset >= epoch_ns(DATE '2262-01-01')
            THEN 7
        WHEN _dca_stop < epoch_ns(DATE '1901-01-01') THEN 8
    END AS priority
    FROM query_table(encounters)
)
WHERE priority IS NOT NULL
GROUP BY priority;

-- Shifted dates can be as late as 2079-06-06 or 2099-12-31, so only the predictions show whether an
-- onset from that year on is a sentinel. `predictions` has one row, with `last_time` and the
-- `error_message` of its own checks, which is raised first.
CREATE OR REPLACE MACRO _dca_reject_late_onsets(predictions, encounters, onset_column) AS TABLE
SELECT _dca_raise_or_return(coalesce(
    any_value(error_message),
    CASE WHEN count(_dca_key) > 0 THEN _dca_format_sentinel_error(
        onset_column, count(*), 'an onset over 30 years after the last prediction', min(_dca_key)
    ) END
), true)
FROM query_table(predictions)
LEFT JOIN query_table(encounters)
    ON _dca_onset > epoch_ns(DATE '2079-01-01')
    AND _dca_onset > last_time + epoch_ns(to_days(365 * 30));

-- The rows of `source` with their encounter's columns, which are NULL for an unknown encounter.
-- `_dca_outcome` is NULL for an ineligible prediction.
CREATE OR REPLACE MACRO _dca_join_encounters(source, encounters, keys, time_column) AS TABLE
SELECT *, CASE
    WHEN _dca_time IS NULL OR _dca_time > _dca_last_eligible THEN NULL
    WHEN _dca_time < _dca_first_positive THEN 0
    ELSE _dca_has_event
END::TINYINT AS _dca_outcome
FROM (
    SELECT
        * RENAME (_dca_key AS _dca_prediction_key),
        _dca_to_epoch_ns(COLUMNS([time_column])) AS _dca_time
    FROM _dca_add_key(source, keys)
)
LEFT JOIN query_table(encounters) ON _dca_prediction_key = _dca_key;

CREATE OR REPLACE MACRO _dca_check_unknown_keys(keys, row_count, example) AS
    CASE WHEN row_count > 0 THEN
        _dca_format_row_error(
            keys[1], row_count, 'a key that is not in `encounters`', _dca_format_key(example)
        ) || 'Add those encounters, or remove their predictions.'
    END;

CREATE OR REPLACE MACRO _dca_check_missing_count(column_name, row_count, missing) AS
    CASE WHEN row_count > 0 AND missing IS DISTINCT FROM 'drop'
        THEN _dca_format_violation(column_name, 20, row_count, NULL::DOUBLE, 'any')
    END;

-- The validated rows of `_dca_select_encounters`. `result_errors` has the caller's own messages.
CREATE OR REPLACE MACRO _dca_load_encounters(
    source, prediction_columns, result_errors, keys, attributes, time_column, onset_column,
    stop_column, window_length, lead_time
) AS TABLE
WITH _dca_encounter_source AS NOT MATERIALIZED (
    FROM _dca_read_source(source)
), _dca_encounter_columns AS (
    FROM _dca_describe_columns('_dca_encounter_source')
), _dca_encounter_rows AS MATERIALIZED (
    FROM _dca_select_encounters(
        '_dca_encounter_source', keys, attributes, onset_column, stop_column, window_length,
        lead_time
    )
), _dca_encounter_errors AS (
    FROM _dca_check_timeline_types(
        prediction_columns, '_dca_encounter_columns', keys, time_column, onset_column, stop_column
    )
    UNION ALL SELECT 4, error_message FROM query_table(result_errors)
    UNION ALL FROM _dca_check_encounter_keys('_dca_encounter_rows', keys)
    UNION ALL FROM _dca_check_sentinel_dates('_dca_encounter_rows', onset_column, stop_column)
)
SELECT * EXCLUDE (_dca_stop)
FROM _dca_encounter_rows
WHERE (
    SELECT _dca_raise_or_return(arg_min(error_message, priority), true) FROM _dca_encounter_errors
);

-- The eligible predictions, with any `by` and `cluster` columns and `outcome`. One pass validates
-- the predictions, so that a filter or a limit on the result hides no error, and one streams them.
CREATE OR REPLACE MACRO alerts_label_predictions(
    predictions, encounters, "key", "timestamp", onset, "window" := NULL, "lead" := NULL,
    stop := NULL, "by" := NULL, cluster := NULL, missing := 'raise'
) AS TABLE
WITH _dca_predictions AS NOT MATERIALIZED (
    FROM _dca_read_source(_dca_raise_or_return(
        _dca_check_timeline_arguments("key", "window", "lead", missing), predictions
    ))
), _dca_prediction_columns AS (
    FROM _dca_describe_columns('_dca_predictions')
), _dca_result_errors AS (
    SELECT _dca_check_result_names(
        list(name) || list_distinct(_dca_list_attributes("key", "by", cluster)) || ['outcome']
    ) AS error_message
    FROM _dca_prediction_columns
), _dca_encounters AS MATERIALIZED (
    FROM _dca_load_encounters(
        encounters, '_dca_prediction_columns', '_dca_result_errors', _dca_to_list("key"),
        _dca_list_attributes("key", "by", cluster), "timestamp", onset, stop, "window", "lead"
    )
), _dca_joined AS NOT MATERIALIZED (
    FROM _dca_join_encounters(
        '_dca_predictions', '_dca_encounters', _dca_to_list("key"), "timestamp"
    )
), _dca_prediction_errors AS (
    SELECT max(_dca_time) AS last_time, coalesce(
        _dca_check_unknown_keys(
            _dca_to_list("key"), count(*) - count(_dca_has_event),
            min(_dca_prediction_key) FILTER (_dca_has_event IS NULL)
        ),
        _dca_check_missing_count("timestamp", count(*) - count(_dca_time), missing)
    ) AS error_message
    FROM _dca_joined
)
SELECT * EXCLUDE (_dca_placeholder)
FROM (
    SELECT
        COLUMNS(lambda name: NOT prefix(name, '_dca_')), unnest(_dca_attributes),
        _dca_outcome AS outcome
    FROM _dca_joined
    WHERE _dca_outcome IS NOT NULL
        AND (FROM _dca_reject_late_onsets('_dca_prediction_errors', '_dca_encounters', onset))
);

-- One row per key of the `joined` predictions, known or not. It has a struct
-- `_dca_score_<name>` for each of `scores`.
CREATE OR REPLACE MACRO _dca_reduce_predictions(joined, scores) AS TABLE
SELECT
    _dca_prediction_key, bool_or(_dca_has_event IS NULL) AS _dca_is_unknown,
    count(*) AS _dca_row_count, count(_dca_time) AS _dca_timed_count,
    count(*) FILTER (_dca_is_used) AS _dca_used_count, max(_dca_time) AS _dca_last_time,
    {
        'max': max(CASE WHEN _dca_is_used THEN COLUMNS(scores) END),
        'min': min(CASE WHEN _dca_is_complete THEN COLUMNS(scores) END),
        'missing_count': count_if(isnan(_dca_to_number(COLUMNS(scores))))
    } AS "_dca_score_\0"
FROM (
    SELECT
        *, _dca_time IS NOT NULL AND NOT _dca_has_missing_score AS _dca_is_complete,
        _dca_is_complete AND _dca_outcome = _dca_has_event::TINYINT AS _dca_is_used
    FROM (
        SELECT *, isnan(greatest(UNPACK(_dca_to_number(COLUMNS(scores))))) AS _dca_has_missing_score
        FROM query_table(joined)
    )
)
GROUP BY _dca_prediction_key;

-- One row for the result of `_dca_reduce_predictions`: `last_time`, and any first error message.
CREATE OR REPLACE MACRO _dca_check_reduced_predictions(reduced, keys, time_column, missing) AS TABLE
SELECT max(_dca_last_time) AS last_time, coalesce(
    _dca_check_unknown_keys(
        keys, sum(_dca_row_count) FILTER (_dca_is_unknown),
        min(_dca_prediction_key) FILTER (_dca_is_unknown)
    ),
    _dca_check_missing_count(time_column, sum(_dca_row_count - _dca_timed_count), missing),
    UNPACK(_dca_check_missing_count(
        regexp_replace(any_value(alias(COLUMNS('^_dca_score_'))), '^_dca_score_', ''),
        sum(struct_extract(COLUMNS('^_dca_score_'), 'missing_count')), missing
    ))
) AS error_message
FROM query_table(reduced);

-- One row per encounter, in order of key, with each score's maximum. It takes one pass.
CREATE OR REPLACE MACRO alerts_aggregate_encounters(
    predictions, scores, encounters, "key", "timestamp", onset, "window" := NULL, "lead" := NULL,
    stop := NULL, "by" := NULL, cluster := NULL, missing := 'raise'
) AS TABLE
WITH _dca_predictions AS NOT MATERIALIZED (
    FROM _dca_read_source(_dca_raise_or_return(coalesce(
        _dca_check_not_empty('scores', scores),
        _dca_check_timeline_arguments("key", "window", "lead", missing)
    ), predictions))
), _dca_prediction_columns AS (
    FROM _dca_describe_columns('_dca_predictions')
), _dca_result_errors AS (
    SELECT _dca_check_numeric_type(name, type) AS error_message
    FROM _dca_prediction_columns
    WHERE list_contains(_dca_lowercase_names(scores), id)
    UNION ALL
    SELECT _dca_check_result_names(
        _dca_to_list("key") || list_distinct(_dca_list_attributes("key", "by", cluster))
            || _dca_to_list(scores) || ['outcome', 'n_predictions']
    )
), _dca_encounters AS MATERIALIZED (
    FROM _dca_load_encounters(
        encounters, '_dca_prediction_columns', '_dca_result_errors', _dca_to_list("key"),
        _dca_list_attributes("key", "by", cluster), "timestamp", onset, stop, "window", "lead"
    )
), _dca_joined AS NOT MATERIALIZED (
    FROM _dca_join_encounters(
        '_dca_predictions', '_dca_encounters', _dca_to_list("key"), "timestamp"
    )
), _dca_reduced AS MATERIALIZED (
    FROM _dca_reduce_predictions('_dca_joined', _dca_to_list(scores))
), _dca_prediction_errors AS (
    FROM _dca_check_reduced_predictions('_dca_reduced', _dca_to_list("key"), "timestamp", missing)
)
SELECT * EXCLUDE (_dca_placeholder)
FROM (
    SELECT
        unnest(_dca_key['columns']), unnest(_dca_attributes),
        coalesce(COLUMNS('^_dca_score_(.*)')['max'], least(
            min(COLUMNS('^_dca_score_(.*)')['min']) OVER (),
            cast_to_type(0, COLUMNS('^_dca_score_(.*)')['min'])
        )) AS "\1",
        _dca_has_event::TINYINT AS outcome, coalesce(_dca_used_count, 0) AS n_predictions
    FROM _dca_reduced
    RIGHT JOIN _dca_encounters ON _dca_prediction_key = _dca_key
    WHERE (FROM _dca_reject_late_onsets('_dca_prediction_errors', '_dca_encounters', onset))
    ORDER BY _dca_key ASC
);
