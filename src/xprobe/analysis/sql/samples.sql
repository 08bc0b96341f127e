-- What every way of pairing produces. A row that lacks one end is an unmatched event.
CREATE OR REPLACE TABLE samples (
    start_shape INTEGER,
    end_shape INTEGER,
    pid BIGINT,
    tid BIGINT,
    start_ns BIGINT,
    end_ns BIGINT,
    ambiguous BOOLEAN DEFAULT false,
    failed BOOLEAN DEFAULT false,
    tail_call BOOLEAN DEFAULT false
);

CREATE OR REPLACE MACRO has_failed(kind, attrs) AS
    CASE WHEN kind = 'syscall' THEN
        coalesce(try_cast(attrs ->> 'ret' AS BIGINT) BETWEEN -4095 AND -1, false)
    ELSE false END;

CREATE OR REPLACE MACRO is_tail_call(kind, attrs) AS
    CASE WHEN kind = 'function' THEN coalesce((attrs ->> 'tail_call') = 'true', false)
    ELSE false END;
