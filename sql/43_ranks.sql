-- Aggregations: ranks and placement values, for the AUC and average precision.

-- With few distinct scores, it is fastest to aggregate the rows by score before they are sorted.
-- Otherwise the rows themselves are sorted. The strategy sends all rows to one of the two plans.
CREATE OR REPLACE MACRO _dca_choose_rank_strategy(cells) AS TABLE
SELECT 8 * sum(distinct_score_count) > sum(row_count) AS uses_ranks FROM query_table(cells);

CREATE OR REPLACE MACRO _dca_compute_tied_runs(valid_rows, strategy) AS TABLE
WITH _dca_tied_rows AS (
    SELECT *, group_model_id AS partition_id
    FROM query_table(valid_rows), (FROM query_table(strategy) WHERE NOT uses_ranks)
)
SELECT * RENAME (partition_id AS group_model_id) FROM _dca_accumulate_scores('_dca_tied_rows');

-- One row per event, with the totals above its score and down to it.
CREATE OR REPLACE MACRO _dca_compute_event_ranks(valid_rows, summary, strategy, is_single_partition)
AS TABLE
WITH _dca_rows_to_rank AS NOT MATERIALIZED (
    FROM query_table(valid_rows), (FROM query_table(strategy) WHERE uses_ranks)
), _dca_unpartitioned_ranks AS (
    -- A window with no PARTITION BY is faster than one with a single partition.
    SELECT *, rank() OVER ascending AS event_rank, cume_dist() OVER ascending AS event_fraction
    FROM (
        SELECT
            1 AS partition_id, rank() OVER descending AS row_rank,
            cume_dist() OVER descending AS row_fraction
        FROM _dca_rows_to_rank
        WINDOW descending AS (ORDER BY score DESC)
        QUALIFY outcome = 1
    )
    WINDOW ascending AS (ORDER BY row_rank ASC)
), _dca_partitioned_ranks AS (
    SELECT *, rank() OVER ascending AS event_rank, cume_dist() OVER ascending AS event_fraction
    FROM (
        SELECT
            partition_id, rank() OVER descending AS row_rank,
            cume_dist() OVER descending AS row_fraction
        FROM _dca_rows_to_rank JOIN query_table(summary) USING (group_model_id)
        WINDOW descending AS (PARTITION BY partition_id ORDER BY score DESC)
        QUALIFY outcome = 1
    )
    WINDOW ascending AS (PARTITION BY partition_id ORDER BY row_rank ASC)
)
SELECT
    group_model_id, n_events, n_non_events, 1::DOUBLE AS events,
    (event_rank - 1)::DOUBLE AS tp_above, round(event_fraction * n_events) AS tp,
    row_rank - event_rank AS fp_above, round(row_fraction * n) - tp AS fp
FROM query_table(if(is_single_partition, '_dca_unpartitioned_ranks', '_dca_partitioned_ranks'))
JOIN query_table(summary) USING (partition_id);

