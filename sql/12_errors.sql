-- Validation: the error messages for invalid columns and rows.

CREATE OR REPLACE MACRO _dca_format_row_error(column_name, row_count, description, example) AS
    format(
        'Column ''{}'' has {:,} row{} with {} (for example {}). ', column_name, row_count::BIGINT,
        if(row_count = 1, '', 's'), description, regexp_replace(example::VARCHAR, '\.0$', '')
    );

CREATE OR REPLACE MACRO _dca_check_numeric_type(column_name, type) AS
    CASE WHEN column_name IS NOT NULL AND NOT _dca_is_numeric_type(type) THEN format(
        'Column ''{}'' has type {}, but it must be numbers. Cast it, or name another column.',
        column_name, type
    ) END;

CREATE OR REPLACE MACRO _dca_check_event_type(column_name, type, event) AS
    CASE WHEN event IS NOT NULL AND if(
        type = 'BOOLEAN', _dca_parse_label(event) IS NULL,
        _dca_is_text_type(type) <> _dca_is_text_type(typeof(event))
    ) THEN
        format('`event` is ''{}'', but column ''{}'' has type {}.', event, column_name, type)
    END;

CREATE OR REPLACE MACRO _dca_check_outcome_type(column_name, type, event) AS
    CASE
        WHEN NOT _dca_is_text_type(type) THEN _dca_check_numeric_type(column_name, type)
        WHEN event IS NULL THEN format(
            'Column ''{}'' has text labels. Specify the event, for example event := ''Yes''.',
            column_name
        )
    END;

CREATE OR REPLACE MACRO _dca_check_time_type(column_name, type, horizon) AS
    CASE
        WHEN horizon IS NOT NULL AND (type = 'INTERVAL') <> prefix(typeof(horizon), 'INTERVAL')
            THEN format('Column ''{}'' has type {} ', column_name, type)
                || 'and `horizon` is ' || horizon::VARCHAR || '. '
                || 'Use intervals for both, or numbers for both; subtract dates first.'
        WHEN horizon IS NOT NULL AND type <> 'INTERVAL'
            THEN _dca_check_numeric_type(column_name, type)
    END;

-- The options of a call with `time`.
CREATE OR REPLACE MACRO _dca_check_follow_up(groups, event, horizon, competing, censoring) AS
    coalesce(
        list_transform([_dca_to_list(competing)], lambda labels: CASE
            WHEN competing IS NOT NULL AND list_count(labels) < greatest(len(labels), 1)
                THEN '`competing` must name at least one value, and no NULL.'
            WHEN list_bool_or(list_transform(labels, lambda label:
                encode(label) = encode(coalesce(event::VARCHAR, '1'))
                OR (NOT _dca_is_text_type(typeof(event))
                    AND _dca_parse_label(label) = coalesce(_dca_parse_label(event), 1))
            )) THEN '`competing` must differ from the event.'
        END)[1],
        list_transform([_dca_to_list(horizon)], lambda texts: CASE
            WHEN len(texts) NOT BETWEEN 1 AND 100 THEN '`horizon` must have from 1 to 100 values.'
            WHEN list_bool_or(list_transform(texts, lambda text: coalesce(
                nullif(TRY_CAST(text AS DOUBLE), 'nan'),
                if(prefix(typeof(horizon), 'INTERVAL'), epoch(TRY_CAST(text AS INTERVAL)), 0), 0
            ) <= 0)) THEN '`horizon` must be a number or an interval above 0; got '
                || _dca_quote_text(horizon::VARCHAR) || ' of type ' || typeof(horizon) || '.'
            WHEN _dca_is_list(horizon) AND list_contains(_dca_lowercase_names(groups), 'horizon')
                THEN 'The group column ''horizon'' has the name of a result column. Rename it.'
        END)[1],
        _dca_check_choice(
            'censoring', coalesce(censoring, 'auto'), ['auto', 'independent', 'stratified']
        )
    );

-- `markers` has the names of the marker columns of a condensed table, and `_dca_placeholder`.
CREATE OR REPLACE MACRO _dca_check_condensed(markers, versus, count_column, weight_column) AS
    CASE
        WHEN versus IS NOT NULL AND list_contains(markers, 'condensed_unpaired')
            THEN '`versus` needs the original rows: a condensed table does not pair scores.'
        WHEN len(markers) > 1 AND count_column IS NULL
            AND lower(weight_column) IS DISTINCT FROM 'count'
            THEN 'The table is condensed, so `count` is required. Pass "count" := ''count''.'
    END;

-- The message for a violation `code` (see 21_rows.sql).
CREATE OR REPLACE MACRO _dca_format_violation(column_name, code, row_count, example, score_scale) AS
    _dca_format_row_error(
        column_name, row_count,
        CASE
            WHEN code >= 20 THEN 'a missing value'
            WHEN code = 10 THEN 'an outcome other than 0 and 1'
            WHEN code <= 12 AND _dca_requires_risk(score_scale) THEN 'a risk outside [0, 1]'
            WHEN isinf(example) THEN 'an infinite value'
            WHEN example < 0 THEN 'a negative ' || ['count', 'weight', 'time'][code - 12]
            WHEN code = 14 THEN 'a weight that differs from another by a factor above 1e60'
            ELSE 'a count that is not whole'
        END,
        coalesce(example::VARCHAR, 'null or NaN')
    ) || CASE
        WHEN code >= 20 THEN 'Fill them in, or pass missing := ''drop''.'
        WHEN code = 10
            THEN 'Name the event with `event :=`, or declare a competing event with `competing :=`.'
        WHEN code <= 12 AND score_scale = 'risk' THEN
            if(example > 1 AND example <= 100, 'If these are percentages, divide by 100. ', '')
            || 'A raw marker becomes a risk through calib_fit(method := ''platt'').'
        WHEN code <= 12 AND score_scale = 'default_thresholds'
            THEN 'The default `thresholds` are risks. Pass `thresholds` on the scale of the score.'
        WHEN code = 13 AND example > 0 THEN 'Sampling weights go in `weight`.'
        ELSE 'Correct or remove them.'
    END;
