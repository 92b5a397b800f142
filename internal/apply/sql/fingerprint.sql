-- For each named table, a number that changes with its columns, indexes or triggers.
SELECT array(
  SELECT (SELECT coalesce(sum(xmin::text::int8), 0) FROM pg_attribute WHERE attrelid = t.oid AND attnum > 0)
       + (SELECT coalesce(sum(xmin::text::int8), 0) FROM pg_index WHERE indrelid = t.oid)
       + (SELECT coalesce(sum(xmin::text::int8), 0) FROM pg_trigger WHERE tgrelid = t.oid)
  FROM (SELECT to_regclass(unnest($1::text[]))) t (oid)
)::int8[]
