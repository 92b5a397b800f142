-- Each account, and the rows that follow transaction $2 of writer $1, all in one snapshot.
SELECT a.writer, a.n, a.entries, e.*, j.*
FROM account a LEFT JOIN unnest($1::text[], $2::int8[]) audited (writer, n) USING (writer),
     LATERAL (SELECT count(*), coalesce(sum(amount), 0)::int8 FROM entry WHERE writer = a.writer AND n > coalesce(audited.n, 0)) e,
     LATERAL (SELECT count(*), count(DISTINCT n), coalesce(max(n), 0) FROM journal WHERE writer = a.writer AND n > coalesce(audited.n, 0)) j
