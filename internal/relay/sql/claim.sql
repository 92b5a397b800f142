-- Gives every committed transaction its position, as the batch $1.
-- A transaction that saw another's commit made its last change after all of that one's, so that is the order.
-- With $2 they leap to the clock's microseconds, past any that were given out before a restore.
WITH claimed AS (
  SELECT position, batch, greatest(position, CASE WHEN $2 THEN (extract(epoch FROM now()) * 1e6)::int8 END) AS base FROM walpipe.claim
), waiting AS (
  SELECT id, o.last_change, row_number() OVER (ORDER BY o.last_change) AS n
  FROM walpipe.outbox_transaction t, LATERAL (SELECT max(id) FROM walpipe.outbox WHERE transaction = t.id) o (last_change)
  WHERE position IS NULL AND o.last_change IS NOT NULL
), numbered AS (
  UPDATE walpipe.outbox_transaction t
  SET position = base + n, prev = CASE WHEN n = 1 AND base > claimed.position THEN greatest(claimed.position, 1) END,
      batch = $1, prev_batch = CASE n WHEN 1 THEN claimed.batch ELSE $1 END, last_change = waiting.last_change
  FROM waiting, claimed WHERE t.id = waiting.id RETURNING t.position
)
UPDATE walpipe.claim SET position = (SELECT max(position) FROM numbered), batch = $1 WHERE EXISTS (TABLE numbered)
