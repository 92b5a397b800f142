-- Each ordinary table's layout, its primary key, and walpipe's enabled triggers on it with their functions.
SELECT c.oid, n.nspname, c.relname,
       (SELECT coalesce(jsonb_agg(jsonb_build_object('Name', attname, 'Type', format_type(atttypid, atttypmod), 'OID', atttypid::int8,
                                                     'Generated', attgenerated <> '') ORDER BY attnum), '[]')
        FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
       array(SELECT attname FROM pg_constraint, unnest(conkey) WITH ORDINALITY k (number, place)
             JOIN pg_attribute ON attrelid = c.oid AND attnum = number WHERE conrelid = c.oid AND contype = 'p' ORDER BY place),
       (SELECT coalesce(jsonb_object_agg(tgname, CASE tgenabled WHEN 'O' THEN proname ELSE '' END), '{}')
        FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid WHERE tgrelid = c.oid AND pronamespace = 'walpipe'::regnamespace)
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind = 'r' AND c.oid >= 16384 AND c.relpersistence = 'p' AND n.nspname <> 'walpipe'
ORDER BY c.oid
