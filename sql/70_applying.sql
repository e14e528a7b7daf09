-- Applying a stored recalibration.
--
-- A hash join would reorder the rows and copy a map's breakpoints into each one. So the fit becomes
-- one row of lists, which is cross joined: the rows stream in order and index into those lists.

-- Whether an isotonic map's `breakpoints` are ordered and within [0, 1].
CREATE OR REPLACE MACRO _dca_has_valid_breakpoints(breakpoints, allows_ties) AS
    len(breakpoints) > 0 AND list_count(breakpoints) = len(breakpoints)
        AND breakpoints[1] >= 0 AND breakpoints[-1] <= 1
        AND breakpoints = list_sort(breakpoints, 'ASC')
        AND (allows_ties OR list_unique(breakpoints) = len(breakpoints));

CREATE OR REPLACE MACRO _dca_check_fit_column(name, value, is_valid, requirement) AS
    CASE WHEN is_valid IS NOT true THEN format(
        '`fit` is invalid: column ''{}'' must be {}; got {}. '
            || 'Restore the saved fit, or fit it again.',
        name, requirement, coalesce(left(value::VARCHAR, 80), 'null')
    ) END;

-- The error message for an invalid row of a fit. A map that could not be estimated is null.
CREATE OR REPLACE MACRO _dca_check_map(
    model, format_version, method, link, intercept, slope, clip, scores, risks
) AS
    coalesce(
        _dca_check_fit_column('model', model, model IS NOT NULL, 'a column name'),
        _dca_check_fit_column('format_version', format_version, format_version IS NOT NULL, '1'),
        _dca_check_fit_column(
            'method', method, method IN ('logistic', 'intercept', 'isotonic', 'platt'),
            'one of ''logistic'', ''intercept'', ''isotonic'', ''platt'''
        ),
        _dca_check_fit_column(
            'link', link, if(method = 'isotonic', link IS NULL, link IN ('logit', 'cloglog')),
            '''logit'' or ''cloglog'', or null for an isotonic map'
        ),
        _dca_check_fit_column(
            'intercept', intercept,
            intercept IS NULL OR (isfinite(intercept) AND method <> 'isotonic'),
            'finite, or null for an isotonic map'
        ),
        _dca_check_fit_column(
            'slope', slope, if(intercept IS NULL, slope IS NULL, isfinite(slope)),
            'finite where there is an intercept, and otherwise null'
        ),
        _dca_check_fit_column(
            'clip', clip,
            if(method IN ('logistic', 'intercept'), clip > 0 AND clip < 0.5, clip IS NULL),
            'above 0 and below 0.5, or null for an isotonic or Platt map'
        ),
        _dca_check_fit_column(
            'scores', scores,
            scores IS NULL OR method = 'isotonic' AND _dca_has_valid_breakpoints(scores, false),
            'increasing within [0, 1] for an isotonic map, and otherwise null'
        ),
        _dca_check_fit_column(
            'risks', risks,
            len(risks) IS NOT DISTINCT FROM len(scores)
                AND (risks IS NULL OR _dca_has_valid_breakpoints(risks, true)),
            'non-decreasing within [0, 1], with one value for each of ''scores'''
        )
    );

-- The distinct horizons of `fit`. It binds also if there is no such column.
CREATE OR REPLACE MACRO _dca_list_horizons(fit) AS TABLE
SELECT list(DISTINCT horizon ORDER BY horizon ASC)
FROM (FROM query_table(fit) UNION ALL BY NAME SELECT NULL AS horizon WHERE false);

-- The validated rows of `fit`, each with its `group_columns` as the struct `group_key`.
CREATE OR REPLACE MACRO _dca_load_maps(fit, group_columns) AS TABLE
SELECT
    group_key, lower(model) AS model, method::VARCHAR AS method, link::VARCHAR AS link,
    intercept::DOUBLE AS intercept, slope::DOUBLE AS slope, clip::DOUBLE AS clip,
    scores::DOUBLE[] AS scores, risks::DOUBLE[] AS risks
