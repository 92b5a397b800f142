-- Enough rows of awkward types that they are updated as sets, not one by one.
CREATE TYPE mood AS ENUM ('a', 'b');
CREATE DOMAIN moody AS mood;
CREATE DOMAIN short AS varchar(3);
CREATE TYPE pair AS (a int, b text);
CREATE TABLE odd (m moody, id int, s short, c char(4), bits bit(3), one "char", raw bytea, grid int[], x box[], p pair,
  doc xml, cash money, rc regclass, born timestamptz, version int GENERATED ALWAYS AS IDENTITY, PRIMARY KEY (m, id));
CREATE RULE on_update AS ON UPDATE TO odd DO ALSO NOTIFY odd;
INSERT INTO odd (m, id) SELECT 'a', g FROM generate_series(1, 40) g;
