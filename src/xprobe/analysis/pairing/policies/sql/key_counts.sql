-- Selects the fields of `_Counts` in key.py. `key_turn` numbers the events of one key and lane, so
-- a key that is used once has only the turns 1 and 2, and those are a pair.
SELECT
    count(*) FILTER (is_whole),
    count(*) FILTER (NOT has_key AND end_ns IS NULL),
    count(*) FILTER (NOT has_key AND start_ns IS NULL),
    count(*) FILTER (has_key AND key_turn > if(is_whole, 2, 1)) > 0,
    count(*) FILTER (has_key AND key_turn > 1 AND start_ns IS NULL) > 0
FROM (
    SELECT
        *,
        start_ns IS NOT NULL AND end_ns IS NOT NULL AS is_whole,
        key IS NOT NULL OR key_text IS NOT NULL AS has_key
    FROM {table}
)