FROM (
    SELECT
        *,
        struct_pack(
            UNPACK(_dca_normalize_key(COLUMNS(group_columns || ['_dca_one'])))
        ) AS group_key,
        list_value(UNPACK(alias(COLUMNS(lambda name: NOT list_contains([
            'model', 'method', 'link', 'intercept', 'slope', 'clip', 'scores', 'risks',
            'format_version', 'n', 'n_events', 'n_missing', 'status',
            if(list_contains(group_columns, 'n_censoring_strata'), 'n', 'n_censoring_strata')
        ], name))))) AS extra_columns,
        extra_columns[:-2] AS fit_group_columns
    FROM (SELECT *, true AS _dca_one FROM query_table(fit))
)
WHERE _dca_raise_or_return(CASE
    WHEN format_version <> 1
        THEN '`fit` has format version ' || format_version
            || ', and this release reads 1. Upgrade polars_dca.'
    WHEN list_contains(fit_group_columns, 'horizon')
        AND NOT list_contains(_dca_lowercase_names(group_columns), 'horizon')
        THEN '`fit` has a map for each horizon in ' || (FROM _dca_list_horizons(fit))::VARCHAR
            || '. Filter the fit to one horizon and drop that column, '
            || 'or add it to the data and pass by := ' || fit_group_columns::VARCHAR || '.'
    WHEN len(fit_group_columns) <> len(group_columns)
        THEN '`fit` is by group: pass by := ' || fit_group_columns::VARCHAR || '.'
    ELSE _dca_check_map(
        model, format_version, method::VARCHAR, link::VARCHAR, intercept::DOUBLE, slope::DOUBLE,
        clip::DOUBLE, scores::DOUBLE[], risks::DOUBLE[]
    )
END, true);

-- One row of lists. Groups are in order of their hash. The map of group g and score column s, both
-- from 1, has the index (g - 1) * len(score_names) + s. Isotonic breakpoints are concatenated, and
-- a map has those from `first` to `last`.
CREATE OR REPLACE MACRO _dca_build_map_lookup(maps, source_schema) AS TABLE
WITH _dca_groups AS (
    SELECT group_key, row_number() OVER (ORDER BY hash(group_key) ASC) AS group_index
    FROM query_table(maps)
    GROUP BY group_key
    HAVING _dca_raise_or_return(CASE
        WHEN count(DISTINCT model) < count(*) THEN '`fit` has two maps for one model and group.'
    END, true)
), _dca_indexed_maps AS (
    SELECT *, row_number() OVER map_order AS map_index, sum(len(scores)) OVER map_order AS last
    FROM (
        SELECT
            group_key, group_index, score_names, lower(unnest(score_names)) AS model,
            generate_subscripts(score_names, 1) AS score_index
        FROM _dca_groups, query_table(source_schema)
    )
    LEFT JOIN query_table(maps) USING (group_key, model)
    WINDOW map_order AS (ORDER BY group_index ASC, score_index ASC)
)
SELECT
    any_value(score_names) AS _dca_score_names,
    list(group_key ORDER BY map_index ASC) FILTER (score_index = 1) AS _dca_group_keys,
    list_transform(_dca_group_keys, lambda key: hash(key)) AS _dca_group_hashes,
    _dca_build_strides(max(group_index)) AS _dca_group_strides,
    list({
        'requires_risk': method <> 'platt', 'link': list_position(['logit', 'cloglog'], link),
        'intercept': intercept, 'slope': slope, 'clip': clip,
        'first': last::BIGINT - len(scores) + 1, 'last': last::BIGINT
    } ORDER BY map_index ASC) AS _dca_maps,
    flatten(list(scores ORDER BY map_index ASC)) AS _dca_breakpoint_scores,
    flatten(list(risks ORDER BY map_index ASC)) AS _dca_breakpoint_risks,
    _dca_build_strides(max(len(scores))) AS _dca_breakpoint_strides
FROM _dca_indexed_maps;

