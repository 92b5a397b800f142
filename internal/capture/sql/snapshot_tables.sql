-- The published tables, as the snapshot sees them, with the columns and rows that pgoutput would send.
-- Column lists and row filters are read through JSON, since PostgreSQL 14 has neither.
SELECT coalesce(json_agg(t ORDER BY "Schema", "Table"), '[]') FROM (
  SELECT DISTINCT ON (c.oid)
         c.oid::int8 AS "OID", n.nspname AS "Schema", c.relname AS "Table", c.relkind = 'p' AS "Partitioned",
         greatest(c.reltuples, 0)::int8 AS "Rows", coalesce(to_jsonb(p) ->> 'rowfilter', 'true') AS "Filter",
         (SELECT coalesce(json_agg(json_build_object('Name', attname, 'Type', atttypid::int8, 'Modifier', atttypmod) ORDER BY attnum), '[]')
          FROM pg_attribute
          WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
            AND coalesce(to_jsonb(p) -> 'attnames' ? attname, true)
            AND (attgenerated = '' OR current_setting('server_version_num')::int >= 180000)) AS "Columns"
  FROM pg_publication_tables p
  JOIN pg_namespace n ON n.nspname = p.schemaname
  JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = p.tablename
  WHERE p.pubname IN (:publications)
) t
