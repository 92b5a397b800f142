-- On a worker, and as a transactional outbox on a plain database. All of these are local.

CREATE TABLE walpipe.outbox_transaction (
  id int8 GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  written_at timestamptz NOT NULL DEFAULT clock_timestamp(),
  seen int8 NOT NULL, migration int NOT NULL,
  position int8, batch text, prev_batch text, last_change int8
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, vacuum_truncate = off);
CREATE INDEX ON walpipe.outbox_transaction (position);
COMMENT ON TABLE walpipe.outbox_transaction IS 'Transactions that await a receipt. seen and migration are the last receipt and migration at the time; the rest is set when outboxrelay claims one.';

CREATE TABLE walpipe.outbox (
  transaction int8, id int8 GENERATED ALWAYS AS IDENTITY,
  relation regclass, layout int, action "char" NOT NULL,
  key text COLLATE "C", old_key text COLLATE "C", old text, new text,
  replaced tid, made tid,
  PRIMARY KEY (transaction, id)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, vacuum_truncate = off);
CREATE INDEX ON walpipe.outbox (relation, key);
CREATE INDEX ON walpipe.outbox (relation, old_key) WHERE old_key IS NOT NULL;
CREATE INDEX ON walpipe.outbox (transaction, replaced) WHERE replaced IS NOT NULL;
COMMENT ON COLUMN walpipe.outbox.replaced IS 'For a change that a trigger made: the row version that it replaced.';
COMMENT ON TABLE walpipe.outbox IS 'Their changes, as records. An event has the action M, its topic in old and its payload in new.';

CREATE TABLE walpipe.layout (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, relation regclass NOT NULL, description jsonb NOT NULL);
COMMENT ON TABLE walpipe.layout IS 'A table''s name and columns when its records were written.';

CREATE TABLE walpipe.once_replicated (relation regclass PRIMARY KEY);
COMMENT ON TABLE walpipe.once_replicated IS 'Tables that have left the topology. Their rows are main''s, unlike those of a table that was always local.';

CREATE TABLE walpipe.claim (only_row bool PRIMARY KEY DEFAULT true, position int8 NOT NULL, batch text NOT NULL);
COMMENT ON TABLE walpipe.claim IS 'The last transaction that was given a position.';
INSERT INTO walpipe.claim (position, batch) VALUES (0, '');

CREATE TABLE walpipe.receipt (only_row bool PRIMARY KEY DEFAULT true, position int8 NOT NULL, forked bool NOT NULL);
COMMENT ON TABLE walpipe.receipt IS 'The last transaction that main has answered. forked: main has heard from a copy or an earlier life of this worker.';
INSERT INTO walpipe.receipt (position, forked) VALUES (0, false);

CREATE TABLE walpipe.refused (transaction int8 PRIMARY KEY, cause text NOT NULL, at timestamptz NOT NULL DEFAULT clock_timestamp());
COMMENT ON TABLE walpipe.refused IS 'This worker''s transactions that main has parked.';

-- The id of this transaction in the outbox, or NULL if it has put nothing there.
CREATE FUNCTION walpipe.ticket() RETURNS int8 LANGUAGE sql
RETURN nullif(current_setting('walpipe.ticket', true), '')::int8;

CREATE FUNCTION walpipe.new_ticket() RETURNS int8 LANGUAGE plpgsql AS $$
DECLARE ticket int8;
BEGIN
  INSERT INTO walpipe.outbox_transaction (seen, migration)
  SELECT position, (SELECT coalesce(max(id), 0) FROM walpipe.migration) FROM walpipe.receipt RETURNING id INTO ticket;
  RETURN set_config('walpipe.ticket', ticket::text, true);
END $$;

-- An application's trigger can change a row before the change that made that row has been recorded. This moves such changes after it.
CREATE FUNCTION walpipe.follow(of_table oid, version tid) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  WHILE version IS NOT NULL LOOP
    UPDATE walpipe.outbox SET id = DEFAULT WHERE transaction = walpipe.ticket() AND replaced = version AND relation::oid::int8 = of_table::int8 RETURNING made INTO version;
  END LOOP;
