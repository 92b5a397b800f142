package verify

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/postgres"
)

// Checksum has the workers take a table's checksums at this place in the stream.
type Checksum struct {
	Run string
	// Only, if set, is the origin of the one worker that is asked.
	Only string `json:",omitzero"`
	Ranges
	// Encoding is main's. Text hashes differently in another.
	Encoding string
}

// Kind implements store.Command.
func (Checksum) Kind() string { return "checksum" }

// sums maps the number of each range that has rows to their count and checksum.
type sums map[int]string

func (s sums) rows(n int) int {
	count, _, _ := strings.Cut(s[n], " ")
	rows, _ := strconv.Atoi(count) // a range without rows has no entry
	return rows
}

func (c Checksum) take(ctx context.Context, conn *pgx.Conn) (result sums, err error) {
	key, hash, from := c.key(), c.hash(), "ONLY "+postgres.Table(c.Name)+" t"
	if c.Keyless { // hash each row only once
		key, hash, from = "h", "h", "(SELECT "+hash+" FROM "+from+" OFFSET 0) t (h)"
	}
	// A sum needs no order, and unlike xor does not let duplicates cancel.
	err = conn.QueryRow(ctx, fmt.Sprintf(`SELECT coalesce(jsonb_object_agg(n, sum), '{}') FROM (
		SELECT %s, count(*) || ' ' || sum(%s) FROM %s GROUP BY 1) s (n, sum)`,
		c.rangeOf(key, "$1"), hash, from), pgx.QueryExecModeDescribeExec, c.Bounds).Scan(&result)
	return result, err
}

// scanning lets the planner scan, and group by hashing: it cannot know that there are few ranges.
const scanning = "SET LOCAL enable_seqscan = on; SET LOCAL enable_sort = off; SET LOCAL lock_timeout = 0"
