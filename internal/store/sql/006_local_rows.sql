DROP TABLE walpipe.once_replicated;

-- It has no key, so that the first writers of a table do not wait for one another.
CREATE TABLE walpipe.local_rows (relation regclass NOT NULL);
COMMENT ON TABLE walpipe.local_rows IS 'On a worker: tables that it wrote while they were not replicated. Main''s rows must not replace theirs. Local.';

-- The trigger of a table that has left the topology. Until it fires, all of the rows there are main's.
CREATE FUNCTION walpipe.note_local_rows() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  INSERT INTO walpipe.local_rows SELECT TG_RELID WHERE NOT EXISTS (SELECT FROM walpipe.local_rows WHERE relation::oid = TG_RELID);
  RETURN NULL;
END $$;
