-- Every table that a publication could name. A table is "identified" if publishing
-- its updates and deletes both finds the row and lets the application's SQL succeed.
SELECT c.oid, n.nspname, c.relname, c.relkind = 'p', c.relpersistence = 'u',
       coalesce((SELECT inhparent FROM pg_inherits WHERE inhrelid = c.oid AND c.relispartition), 0),
       -- attached in another transaction than the one that made it, so perhaps with rows
       EXISTS (SELECT FROM pg_inherits i, pg_type y WHERE inhrelid = c.oid AND c.relispartition AND y.oid = c.reltype AND i.xmin::text <> y.xmin::text),
       pg_has_role(c.relowner, 'USAGE'),
       EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e'),
       EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p' AND NOT condeferrable),
       c.relreplident = 'f', full_works,
       CASE c.relreplident WHEN 'f' THEN full_works ELSE key_works END,
       c.relreplident = 'd' AND key_works
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace,
LATERAL (SELECT NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 'v' AND NOT attisdropped)) f (full_works),
LATERAL (SELECT EXISTS (
  SELECT FROM pg_index i
  WHERE i.indrelid = c.oid AND i.indisvalid AND i.indimmediate
    AND CASE c.relreplident WHEN 'd' THEN i.indisprimary WHEN 'i' THEN i.indisreplident END
    -- Before 18, pgoutput leaves out generated columns, also from the key.
    AND (current_setting('server_version_num')::int >= 180000 OR NOT EXISTS (
      SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated <> '' AND attnum = ANY (i.indkey[0:i.indnkeyatts - 1])))
)) k (key_works)
WHERE c.relkind IN ('r', 'p') AND c.relpersistence <> 't' AND c.oid >= 16384
  AND n.nspname NOT IN ('information_schema', 'walpipe') AND n.nspname !~ '^pg_'
ORDER BY n.nspname, c.relname