END $$;

CREATE FUNCTION walpipe.enqueue(topic text, payload text) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  IF topic IS NULL OR payload IS NULL OR starts_with(topic, 'walpipe') THEN
    RAISE invalid_parameter_value USING MESSAGE = 'an event needs a payload, and a topic that does not start with "walpipe"';
  ELSIF (SELECT role FROM walpipe.node) = 'main' THEN
    PERFORM pg_logical_emit_message(true, topic, payload);
  ELSE
    INSERT INTO walpipe.outbox (transaction, action, old, new) VALUES (coalesce(walpipe.ticket(), walpipe.new_ticket()), 'M', topic, payload);
  END IF;
END $$;

CREATE FUNCTION walpipe.enqueue(topic text, payload jsonb) RETURNS void LANGUAGE sql RETURN walpipe.enqueue(topic, payload::text);

-- What has become of a committed transaction: pending, delivered, or parked and why.
CREATE FUNCTION walpipe.outcome(ticket int8, OUT state text, OUT cause text) LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
  SELECT CASE WHEN EXISTS (SELECT FROM walpipe.outbox_transaction WHERE id = ticket) THEN 'pending' WHEN cause IS NULL THEN 'delivered' ELSE 'parked' END,
         coalesce(cause, '')
  FROM (SELECT (SELECT cause FROM walpipe.refused WHERE transaction = ticket)) r (cause)
$$;

CREATE FUNCTION walpipe.refuse() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  RAISE insufficient_privilege USING
    MESSAGE = pg_catalog.format('%s of %I.%I is refused: this database is a walpipe worker, and main would not take it', TG_OP, TG_TABLE_SCHEMA, TG_TABLE_NAME),
    HINT = 'Do it on main. Workers may insert, update and delete in the tables that have "writers: workers" in the topology.';
END $$;

-- On main. These are local too.

ALTER TABLE walpipe.position ADD batch text NOT NULL DEFAULT '';

CREATE TABLE walpipe.worker (
  origin text PRIMARY KEY,
  heard_at timestamptz NOT NULL DEFAULT clock_timestamp(),
  gap text, fork text,
  last_parked int8 NOT NULL DEFAULT 0,
  forgotten int8 NOT NULL DEFAULT 0
);
COMMENT ON TABLE walpipe.worker IS 'Each incarnation of a worker, why it is suspended if it is, and up to where walpipe.taken has forgotten it.';

CREATE TABLE walpipe.taken (origin text, batch text, position int8 NOT NULL, at timestamptz NOT NULL DEFAULT now(), PRIMARY KEY (origin, batch));
COMMENT ON TABLE walpipe.taken IS 'How far each recent batch is applied or parked. It tells a resend from a fork.';

CREATE TABLE walpipe.parked (
  id int8 GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  origin text NOT NULL, position int8 NOT NULL, at timestamptz NOT NULL DEFAULT clock_timestamp(), cause text NOT NULL,
  builds_on int8[] NOT NULL DEFAULT '{}'
);
COMMENT ON TABLE walpipe.parked IS 'Transactions of workers that could not be applied. builds_on has the positions of parked ones that must be applied first.';
CREATE TABLE walpipe.parked_lines (parked int8, part int8 GENERATED ALWAYS AS IDENTITY, lines bytea NOT NULL, PRIMARY KEY (parked, part));
COMMENT ON TABLE walpipe.parked_lines IS 'Their changes, as lines.';

CREATE TABLE walpipe.parked_key (origin text, key int8, position int8 NOT NULL, inserted bool NOT NULL, PRIMARY KEY (origin, key));
COMMENT ON TABLE walpipe.parked_key IS 'Hashes of the keys that they wrote. A later write that builds on one is parked too.';

CREATE TABLE walpipe.stale (schema_name text, table_name text, PRIMARY KEY (schema_name, table_name));
COMMENT ON TABLE walpipe.stale IS 'Tables to send again, because a parked transaction wrote rows that main cannot name.';
