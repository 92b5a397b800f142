package outbox

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/binary"
	"fmt"

	"github.com/jackc/pgx/v5"
)

//go:embed sql/key_sequences.sql
var keySequencesQuery string

type keySequence struct {
	// These are quoted for SQL.
	Sequence, Table, Column string
	Numeric, LargeEnough    bool
}

func keySequences(ctx context.Context, conn *pgx.Conn, tables []uint32) ([]keySequence, error) {
	rows, _ := conn.Query(ctx, keySequencesQuery, tables)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[keySequence])
}

// Main keeps the values below firstBlock. Restore cannot ask main for a block, so it draws one from so
// many that 300 workers share one with a chance of about one in a million, which would only park rows.
const (
	blockSize  = 1 << 28
	firstBlock = 1 << 48
	blocks     = (1<<63 - firstBlock) / blockSize
)

// takeBlocks moves each sequence that feeds a key of the tables into the incarnation's own block.
func takeBlocks(ctx context.Context, conn *pgx.Conn, tables []uint32, incarnation string) error {
	hash := sha256.Sum256([]byte(incarnation))
	first := firstBlock + binary.BigEndian.Uint64(hash[:])%blocks*blockSize
	inBlock := fmt.Sprintf("BETWEEN %d AND %d", first, first+blockSize-1)
	sequences, err := keySequences(ctx, conn, tables)
	for _, s := range sequences {
		used := "NULL" // a migration may have restarted the sequence
		if s.Numeric {
			used = fmt.Sprintf("(SELECT max(%s)::int8 FROM %s WHERE %[1]s %[3]s)", s.Column, s.Table, inBlock)
		}
		if s.LargeEnough && err == nil { // else a later statement of the migration makes it so, or main would have refused
			_, err = conn.Exec(ctx, fmt.Sprintf("SELECT setval($1::text::regclass, coalesce(%s, %d)) FROM %s WHERE last_value NOT %s", used, first, s.Sequence, inBlock), s.Sequence)
		}
	}
	return err
}
