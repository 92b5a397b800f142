-- Keys that are equal yet spelled differently, and a key whose = lives outside pg_catalog.
CREATE EXTENSION citext;
CREATE TABLE by_numeric (k numeric PRIMARY KEY, n int);
CREATE TABLE by_float (k float8 PRIMARY KEY, n int);
CREATE TABLE by_interval (k interval PRIMARY KEY, n int);
CREATE TABLE by_citext (k citext PRIMARY KEY, n int);
CREATE TABLE bag (v numeric, t citext);
ALTER TABLE bag REPLICA IDENTITY FULL;
INSERT INTO by_numeric SELECT g + 0.0, 0 FROM generate_series(1, 20) g;
INSERT INTO by_float SELECT g, 0 FROM generate_series(0, 20) g;
INSERT INTO by_interval SELECT make_interval(days => g), 0 FROM generate_series(1, 20) g;
INSERT INTO by_citext SELECT 'key' || g, 0 FROM generate_series(1, 20) g;
INSERT INTO bag VALUES (1.0, 'a'), (1.00, 'a'), (1.000, 'a'), (1.0, 'A');