-- The rows of `source` with the columns of `lookup`, and a struct `_dca_input_<name>` for each of
-- `scores`: its value p, and its `map`. `_dca_map_offset` is NULL if the fit lacks the row's group.
CREATE OR REPLACE MACRO _dca_match_maps(source, lookup, scores, group_columns) AS TABLE
SELECT *, {
    'p': TRY_CAST(COLUMNS(scores) AS DOUBLE),
    'map': _dca_maps[_dca_map_offset + list_position(_dca_score_names, alias(COLUMNS(scores)))]
} AS "_dca_input_\0"
FROM (
    SELECT *, CASE
        WHEN len(group_columns) = 0 THEN 0
        WHEN _dca_group_keys[_dca_group_index] = _dca_cast_key
            AND cast_to_type(_dca_cast_key, _dca_key) = _dca_key
            THEN (_dca_group_index - 1) * len(scores)
    END AS _dca_map_offset
    FROM (
        SELECT
            *,
            -- A key takes the fit's types and field order. It matches only if that is lossless.
            cast_to_type(_dca_key, _dca_group_keys[1]) AS _dca_cast_key,
            -- A linear search is faster than a binary one up to a few hundred groups.
            CASE
                WHEN len(_dca_group_hashes) <= 500
                    THEN list_position(_dca_group_hashes, hash(_dca_cast_key))
                ELSE _dca_search_sorted(hash(_dca_cast_key), _dca_group_hashes, _dca_group_strides)
            END AS _dca_group_index
        FROM (
            SELECT *, struct_pack(
                UNPACK(_dca_normalize_key(COLUMNS(group_columns || ['_dca_one'])))
            ) AS _dca_key
            FROM (SELECT *, true AS _dca_one FROM query_table(source))
        ), query_table(lookup)
    )
);

-- Linear interpolation at x between the breakpoints `first` to `last`, constant beyond them.
CREATE OR REPLACE MACRO _dca_interpolate_risk(x, first, last, scores, risks, strides) AS
    list_transform(
        [list_reduce(
            strides,
            lambda k, stride: if(k + stride <= last AND x >= scores[k + stride], k + stride, k),
            first
        )],
        lambda k: risks[k] + CASE
            WHEN k = last OR x <= scores[k] THEN 0
            -- The fraction comes first, because the slope between close breakpoints can overflow.
            ELSE (x - scores[k]) / (scores[k + 1] - scores[k]) * (risks[k + 1] - risks[k])
        END
    )[1];

-- Whether a map cannot take the score p. `requires_risk` is NULL if there is no map.
CREATE OR REPLACE MACRO _dca_is_invalid_score(p, requires_risk) AS
    CASE
        WHEN requires_risk THEN _dca_is_out_of_range(p, 'risk')
        WHEN NOT requires_risk THEN isinf(p)
        ELSE true
    END;

-- The risk that `map` gives the score p. The usual case comes first, which saves the other tests.
-- Its condition is false for NaN, and has no constant that statistics could be compared with.
CREATE OR REPLACE MACRO _dca_recalibrate_score(p, map, scores, risks, strides) AS
    CASE
        WHEN map['link'] = 1 AND p >= map['clip'] AND p - 1 <= -map['clip']
            THEN _dca_expit(map['intercept'] + map['slope'] * _dca_logit(p))
        WHEN _dca_is_invalid_score(_dca_to_number(p), map['requires_risk'])
            THEN error('`source` returned different rows on two reads. Store it in a table first.')
        WHEN isnan(_dca_to_number(p)) THEN NULL
        WHEN map['link'] = 1
            THEN _dca_expit(
                map['intercept'] + map['slope'] * _dca_compute_predictor(p, map['clip'])
            )
        WHEN map['link'] = 2
            THEN 1 - exp(-exp(
                map['intercept'] + map['slope'] * _dca_compute_cloglog_predictor(p, map['clip'])
            ))
        WHEN map['first'] IS NOT NULL
            THEN _dca_interpolate_risk(p, map['first'], map['last'], scores, risks, strides)
    END;

