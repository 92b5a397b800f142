\ir ../tpcb/seed.sql
