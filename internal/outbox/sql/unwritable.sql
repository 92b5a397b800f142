-- What keeps workers from writing the tables $1, whose key columns $3 draw from the sequences $2; each with its fix.
-- A monitor may run this, under a role that is not walpipe's own.
SELECT format('workers are to write %s, but main cannot check its deferrable constraint %I for them', conrelid::regclass, conname),
       'make the constraint NOT DEFERRABLE'
FROM pg_constraint WHERE conrelid = ANY ($1) AND contype IN ('u', 'x') AND condeferrable
UNION ALL
SELECT format('workers are to write %s, but row security applies to this role there', t::regclass), 'ALTER ROLE … BYPASSRLS, for walpipe''s role on every node'
FROM unnest($1::oid[]) t WHERE row_security_active(t) AND has_table_privilege('walpipe.topology', 'INSERT')
UNION ALL
SELECT format('column %I of %s is too small for the keys that workers draw for %s', c.attname, conrelid::regclass, confrelid::regclass),
       format('in a migration: ALTER TABLE %s ALTER %I TYPE bigint', conrelid::regclass, c.attname)
FROM pg_constraint, unnest(conkey, confkey) k (child, parent), pg_attribute c, pg_attribute p
WHERE contype = 'f' AND (c.attrelid, c.attnum, p.attrelid, p.attnum) = (conrelid, child, confrelid, parent)
  AND c.atttypid IN ('int2'::regtype, 'int4'::regtype) AND confrelid::regclass || '.' || quote_ident(p.attname) = ANY ($3)
UNION ALL
SELECT format('sequence %s has been set among the values that workers draw', s),
       format('SELECT setval(%L, N), where N is the largest key below 2^48', s)
FROM unnest($2::text[]) s WHERE CASE WHEN has_sequence_privilege(s, 'SELECT, USAGE') THEN pg_sequence_last_value(s::regclass) END >= 281474976710656
LIMIT 1
