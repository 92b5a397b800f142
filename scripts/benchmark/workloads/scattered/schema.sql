CREATE TABLE stock (
  warehouse integer,
  item      integer,
  quantity  integer NOT NULL,
  batch     text NOT NULL,
  checked   timestamptz NOT NULL,
  note      text NOT NULL,
  PRIMARY KEY (warehouse, item)
);
CREATE INDEX ON stock (batch);
CREATE INDEX ON stock (checked);
