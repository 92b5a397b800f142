SELECT format('CREATE TABLE ledger_%s (id bigserial PRIMARY KEY, amount integer NOT NULL, memo text NOT NULL, posted timestamptz)', n)
FROM generate_series(1, 200) n \gexec
