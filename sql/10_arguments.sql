-- Validation: arguments are normalized and checked when a query is bound.
--
-- The files load in the order of their names; 60_planner.sql connects them. Macros that begin with
-- an underscore are private. Names are only ever data: no SQL is built from text. A `_dca_check_*`
-- macro returns an error message, or NULL if its arguments are valid.
--
-- A macro's argument is bound again at each use, and planning takes most of a small query's time.
-- So a lambda or a subquery names an expensive argument once. An unreachable branch of a CASE is
-- bound too, so the expressions that only an option needs have a CTE of their own.
--
-- No result may depend on a connection setting. So every sort states its direction, no division
-- has two integer operands, and a divisor that can be 0 goes through `_dca_divide`.

-- error(NULL) does not raise.
CREATE OR REPLACE MACRO _dca_raise_or_return(error_message, result) AS
    coalesce(error(error_message), result);

CREATE OR REPLACE MACRO _dca_quote_text(text) AS '''' || text || '''';

CREATE OR REPLACE MACRO _dca_is_list(argument) AS suffix(typeof(argument), ']');

-- One value or a list, as a list of text.
CREATE OR REPLACE MACRO _dca_to_list(argument) AS
    CASE
        WHEN argument IS NULL THEN []::VARCHAR[]
        WHEN _dca_is_list(argument) THEN TRY_CAST(argument AS VARCHAR[])
        ELSE [argument::VARCHAR]
    END;

-- DuckDB matches column names case-insensitively.
CREATE OR REPLACE MACRO _dca_lowercase_names(names) AS
    list_transform(_dca_to_list(names), lambda name: lower(name));

-- Sorted, distinct numbers with 15 significant digits. The cast to text makes a FLOAT 0.1 into 0.1.
CREATE OR REPLACE MACRO _dca_build_grid(argument) AS
    list_sort(list_distinct(list_transform(
        _dca_to_list(argument), lambda text: format('{:.15g}', text::DOUBLE)::DOUBLE + 0
    )), 'ASC');

-- `bounds` is '[0, 1]', '[0, 1)', or NULL for any number.
CREATE OR REPLACE MACRO _dca_check_grid(name, argument, bounds) AS
    list_transform(
        [list_sort(_dca_to_list(argument)::DOUBLE[], 'ASC', 'NULLS LAST')],
        lambda numbers: '`' || name || '` ' || CASE
            WHEN argument IS NULL THEN NULL
            WHEN len(numbers) > 10000 THEN 'takes at most 10,000 values.'
            WHEN isnan(numbers[-1]) IS NOT false
                THEN 'needs at least one number, and none may be missing.'
            WHEN numbers[1] < 0 THEN 'must lie in ' || bounds || '; got ' || numbers[1] || '.'
            WHEN numbers[-1] > 1 OR (numbers[-1] = 1 AND bounds = '[0, 1)')
                THEN 'must lie in ' || bounds || '; got ' || numbers[-1] || '.'
                    || if(numbers[-1] > 1 AND numbers[-1] <= 100, ' Divide percentages by 100.', '')
        END
    )[1];

CREATE OR REPLACE MACRO _dca_check_range(name, argument, lower_bound, upper_bound) AS
    CASE WHEN NOT (argument > lower_bound AND argument < upper_bound) THEN
        '`' || name || '` must be a number above ' || lower_bound || ' and below ' || upper_bound
            || '; got ' || argument || '.'
    END;

CREATE OR REPLACE MACRO _dca_check_choice(name, argument, choices) AS
    CASE WHEN list_contains(choices::BLOB[], encode(argument::VARCHAR)) IS NOT true THEN
        '`' || name || '` must be one of ' || choices::VARCHAR || '; got '
            || coalesce(_dca_quote_text(argument), 'NULL') || '.'
    END;

CREATE OR REPLACE MACRO _dca_check_unsupported(method, name, argument) AS
    CASE WHEN argument IS NOT NULL THEN method || ' does not support `' || name || '`.' END;

CREATE OR REPLACE MACRO _dca_check_uncensored(method, time_column, horizon, competing) AS
    coalesce(
        _dca_check_unsupported(method, 'time', time_column),
        _dca_check_unsupported(method, 'horizon', horizon),
        _dca_check_unsupported(method, 'competing', competing)
    );

-- A number, or an interval in seconds.
CREATE OR REPLACE MACRO _dca_to_duration(argument) AS
    CASE
        WHEN typeof(argument) = 'INTERVAL' THEN epoch(TRY_CAST(argument AS INTERVAL))
        ELSE TRY_CAST(argument AS DOUBLE)
    END;

-- The options that every method has.
CREATE OR REPLACE MACRO _dca_check_options(
    scores, groups, missing, level, time_column, horizon, competing, censoring
) AS
    coalesce(
        list_transform([_dca_lowercase_names(scores)], lambda names: CASE
            WHEN len(names) = 0 THEN '`scores` must name at least one column.'
            WHEN list_unique(names) < len(names) THEN '`scores` names a column twice.'
        END)[1],
        list_transform([_dca_lowercase_names(groups)], lambda names: CASE
            WHEN list_unique(names) < len(names) THEN '`by` names a column twice.'
            WHEN len(names) > 6 THEN '`by` takes at most 6 columns.'
        END)[1],
        CASE
            WHEN (time_column IS NULL) <> (horizon IS NULL)
                THEN '`time` and `horizon` go together: pass both or neither.'
            WHEN competing IS NOT NULL AND time_column IS NULL
                THEN '`competing` needs `time` and `horizon`.'
            WHEN censoring IS NOT NULL AND time_column IS NULL
                THEN '`censoring` needs `time` and `horizon`.'
        END,
        _dca_check_choice('missing', coalesce(missing, 'raise'), ['raise', 'drop']),
        _dca_check_range('level', level::DOUBLE, 0, 1)
    );

-- The options of the decision methods, other than `thresholds`.
CREATE OR REPLACE MACRO _dca_check_decision(scores, versus, harm, prevalence, time_column) AS
    coalesce(
        _dca_check_grid('harm', harm, '[0, 1]'),
        CASE
            WHEN _dca_is_list(harm) AND len(_dca_to_list(harm)) - len(_dca_to_list(scores))
                NOT IN (0, (versus IS NOT NULL)::INT)
                THEN '`harm` needs one number, or one for each model.'
            WHEN prevalence IS NOT NULL AND time_column IS NOT NULL
                THEN '`prevalence` is not supported with `time`.'
        END,
        _dca_check_range('prevalence', prevalence::DOUBLE, 0, 1)
    );

CREATE OR REPLACE MACRO _dca_require_result_size(row_count) AS
    _dca_raise_or_return(CASE WHEN row_count > 20000000 THEN format(
        'The result would have {:,} rows, which exceeds the maximum of 20,000,000. '
        || 'Use fewer groups, thresholds or bins in one call.', row_count
    ) END, true);
