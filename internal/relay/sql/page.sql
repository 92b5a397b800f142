-- Up to $4 changes in order, after change $2 of position $1, and up to position $3.
SELECT t.position, coalesce(t.prev, t.position - 1), o.id, o.id = t.last_change, t.batch, t.prev_batch, t.seen, t.migration, t.written_at, coalesce(o.layout, 0), o.action, o.old, o.new
FROM (SELECT * FROM walpipe.outbox_transaction WHERE position BETWEEN $1 AND $3 ORDER BY position OFFSET 0) t,
     LATERAL (SELECT * FROM walpipe.outbox WHERE transaction = t.id AND id > CASE t.position WHEN $1 THEN $2::int8 ELSE 0 END ORDER BY id OFFSET 0) o
LIMIT $4
