package outbox

import (
	"cmp"
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/publication"
)

//go:embed sql/key_sequences.sql
var keySequencesQuery string

//go:embed sql/unwritable.sql
var unwritableQuery string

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

// CheckWritable refuses, on main, tables that workers could not write safely.
func CheckWritable(ctx context.Context, conn *pgx.Conn, tables []*publication.Table) error {
	var oids []uint32
	for _, t := range tables {
		if !t.Chosen || !t.Rule.Writable || t.Partitioned {
			continue
		}
		if oids = append(oids, t.OID); !t.HasPrimaryKey {
			return fault.Fixf("give it one that is not deferrable, such as a bigserial or a uuid", "workers are to write %s, but it has no primary key", t)
		}
	}
	sequences, err := keySequences(ctx, conn, oids)
	var names, columns []string
	for _, s := range sequences {
		if names, columns = append(names, s.Sequence), append(columns, s.Table+"."+s.Column); !s.LargeEnough {
			return fault.Fixf(fmt.Sprintf("in a migration: ALTER TABLE %s ALTER %s TYPE bigint; ALTER SEQUENCE %s AS bigint NO MAXVALUE", s.Table, s.Column, s.Sequence),
				"workers are to write %s, but its key %s is too small to give each its own block of %s", s.Table, s.Column, s.Sequence)
		}
	}
	if err != nil {
		return err
	}
	var problem, fix string
	if err := conn.QueryRow(ctx, unwritableQuery, oids, names, columns).Scan(&problem, &fix); !errors.Is(err, pgx.ErrNoRows) {
		return cmp.Or(err, fault.Fix(errors.New(problem), fix))
	}
	return nil
}
