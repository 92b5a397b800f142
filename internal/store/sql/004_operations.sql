-- For status and verify. All of this is local.

ALTER TABLE walpipe.position ADD committed_at timestamptz;
COMMENT ON COLUMN walpipe.position.committed_at IS 'When the transaction at this position committed at its origin.';

ALTER TABLE walpipe.worker ADD report jsonb, ADD integrity jsonb, ADD wants_verify text, ADD retired bool NOT NULL DEFAULT false;

CREATE TABLE walpipe.beat (position pg_lsn PRIMARY KEY, at timestamptz NOT NULL DEFAULT clock_timestamp());
COMMENT ON TABLE walpipe.beat IS 'On main: where the WAL was, minute by minute, beyond what the slot has confirmed. It tells the slot''s lag in time.';

CREATE TABLE walpipe.checksum (run text, schema_name text, table_name text, result jsonb NOT NULL, PRIMARY KEY (run, schema_name, table_name));
COMMENT ON TABLE walpipe.checksum IS 'On a worker: its side of a verify that is under way.';

ALTER TABLE walpipe.receipt ADD integrity jsonb;
COMMENT ON COLUMN walpipe.receipt.integrity IS 'The result of this worker''s last verify.';

-- For any node, and any role.
CREATE FUNCTION walpipe.status() RETURNS jsonb LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
  SELECT jsonb_strip_nulls(jsonb_build_object(
    'role', role, 'name', name, 'now', clock_timestamp(),
    'schema_version', coalesce((SELECT max(version) FROM (SELECT DISTINCT ON (version) version, down FROM walpipe.migration ORDER BY version, id DESC) m WHERE NOT down), 0),
    'origins', array(SELECT jsonb_build_object('origin', origin, 'position', position, 'applied_at', applied_at, 'committed_at', committed_at)
                     FROM walpipe.position WHERE batch = '' ORDER BY origin <> main, origin),
    'outbox', (SELECT count(*) FROM walpipe.outbox_transaction), 'outbox_since', (SELECT min(written_at) FROM walpipe.outbox_transaction),
    'parked', (SELECT count(*) FROM walpipe.parked), 'forked', (SELECT forked FROM walpipe.receipt)))
  FROM walpipe.node
$$;
