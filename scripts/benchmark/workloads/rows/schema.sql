-- Seven columns, about 200 bytes a row.
CREATE TABLE event (
  id      bigserial PRIMARY KEY,
  account integer NOT NULL DEFAULT random() * 100000,
  amount  numeric(12, 2) NOT NULL DEFAULT random() * 10000,
  settled boolean NOT NULL DEFAULT random() < 0.5,
  created timestamptz NOT NULL DEFAULT clock_timestamp(),
  token   text NOT NULL DEFAULT md5(random()::text),
  note    text NOT NULL DEFAULT repeat(md5(random()::text), 4)
);
