UPDATE ONLY parent SET v = 'changed' WHERE id <= 15;
DELETE FROM ONLY parent WHERE id > 15;
UPDATE parent SET v = v || '!' WHERE id = 1;
TRUNCATE ONLY other;
