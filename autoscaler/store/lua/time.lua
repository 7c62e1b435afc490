-- Tells Redis's time, whatever the namespace holds.
-- Given: any_schema.
return {now, 'ok'}
