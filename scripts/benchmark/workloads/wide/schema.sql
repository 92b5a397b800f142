-- About 1.3 kB a row, too small to be toasted, and full of characters that need escaping.
CREATE TABLE document (
  id       bigserial PRIMARY KEY,
  ref      uuid NOT NULL,
  title    varchar(200) NOT NULL,
  body     text NOT NULL,
  attrs    jsonb NOT NULL,
  tags     text[] NOT NULL,
  readings integer[] NOT NULL,
  digest   bytea NOT NULL,
  score    double precision,
  due      date,
  updated  timestamptz NOT NULL DEFAULT clock_timestamp(),
  remark   text
);
