-- An API call with no work lacks a partner only if calls of its name are seen to have one.
DELETE FROM samples
WHERE {work}_shape IS NULL AND ({is_narrowed} OR {call}_shape NOT IN (
    SELECT shape FROM shapes WHERE label IN (
        SELECT label FROM samples JOIN shapes ON shape = {call}_shape WHERE {work}_shape IS NOT NULL
    )
))
