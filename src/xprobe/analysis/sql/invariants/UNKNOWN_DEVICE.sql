-- Selects the events on a device that the capture does not list.
SELECT source, min(name) || ' on device ' || device, pid, min(ts_ns)
FROM event_rows JOIN {declared} USING (source)
WHERE device IS NOT NULL AND devices IS NOT NULL AND NOT list_contains(devices, device)
GROUP BY source, pid, kind, device, coalesce(span_id, line)
