-- The sequences that feed a column of a unique index of the tables $1, and whether they have room for every worker's block.
SELECT DISTINCT s.seqrelid::regclass::text, a.attrelid::regclass::text, quote_ident(a.attname),
       y.oid IN ('int8'::regtype, 'numeric'::regtype),
       s.seqmax = 9223372036854775807 AND s.seqincrement > 0 AND y.oid NOT IN ('int2'::regtype, 'int4'::regtype)
FROM pg_index i
JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = ANY (i.indkey)
JOIN pg_type t ON t.oid = a.atttypid JOIN pg_type y ON y.oid = coalesce(nullif(t.typbasetype, 0), t.oid)
JOIN pg_attribute above ON above.attname = a.attname AND above.attrelid = ANY (array(SELECT pg_partition_ancestors(a.attrelid)::oid) || a.attrelid)
JOIN pg_sequence s ON s.seqrelid IN (
  SELECT refobjid FROM pg_attrdef f JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = f.oid AND refclassid = 'pg_class'::regclass
  WHERE adrelid = above.attrelid AND adnum = above.attnum
  UNION ALL
  SELECT objid FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND refobjid = above.attrelid AND refobjsubid = above.attnum AND deptype = 'i')
WHERE i.indrelid = ANY ($1) AND i.indisunique
ORDER BY 1, 2, 3
