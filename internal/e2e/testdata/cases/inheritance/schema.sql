-- A change to a parent must not reach the tables that inherit from it, though they share its keys.
CREATE TABLE parent (id int PRIMARY KEY, v text);
CREATE TABLE child (extra int, PRIMARY KEY (id)) INHERITS (parent);
CREATE TABLE other (id int PRIMARY KEY);
CREATE TABLE other_child (PRIMARY KEY (id)) INHERITS (other);
INSERT INTO parent SELECT g, 'parent' FROM generate_series(1, 30) g;
INSERT INTO child SELECT g, 'child', g FROM generate_series(1, 30) g;
INSERT INTO other VALUES (1);
INSERT INTO other_child VALUES (1);
