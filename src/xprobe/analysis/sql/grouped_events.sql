-- Selects every event, with the id of its group.
SELECT event_rows.*, group_id, label, id_scope
FROM event_rows
JOIN {groups} AS own
    ON event_rows.source = own.source
    AND event_rows.kind = own.kind
    AND event_rows.name = own.name
    AND event_rows.probe IS NOT DISTINCT FROM own.probe
    AND event_rows.clock IS NOT DISTINCT FROM own.clock
    AND event_rows.device IS NOT DISTINCT FROM own.device
    AND event_rows.stream IS NOT DISTINCT FROM own.stream
    AND event_rows.facet IS NOT DISTINCT FROM own.facet
