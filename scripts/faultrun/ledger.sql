-- Each writer numbers its transactions. Every table starts with the writer and that number.
CREATE TABLE account (writer text PRIMARY KEY, n bigint NOT NULL, entries bigint NOT NULL);
CREATE TABLE entry (writer text, n bigint, leg int, amount bigint NOT NULL, memo text, PRIMARY KEY (writer, n, leg));

-- Applying a transaction twice leaves the keyed tables as they were, so main also gives each one a row without a key.
CREATE TABLE journal (writer text, n bigint);
CREATE INDEX ON journal (writer, n);

-- An ALWAYS trigger on main calls this, so it runs for the workers' transactions too.
CREATE FUNCTION write_journal() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO public.journal VALUES (NEW.writer, NEW.n);
  RETURN NULL;
END $$;

-- A transaction's amounts add up to 0. Now and then one is larger than a message, and than pgapply's batch.
CREATE FUNCTION post(who text) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
  serial bigint := (SELECT n + 1 FROM account WHERE writer = who FOR UPDATE);
  large bool := serial % 600 = 20;
  legs int := CASE WHEN large THEN 80 ELSE 2 END;
BEGIN
  INSERT INTO entry SELECT who, serial, leg, serial * (leg % 2 * 2 - 1), CASE WHEN large THEN repeat(md5(serial || '/' || leg), 600) END
  FROM generate_series(1, legs) leg;
  UPDATE account SET n = serial, entries = entries + legs WHERE writer = who;
  RETURN serial;
END $$;
