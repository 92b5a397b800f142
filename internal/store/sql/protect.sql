-- Takes back whatever default privileges have granted on the objects that this transaction made.
DO $$
DECLARE statement text;
BEGIN
  FOR statement IN
    SELECT DISTINCT format('REVOKE ALL ON %s FROM %s', object, CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END)
    FROM (
      SELECT oid::regclass::text, relowner, relacl, xmin FROM pg_class WHERE relnamespace = 'walpipe'::regnamespace
      UNION ALL SELECT 'FUNCTION ' || oid::regprocedure, proowner, coalesce(proacl, acldefault('f', proowner)), xmin FROM pg_proc WHERE pronamespace = 'walpipe'::regnamespace
      UNION ALL SELECT 'SCHEMA walpipe', nspowner, nspacl, xmin FROM pg_namespace WHERE nspname = 'walpipe'
    ) o (object, owner, acl, made), aclexplode(acl) a
    WHERE a.grantee <> owner AND age(made) <= 0
  LOOP
    EXECUTE statement;
  END LOOP;
END $$;

-- What applications call.
GRANT USAGE ON SCHEMA walpipe TO PUBLIC;
GRANT EXECUTE ON FUNCTION walpipe.enqueue(text, text), walpipe.enqueue(text, jsonb), walpipe.ticket, walpipe.outcome, walpipe.status TO PUBLIC;
