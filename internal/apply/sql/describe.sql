-- What the applier needs to know of one table, as JSON. With $3, the primary key is the best key.
WITH RECURSIVE t AS (
  SELECT c.oid, c.relkind FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
  WHERE n.nspname = $1 AND c.relname = $2 AND c.relkind IN ('r', 'p')
), family AS (
  SELECT oid FROM t UNION SELECT relid FROM t, pg_partition_tree(t.oid)
), based (attnum, type) AS ( -- each column's type, and what lies under it if it is a domain
  SELECT attnum, atttypid FROM t JOIN pg_attribute ON attrelid = t.oid WHERE attnum > 0 AND NOT attisdropped
  UNION ALL
  SELECT attnum, typbasetype FROM based JOIN pg_type ON oid = type WHERE typtype = 'd'
), indexed AS ( -- each column of each b-tree, with the operator that the index calls equal
  SELECT i.indexrelid, k.attnum, k.place, format('OPERATOR(%s.%s)', o.oprnamespace::regnamespace, o.oprname) AS equal
  FROM t JOIN pg_index i ON i.indrelid = t.oid,
       unnest(i.indkey::int2[], i.indclass::oid[]) WITH ORDINALITY k (attnum, class, place)
  JOIN pg_opclass c ON c.oid = k.class AND c.opcmethod = 403
  JOIN pg_amop m ON m.amopfamily = c.opcfamily AND m.amoplefttype = c.opcintype AND m.amoprighttype = c.opcintype AND m.amopstrategy = 3
  JOIN pg_operator o ON o.oid = m.amopopr
)
SELECT json_build_object(
  'OID', t.oid::int8,
  'Partitioned', t.relkind = 'p',
  'Root', coalesce(pg_partition_root(t.oid), t.oid)::oid::int8,
  'Reacts', EXISTS (SELECT FROM family JOIN pg_trigger ON tgrelid = family.oid WHERE tgenabled IN ('R', 'A'))
         OR EXISTS (SELECT FROM family JOIN pg_rewrite ON ev_class = family.oid WHERE ev_enabled IN ('R', 'A')),
  'Columns', array(
    SELECT json_build_object('Number', a.attnum, 'Name', a.attname, 'TypeOID', y.oid::int8,
                             'Type', format('%s.%I', y.typnamespace::regnamespace, y.typname),
                             'Generated', a.attgenerated <> '', 'AlwaysIdentity', a.attidentity = 'a', 'IsArray', y.typcategory = 'A',
                             'BuiltIn', CASE WHEN a.atttypid < 16384 THEN format_type(a.atttypid, a.atttypmod) END, 'Toastable', a.attlen = -1,
                             'Equal', (SELECT min(equal) FROM indexed WHERE indexed.attnum = a.attnum))
    FROM based JOIN pg_type y ON y.oid = based.type AND y.typtype <> 'd'
    JOIN pg_attribute a ON a.attrelid = t.oid AND a.attnum = based.attnum
    ORDER BY a.attnum),
  'Keys', array( -- those that name at most one row at every moment, best first
    SELECT json_agg(json_build_object('Number', x.attnum, 'Equal', x.equal) ORDER BY x.place)
    FROM pg_index i JOIN indexed x USING (indexrelid)
    JOIN pg_attribute a ON a.attrelid = t.oid AND a.attnum = x.attnum AND a.attnotnull
    WHERE i.indrelid = t.oid AND i.indisunique AND i.indisvalid AND i.indimmediate AND i.indpred IS NULL
    GROUP BY i.indexrelid, i.indnkeyatts, i.indisreplident, i.indisprimary
    HAVING count(*) = i.indnkeyatts
    ORDER BY i.indisreplident AND NOT $3 DESC, i.indisprimary DESC, i.indexrelid)
) FROM t
