ALTER TABLE walpipe.outbox_transaction ADD prev int8;
COMMENT ON COLUMN walpipe.outbox_transaction.prev IS 'The position before, if that is not one less.';
