-- What the table $1 needs where replica mode checks nothing, or where main's row must displace a local one.
WITH family AS (SELECT $1::oid AS oid UNION SELECT pg_partition_ancestors($1::oid))
SELECT json_build_object(
  'Typed', (SELECT json_object_agg(attname, json_build_object('Type', format_type(atttypid, atttypmod),
                                                              'Computed', CASE WHEN attgenerated <> '' THEN pg_get_expr(adbin, adrelid) END))
            FROM pg_attribute LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped),
  'Exclusive', array(
    SELECT json_build_object('Where', coalesce(pg_get_expr(i.indpred, i.indrelid), 'true'),
      'NullsCollide', coalesce(to_jsonb(i) -> 'indnullsnotdistinct', 'false'),
      'Parts', array(
        SELECT json_build_object('Expression', pg_get_indexdef(i.indexrelid, n, false), 'Operator', format('OPERATOR(%s.%s)', o.oprnamespace::regnamespace, o.oprname),
                                 'Collation', nullif(i.indcollation[n - 1], 0)::regcollation)
        FROM generate_series(1, i.indnkeyatts) n JOIN pg_opclass c ON c.oid = i.indclass[n - 1]
        JOIN pg_operator o ON o.oid = coalesce(x.conexclop[n], (
          SELECT amopopr FROM pg_amop WHERE amopfamily = c.opcfamily AND amoplefttype = c.opcintype AND amoprighttype = c.opcintype AND amopstrategy = 3))))
    FROM pg_index i LEFT JOIN pg_constraint x ON x.conindid = i.indexrelid AND x.conexclop IS NOT NULL
    WHERE i.indrelid = $1 AND (i.indisunique OR i.indisexclusion) AND i.indisready AND i.indimmediate),
  'ForeignKeys', array(
    SELECT json_build_object('OID', k.oid::int8, 'Name', k.conname, 'IsChild', k.conrelid IN (TABLE family), 'IsParent', k.confrelid IN (TABLE family),
      'Child', (SELECT CASE relkind WHEN 'r' THEN 'ONLY ' ELSE '' END || oid::regclass FROM pg_class WHERE oid = k.conrelid),
      'Parent', (SELECT CASE relkind WHEN 'r' THEN 'ONLY ' ELSE '' END || oid::regclass FROM pg_class WHERE oid = k.confrelid),
      'ParentRoot', coalesce(pg_partition_root(k.confrelid), k.confrelid)::oid::int8,
      'Parts', array(
        SELECT json_build_object('Child', c.attname, 'Parent', p.attname, 'Type', format_type(p.atttypid, -1),
                                 'Operator', format('OPERATOR(%s.%s)', o.oprnamespace::regnamespace, o.oprname))
        FROM unnest(k.conkey, k.confkey, k.conpfeqop) u (child, parent, operator)
        JOIN pg_attribute c ON c.attrelid = k.conrelid AND c.attnum = u.child
        JOIN pg_attribute p ON p.attrelid = k.confrelid AND p.attnum = u.parent
        JOIN pg_operator o ON o.oid = u.operator ORDER BY p.attname))
    FROM pg_constraint k WHERE k.contype = 'f' AND k.conparentid = 0 AND (k.conrelid IN (TABLE family) OR k.confrelid IN (TABLE family))))
