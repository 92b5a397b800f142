CREATE TABLE walpipe.node (
  only_row bool PRIMARY KEY DEFAULT true CHECK (only_row),
  role text NOT NULL CHECK (role IN ('plain', 'main', 'restoring', 'worker')),
  name text NOT NULL DEFAULT '',
  incarnation text NOT NULL DEFAULT '',
  main text NOT NULL DEFAULT '',
  filter jsonb NOT NULL DEFAULT '{}'
);
COMMENT ON TABLE walpipe.node IS 'What this database is. A worker has a name, its main''s origin, and the filter of its snapshot. Local.';
INSERT INTO walpipe.node (role) VALUES ('plain');

CREATE TABLE walpipe.topology (
  schema_name text,
  table_name text,
  main_oid oid NOT NULL,
  writable bool NOT NULL,
  nodes text[],
  columns jsonb NOT NULL, columns_since int NOT NULL, key_since int NOT NULL,
  PRIMARY KEY (schema_name, table_name)
);
COMMENT ON TABLE walpipe.topology IS 'Each replicated table, whether workers write it, and patterns for the nodes that get it (NULL: all). The last three say since which migration a worker''s rows still mean the same. Shared.';

CREATE TABLE walpipe.migration (
  id int PRIMARY KEY,
  version int8 NOT NULL,
  name text NOT NULL,
  down bool NOT NULL,
  sql text NOT NULL,
  checksum text NOT NULL,
  previous_checksum text NOT NULL,
  applied_at timestamptz NOT NULL
);
COMMENT ON TABLE walpipe.migration IS 'Every migration that main has run, up or down, in order. Shared.';

CREATE TABLE walpipe.command (
  id int8 GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  kind text NOT NULL,
  body text NOT NULL,
  data text
);
ALTER TABLE walpipe.command ALTER data SET STORAGE EXTERNAL;
COMMENT ON TABLE walpipe.command IS 'What main tells its workers. A row is deleted at once: only its insert, in the WAL, matters. Shared.';

CREATE FUNCTION walpipe.send(kind text, body text, data text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE sent int8;
BEGIN
  INSERT INTO walpipe.command (kind, body, data) VALUES (kind, body, data) RETURNING id INTO sent;
  DELETE FROM walpipe.command WHERE id = sent;
END $$;

-- Sends the records that a query selects as text, many to a command, and returns their number.
CREATE FUNCTION walpipe.send_records(body text, query text, arguments text[]) RETURNS int8 LANGUAGE plpgsql AS $$
DECLARE one text; chunk text[]; size int := 0; total int8 := 0;
BEGIN
  FOR one IN EXECUTE query USING arguments LOOP
    chunk := chunk || one; size := size + octet_length(one); total := total + 1;
    IF size > 250000 THEN
      PERFORM walpipe.send('changes', body, array_to_string(chunk, ''));
      chunk := NULL; size := 0;
    END IF;
  END LOOP;
  IF size > 0 THEN PERFORM walpipe.send('changes', body, array_to_string(chunk, '')); END IF;
  RETURN total;
END $$;
