-- pgbench's tables, each with the primary key that a writable table needs.
\ir ../tpcb/schema.sql
ALTER TABLE pgbench_history ADD id bigserial PRIMARY KEY, REPLICA IDENTITY DEFAULT;
