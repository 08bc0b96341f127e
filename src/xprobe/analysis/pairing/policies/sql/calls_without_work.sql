-- Removes the API calls that launched no selected work and need not have, so that they do not count
-- as unmatched. A call should have work only if other calls of its name are seen to have some.
-- Where the selector takes only some of the work, any call may have launched the rest.
DELETE FROM {table}
WHERE {work}_group IS NULL AND ({is_narrowed} OR {call}_group NOT IN (
    SELECT group_id FROM {groups} WHERE label IN (
        SELECT label FROM {table} JOIN {groups} ON group_id = {call}_group
        WHERE {work}_group IS NOT NULL
    )
))
