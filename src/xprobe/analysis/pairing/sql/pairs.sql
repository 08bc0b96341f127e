-- Creates a table of pairs. The columns of a start or an end are all NULL if the row lacks it.
CREATE TABLE {table} (
    start_group INTEGER,
    start_pid BIGINT,
    start_tid BIGINT,
    start_ns BIGINT,
    -- The event's `line` in `event_rows`, which leads to its other fields.
    start_line BIGINT,
    end_group INTEGER,
    end_pid BIGINT,
    end_tid BIGINT,
    end_ns BIGINT,
    end_line BIGINT,
    -- The span id, correlation id or integer key by which the row was paired, or else NULL.
    key UBIGINT,
    -- The start may well belong to another end.
    ambiguous BOOLEAN DEFAULT false,
    -- How the pair ended, as the macro `outcome_of` gives it.
    outcome TINYINT DEFAULT 0
    {extra_columns}
)
