-- Gives the id of a sample's stack, and NULL for any other event.
CREATE MACRO IF NOT EXISTS stack_of(kind, attrs) AS
    CASE WHEN kind = 'sample' THEN try_cast(attrs ->> 'stack' AS BIGINT) END
