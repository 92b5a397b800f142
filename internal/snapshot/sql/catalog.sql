-- What restore must know of a dump before it runs it, in the manifest's own form.
SELECT json_build_object(
  'foreign_keys', array(
    SELECT json_build_object('OID', oid::int8,
      'Add', format('ALTER TABLE %s ADD CONSTRAINT %I %s', conrelid::regclass, conname, regexp_replace(pg_get_constraintdef(oid), '( NOT VALID)?$', ' NOT VALID')),
      'References', array(SELECT relid::oid::int8 FROM pg_partition_tree(confrelid) WHERE isleaf
                          UNION SELECT oid::int8 FROM pg_class WHERE oid = confrelid AND relkind = 'r'))
    FROM pg_constraint WHERE contype = 'f' AND conparentid = 0 AND connamespace <> 'walpipe'::regnamespace),
  'owners', array(SELECT DISTINCT pg_get_userbyid(refobjid) FROM pg_shdepend WHERE dbid = d.oid AND deptype = 'o'
                  UNION SELECT pg_get_userbyid(relowner) FROM pg_class WHERE oid >= 16384),
  'grantees', array(SELECT DISTINCT pg_get_userbyid(refobjid) FROM pg_shdepend WHERE dbid = d.oid AND deptype = 'a'))
FROM pg_database d WHERE datname = current_database()
