-- A key that is itself stored out of line, and one that is a generated column.
CREATE TABLE long_key (k text PRIMARY KEY, n int);
ALTER TABLE long_key ALTER k SET STORAGE EXTERNAL;
CREATE TABLE computed_key (a int, b int, k int GENERATED ALWAYS AS (b * 2) STORED, PRIMARY KEY (a, k));
INSERT INTO long_key SELECT repeat(md5(g::text), 70), g FROM generate_series(1, 12) g;
INSERT INTO computed_key SELECT 1, g FROM generate_series(1, 12) g;
