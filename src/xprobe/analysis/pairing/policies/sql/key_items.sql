-- Selects the events of one side, once for each of their keys. `key_json` is the value of --key.
-- An integer goes in `key` as a 64-bit word, so that its sign does not matter. Any other key goes in
-- `key_text`. A row with neither has no key. An item that a list repeats counts each time.
SELECT
    source, group_id, pid, tid, ts_ns, seq, line, {is_start} AS is_start,
    starts_with(item, '-') AS key_is_negative,
    -- A cast would round a fraction, such as 1.5 or 1e-3.
    CASE
        WHEN contains(item, '.') THEN NULL
        WHEN NOT contains(item, '-') THEN try_cast(item AS UBIGINT)
        WHEN regexp_full_match(item, '-[1-9][0-9]*')
            THEN (try_cast(item AS BIGINT) + (1::HUGEINT << 64))::UBIGINT
    END AS key,
    CASE WHEN key IS NULL AND item NOT IN ('null', '[]') AND NOT ends_with(item, '{cut}"') THEN item END AS key_text
FROM (
    SELECT *, unnest(CASE
        WHEN starts_with(key_json, '[') AND key_json != '[]' THEN
            list_transform(json_extract(key_json, '$[*]'), lambda one: coalesce(one::VARCHAR, 'null'))
        ELSE [key_json]
    END) AS item
    FROM ({events})
)
