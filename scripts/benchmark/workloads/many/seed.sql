SELECT format('INSERT INTO ledger_%s (amount, memo) SELECT i, md5(i::text) FROM generate_series(1, %s) i', n, :size)
FROM generate_series(1, 200) n \gexec
