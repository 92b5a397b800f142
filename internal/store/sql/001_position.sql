CREATE TABLE walpipe.version (version int NOT NULL);
COMMENT ON TABLE walpipe.version IS 'The version of this schema.';
ALTER TABLE walpipe.version REPLICA IDENTITY FULL;
INSERT INTO walpipe.version VALUES (0);

CREATE TABLE walpipe.position (
  origin text PRIMARY KEY,
  position pg_lsn NOT NULL,
  timeline text NOT NULL,
  filter text NOT NULL,
  applied_at timestamptz NOT NULL
);
COMMENT ON TABLE walpipe.position IS 'How far this database has applied each origin. Written in the transaction that applies the rows.';
