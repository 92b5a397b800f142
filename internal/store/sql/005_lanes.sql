ALTER TABLE walpipe.position ADD layout text NOT NULL DEFAULT '';
COMMENT ON COLUMN walpipe.position.layout IS 'How the origin was split into lanes at this position.';

-- The origin name@id/* is where a worker starts each lane. One that is older than lanes needs each from its beginning.
INSERT INTO walpipe.position SELECT main || '/*', '0/1', '', '', now() FROM walpipe.node WHERE role = 'worker';

CREATE OR REPLACE FUNCTION walpipe.status() RETURNS jsonb LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
  SELECT jsonb_strip_nulls(jsonb_build_object(
    'role', role, 'name', name, 'now', clock_timestamp(),
    'schema_version', coalesce((SELECT max(version) FROM (SELECT DISTINCT ON (version) version, down FROM walpipe.migration ORDER BY version, id DESC) m WHERE NOT down), 0),
    'origins', array(SELECT jsonb_build_object('origin', origin, 'position', position, 'applied_at', applied_at, 'committed_at', committed_at, 'layout', nullif(layout, ''))
                     FROM walpipe.position WHERE batch = '' AND origin NOT LIKE '%/*' ORDER BY origin <> main, origin),
    'outbox', (SELECT count(*) FROM walpipe.outbox_transaction), 'outbox_since', (SELECT min(written_at) FROM walpipe.outbox_transaction),
    'parked', (SELECT count(*) FROM walpipe.parked), 'forked', (SELECT forked FROM walpipe.receipt)))
  FROM walpipe.node
$$;
