INSERT INTO stock
SELECT warehouse, item, item % 500, left(md5(warehouse || '/' || item), 12),
       timestamptz '2020-01-01 00:00+00' + item * interval '1 minute', repeat(md5(item::text), 2)
FROM generate_series(1, 100) warehouse, generate_series(1, :size) item;
