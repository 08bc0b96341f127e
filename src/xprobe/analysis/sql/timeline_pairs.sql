-- Selects each pair of --from and --to as a slice in the process of its start, with its `args`.
SELECT
    name, label, start_pid + source::BIGINT * {pids_per_source} AS track_pid, start_tid, start_ns,
    end_ns, start_line, end_line,
    to_json(map_from_entries(list_filter([
        ('key', key), ('values', all_values), ('start_tid', to_json(start_tid)),
        ('end_pid', to_json(nullif(end_pid, start_pid))), ('end_tid', to_json(end_tid)),
        ('ambiguous', to_json(nullif(ambiguous, false)))
    ], lambda entry: coalesce(entry[2]::VARCHAR, 'null') != 'null'))) AS args
FROM {pairs}
WHERE end_ns >= start_ns
