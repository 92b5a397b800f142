-- A deferrable key is no replica identity, and holds duplicates inside a statement.
CREATE TABLE seat (pos int PRIMARY KEY DEFERRABLE, who text);
CREATE TABLE rank (id int PRIMARY KEY, place int NOT NULL UNIQUE DEFERRABLE INITIALLY DEFERRED);
INSERT INTO seat SELECT g, 'p' || g FROM generate_series(1, 20) g;
INSERT INTO rank SELECT g, g FROM generate_series(1, 20) g;