-- The error messages for the score columns and the rows of `source`.
CREATE OR REPLACE MACRO _dca_find_apply_errors(source, source_schema, lookup, scores, group_columns)
AS TABLE
WITH _dca_score_classes AS (
    -- Whether a map takes a score depends only on its class: a risk, another number, or infinite.
    -- Without groups, one row of NULL replaces those whose scores are all inside (0, 1).
    SELECT
        COLUMNS(lambda name: list_contains(_dca_lowercase_names(group_columns), lower(name))
            OR name = '_dca_unit'),
        max(COLUMNS(scores)),
        count(*) AS _dca_row_count,
        CASE
            WHEN COLUMNS('^_dca_score_(.*)') BETWEEN 0 AND 1 THEN 0
            WHEN isnan(COLUMNS('^_dca_score_(.*)')) THEN 1
            WHEN isinf(COLUMNS('^_dca_score_(.*)')) THEN 2
            ELSE 3
        END AS "_dca_class_\1"
    FROM (
        SELECT *, true AS _dca_unit, _dca_to_number(COLUMNS(scores)) AS "_dca_score_\0"
        FROM query_table(source)
    )
    WHERE len(group_columns) > 0 OR greatest(UNPACK(abs(COLUMNS('^_dca_score_') - 0.5))) >= 0.5
    GROUP BY ALL
    UNION ALL BY NAME
    SELECT 0 AS _dca_row_count WHERE len(group_columns) = 0
), _dca_invalid_scores AS (
    SELECT
        _dca_row_count AS row_count,
        CASE WHEN _dca_map_offset IS NULL THEN _dca_key::VARCHAR END AS unseen_group,
        unnest(_dca_score_names) AS name,
        unnest(list_value(UNPACK(COLUMNS('^_dca_input_')))) AS input,
        input['p'] AS p, input['map']['requires_risk'] AS requires_risk
    FROM _dca_match_maps('_dca_score_classes', lookup, scores, group_columns)
)
SELECT 1 AS priority, CASE
    WHEN list_contains(_dca_lowercase_names(column_names), lower(name) || '_recal')
        THEN 'Column ' || _dca_quote_text(name || '_recal') || ' exists already. Rename it.'
    ELSE _dca_check_numeric_type(name, type)
END AS error_message
FROM (
    SELECT column_names, unnest(score_names) AS name, unnest(score_types) AS type
    FROM query_table(source_schema)
)
UNION ALL
SELECT 2, CASE
    WHEN max(unseen_group) IS NOT NULL THEN _dca_format_row_error(
        array_to_string(group_columns, ', '), sum(row_count), 'a group that the fit has not seen',
        replace(max(unseen_group), ', ''_dca_one'': true', '')
    ) || 'Fit those groups, or filter them out.'
    WHEN requires_risk IS NULL THEN '`fit` has no model ' || _dca_quote_text(name) || '.'
    ELSE _dca_format_violation(
        name, 11, sum(row_count), max(p), if(requires_risk, 'risk', 'finite')
    )
END
FROM _dca_invalid_scores
WHERE _dca_is_invalid_score(p, requires_risk)
GROUP BY unseen_group IS NULL, name, requires_risk;

-- The rows of `source`, in their order, with a column `<model>_recal` for each of `scores`.
-- A macro cannot name a column after a value, so it takes the models and has no other suffix.
CREATE OR REPLACE MACRO calib_apply(source, fit, scores, "by" := NULL, suffix := '_recal') AS TABLE
WITH _dca_source AS NOT MATERIALIZED (
    FROM _dca_read_source(source)
), _dca_schema AS MATERIALIZED (
    -- The scores in the table's order, which is that of COLUMNS.
    SELECT
        list_value(UNPACK(alias(COLUMNS(_dca_to_list(scores))))) AS score_names,
        list_value(UNPACK(typeof(COLUMNS(_dca_to_list(scores))))) AS score_types,
        list_value(UNPACK(alias(COLUMNS(*)))) AS column_names
    FROM (FROM _dca_source LIMIT 0) RIGHT JOIN (SELECT 1 AS _dca_one) ON true
), _dca_loaded_maps AS MATERIALIZED (
    FROM _dca_load_maps(
        _dca_raise_or_return(
            _dca_check_unsupported('calib_apply', 'suffix', nullif(suffix, '_recal')), fit
        ),
        _dca_to_list("by")
    )
), _dca_lookup AS MATERIALIZED (
    FROM _dca_build_map_lookup('_dca_loaded_maps', '_dca_schema')
)
SELECT
    COLUMNS(lambda name: NOT regexp_matches(
        name, '^_dca_(input_|one$|(cast_)?key$|score_names|group_|maps$|map_offset|breakpoint_)'
    )),
    _dca_recalibrate_score(
        COLUMNS('^_dca_input_(.*)')['p'], COLUMNS('^_dca_input_(.*)')['map'],
        _dca_breakpoint_scores, _dca_breakpoint_risks, _dca_breakpoint_strides
    ) AS "\1_recal"
FROM _dca_match_maps('_dca_source', '_dca_lookup', _dca_to_list(scores), _dca_to_list("by"))
WHERE (
    SELECT _dca_raise_or_return(arg_min(error_message, priority), true)
    FROM _dca_find_apply_errors(
        '_dca_source', '_dca_schema', '_dca_lookup', _dca_to_list(scores), _dca_to_list("by")
    )
);
