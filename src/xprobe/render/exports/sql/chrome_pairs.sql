-- Selects the JSON of the two ends of an async slice for each pair. The importer knows them by `cat`.
SELECT concat('{{"ph":"b"', shared, start_ns::DECIMAL(25, 0) * 0.001, ',"args":', args, '}},', chr(10),
    '{{"ph":"e"', shared, end_ns::DECIMAL(25, 0) * 0.001, '}}')
FROM (
    SELECT *, concat(
        ',"cat":"xprobe.pair","name":', to_json(name || label),
        ',"id2":{{"local":"', printf('%#x', row_number() OVER ()), '"}}',
        ',"pid":', track_pid, ',"tid":', start_tid, ',"ts":'
    ) AS shared
    FROM {pairs}
)