-- With weights: a run for each score of an event, and one for all non-events between two such
-- scores. Window sums are slow, so they take these runs, which are fewer than the rows.
CREATE OR REPLACE MACRO _dca_compute_event_runs(valid_rows, summary, strategy, is_single_partition)
AS TABLE
WITH _dca_rows_to_merge AS NOT MATERIALIZED (
    SELECT *, if(outcome = 1, score, NULL) AS event_score
    FROM query_table(valid_rows), (FROM query_table(strategy) WHERE uses_ranks)
), _dca_unpartitioned_gaps AS (
    SELECT *, 1 AS partition_id, last_value(event_score IGNORE NULLS) OVER descending AS gap_start
    FROM _dca_rows_to_merge
    WINDOW descending AS (ORDER BY score DESC)
), _dca_partitioned_gaps AS (
    SELECT *, last_value(event_score IGNORE NULLS) OVER descending AS gap_start
    FROM _dca_rows_to_merge JOIN query_table(summary) USING (group_model_id)
    WINDOW descending AS (PARTITION BY partition_id ORDER BY score DESC)
), _dca_gaps AS (
    -- A gap has the rows from an event's score down to the next event's, which it excludes.
    SELECT
        partition_id, gap_start,
        sum(weight * is_event) AS gap_events, sum(squared_weight * is_event) AS gap_event_squares,
        sum(weight * is_tied) AS tied, sum(squared_weight * is_tied) AS tied_squares,
        sum(weight * is_below) AS below, sum(squared_weight * is_below) AS below_squares
    FROM (
        SELECT
            *, (outcome = 1)::DOUBLE AS is_event,
            (score IS DISTINCT FROM gap_start)::DOUBLE AS is_below,
            1 - is_event - is_below AS is_tied
        FROM query_table(
            if(is_single_partition, '_dca_unpartitioned_gaps', '_dca_partitioned_gaps')
        )
    )
    GROUP BY partition_id, gap_start
), _dca_unpartitioned_totals AS (
    SELECT *, sum(gap_events) OVER higher AS tp_sum, sum(tied + below) OVER higher AS fp_sum
    FROM _dca_gaps
    WINDOW higher AS (
        ORDER BY gap_start DESC NULLS FIRST ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    )
), _dca_partitioned_totals AS (
    SELECT *, sum(gap_events) OVER higher AS tp_sum, sum(tied + below) OVER higher AS fp_sum
    FROM _dca_gaps
    WINDOW higher AS (
        PARTITION BY partition_id
        ORDER BY gap_start DESC NULLS FIRST ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    )
)
SELECT
    group_model_id, tp_above + gap_events AS tp, fp_above + tied + if(is_start, 0, below) AS fp,
    if(is_start, gap_events, 0) AS events, if(is_start, gap_event_squares, 0) AS event_squares,
    if(is_start, tied, below) AS non_events,
    if(is_start, tied_squares, below_squares) AS non_event_squares
FROM (
    SELECT *, coalesce(tp_sum, 0) AS tp_above, coalesce(fp_sum, 0) AS fp_above
    FROM query_table(
        if(is_single_partition, '_dca_unpartitioned_totals', '_dca_partitioned_totals')
    )
)
JOIN query_table(summary) USING (partition_id), (VALUES (true), (false)) AS _dca_halves(is_start)
WHERE events + non_events > 0;

-- Add `discordant_count`: the rows of the other class that are ranked on the wrong side of a row,
-- with ties as halves. A non-event's count is offset by minus the number of events.
CREATE OR REPLACE MACRO _dca_count_discordant_pairs(partitioned_rows, is_single_partition) AS TABLE
WITH _dca_unpartitioned_counts AS (
    SELECT
        *, rank() OVER descending - 1 + count(*) OVER tied / 2::DOUBLE AS rows_above,
        count(event_marker) OVER descending - count(event_marker) OVER tied / 2::DOUBLE
            AS events_above
    FROM query_table(partitioned_rows)
    WINDOW descending AS (ORDER BY score DESC), tied AS (descending RANGE CURRENT ROW)
), _dca_partitioned_counts AS (
    SELECT
        *, rank() OVER descending - 1 + count(*) OVER tied / 2::DOUBLE AS rows_above,
        count(event_marker) OVER descending - count(event_marker) OVER tied / 2::DOUBLE
            AS events_above
    FROM query_table(partitioned_rows)
    WINDOW
        descending AS (PARTITION BY partition_id ORDER BY score DESC),
        tied AS (descending RANGE CURRENT ROW)
)
SELECT
    * EXCLUDE (rows_above, events_above),
    if(event_marker, rows_above, 0) - events_above AS discordant_count
FROM query_table(if(is_single_partition, '_dca_unpartitioned_counts', '_dca_partitioned_counts'));

