-- Selects the JSON of each end of a wake-up's arrow. An arrow needs a slice to hold on to, so each
-- end has one of 1 ns. The importer knows those by `cat`.
SELECT concat(
    '{{"ph":"X","name":"', name, '","dur":0.001', shared, '}},', chr(10),
    '{{"ph":', if(is_end, '"f","bp":"e"', '"s"'), ',"name":"wake-up","id":', line, shared, '}}'
)
FROM (
    SELECT *, concat(
        ',"cat":"xprobe.wakeup","pid":', track_pid, ',"tid":', tid, ',"ts":', ts_ns::DECIMAL(25, 0) * 0.001
    ) AS shared
    FROM {wakeups}
)
