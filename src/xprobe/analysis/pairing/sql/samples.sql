-- What every way of pairing produces. A row that lacks one end is an unmatched event.
CREATE OR REPLACE TABLE samples (
    start_shape INTEGER,
    end_shape INTEGER,
    pid BIGINT,
    tid BIGINT,
    start_ns BIGINT,
    end_ns BIGINT,
    ambiguous BOOLEAN DEFAULT false,
    outcome TINYINT DEFAULT 0
    -- Only where spans are to be joined back to their events.
    {line_columns}
)