-- The rest of this file gives totals (see 32_totals.sql) whose value is the placement: the fraction
-- of the other class with which a row forms a discordant pair.
CREATE OR REPLACE MACRO _dca_sum_run_placements(runs, summary) AS TABLE
SELECT
    group_model_id, sum(events * event_placement) AS event_value,
    sum(non_events * non_event_placement) AS non_event_value, sum(events) AS events,
    sum(non_events) AS non_events,
    _dca_build_cross_products(
        sum(event_squares * event_placement * event_placement),
        sum(event_squares * event_placement), sum(event_squares),
        sum(non_event_squares * non_event_placement * non_event_placement),
        sum(non_event_squares * non_event_placement), sum(non_event_squares)
    ) AS cross_products,
    sum(events + non_events) ^ 2 / sum(event_squares + non_event_squares) AS effective_size,
    NULL::VARCHAR AS design_status
FROM (
    SELECT
        *, _dca_divide(fp - non_events / 2, non_event_weight) AS event_placement,
        1 - _dca_divide(tp - events / 2, event_weight) AS non_event_placement
    FROM query_table(runs) JOIN query_table(summary) USING (group_model_id)
)
GROUP BY group_model_id;

-- Without weights, from `event_runs`: rows that each stand for some `events` of equal rank.
CREATE OR REPLACE MACRO _dca_sum_rank_placements(event_runs) AS TABLE
SELECT
    group_model_id, pair_count / non_events AS event_value, pair_count / events AS non_event_value,
    events, non_events,
    _dca_build_cross_products(
        event_squares / non_events ^ 2, pair_count / non_events, events,
        non_event_squares / events ^ 2, pair_count / events, non_events
    ) AS cross_products,
    events + non_events AS effective_size, NULL::VARCHAR AS design_status
FROM (
    SELECT
        group_model_id, any_value(n_events)::DOUBLE AS events,
        nullif(any_value(n_non_events), 0)::DOUBLE AS non_events,
        sum(run.events * (fp + fp_above)) / 2 AS pair_count,
        sum(run.events * (fp + fp_above) * (fp + fp_above)) / 4 AS event_squares,
        -- The non-events' squares, summed over the pairs of events that each one outranks.
        sum(run.events * (
            (n_events - tp) * (fp + fp_above) + (tp - tp_above) * (fp + 3 * fp_above) / 4
        )) AS non_event_squares
    FROM query_table(event_runs) AS run
    GROUP BY group_model_id
);

-- With `versus` alone, the value is the model's placement minus the reference model's. The first
-- count is the payload of the second sort, so no join pairs them.
CREATE OR REPLACE MACRO _dca_sum_paired_placements(
    valid_rows, summary, strategy, is_single_partition
) AS TABLE
WITH _dca_rows_to_pair AS (
    SELECT
        if(is_single_partition, 1, partition_id) AS partition_id, score, reference_score,
        nullif(outcome = 1, false) AS event_marker
    FROM query_table(valid_rows) JOIN query_table(summary) USING (group_model_id),
        (FROM query_table(strategy) WHERE uses_ranks)
), _dca_model_counts AS (
    SELECT partition_id, reference_score AS score, event_marker, discordant_count AS model_count
    FROM _dca_count_discordant_pairs('_dca_rows_to_pair', is_single_partition)
), _dca_count_differences AS (
    SELECT
        partition_id, sum(difference) FILTER (event_marker) AS difference_sum,
        sum(difference * difference) FILTER (event_marker) AS event_squares,
        sum(difference * difference) FILTER (event_marker IS NULL) AS non_event_squares
    FROM (
        SELECT *, model_count - discordant_count AS difference
        FROM _dca_count_discordant_pairs('_dca_model_counts', is_single_partition)
    )
    GROUP BY partition_id
)
SELECT
    group_model_id, n_events::DOUBLE AS events, n_non_events::DOUBLE AS non_events,
    _dca_divide(difference_sum, non_events) AS event_value,
    _dca_divide(difference_sum, events) AS non_event_value,
    _dca_build_cross_products(
        _dca_divide(event_squares, non_events ^ 2), event_value, events,
        _dca_divide(non_event_squares, events ^ 2), non_event_value, non_events
    ) AS cross_products,
    events + non_events AS effective_size, NULL::VARCHAR AS design_status
FROM _dca_count_differences JOIN query_table(summary) USING (partition_id);

-- Add the `placement` by `score`. `as_event` and `as_non_event` are a row's weight in each class.
CREATE OR REPLACE MACRO _dca_add_placements(weighted_rows) AS TABLE
SELECT *, coalesce(if(
    outcome = 1,
    (sum(as_non_event) OVER descending - sum(as_non_event) OVER tied / 2) / nullif(non_events, 0),
    1 - (sum(as_event) OVER descending - sum(as_event) OVER tied / 2) / nullif(events, 0)
), 0) AS placement
FROM query_table(weighted_rows)
WINDOW
    descending AS (PARTITION BY partition_id ORDER BY score DESC),
    tied AS (PARTITION BY partition_id ORDER BY score DESC RANGE CURRENT ROW);

-- With clusters, censoring or `versus`, each row needs its own placement. With `versus`, the value
-- is the model's placement minus the reference model's.
CREATE OR REPLACE MACRO _dca_sum_row_placements(valid_rows, summary, design, versus) AS TABLE
WITH _dca_distinct_rows AS (
    SELECT
        group_model_id, score, reference_score, cluster, stratum_index, exit_time, outcome,
        sum(weight) AS weight, sum(squared_weight) AS squared_weight
    FROM query_table(valid_rows)
    GROUP BY ALL
), _dca_exit_cells AS (
    SELECT group_model_id, 0 AS bin_index, stratum_index, exit_time, outcome, sum(weight) AS weight
    FROM query_table(valid_rows)
    GROUP BY ALL
), _dca_exit_weights AS (
    SELECT
        group_model_id, partition_id, stratum_index, exit_time, outcome, inverse_probability,
        sum(if(outcome = 1, weight * inverse_probability, 0)) OVER same_model AS events,
        sum(if(outcome = 1, 0, weight * inverse_probability)) OVER same_model AS non_events
    FROM _dca_compute_censoring_weights('_dca_exit_cells')
    JOIN query_table(summary) USING (group_model_id)
    WINDOW same_model AS (PARTITION BY group_model_id)
), _dca_censored_rows AS (
    FROM _dca_distinct_rows
    JOIN _dca_exit_weights USING (group_model_id, stratum_index, exit_time, outcome)
), _dca_uncensored_rows AS (
    SELECT
        _dca_distinct_rows.*, partition_id, 1 AS inverse_probability, event_weight AS events,
        non_event_weight AS non_events
    FROM _dca_distinct_rows JOIN query_table(summary) USING (group_model_id)
), _dca_class_weights AS (
    SELECT
        *, if(outcome = 1, weight * inverse_probability, 0) AS as_event,
        if(outcome = 1, 0, weight * inverse_probability) AS as_non_event
    FROM query_table(if(_dca_is_censored(design), '_dca_censored_rows', '_dca_uncensored_rows'))
), _dca_model_placements AS (
    SELECT * EXCLUDE (score, placement), reference_score AS score, placement AS value
    FROM _dca_add_placements('_dca_class_weights')
), _dca_placement_differences AS (
    -- Weights are summed in two orders, which must not make equal rankings differ.
    SELECT * REPLACE (if(abs(value - placement) > 1e-11, value - placement, 0) AS value)
    FROM _dca_add_placements('_dca_model_placements')
), _dca_placement_values AS (
    SELECT *, 0 AS bin_index
    FROM query_table(if(versus IS NULL, '_dca_model_placements', '_dca_placement_differences'))
), _dca_placement_moments AS (
    FROM _dca_aggregate_moments('_dca_placement_values')
)
FROM _dca_compute_totals('_dca_placement_moments', design);
