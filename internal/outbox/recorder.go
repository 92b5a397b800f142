package outbox

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/walpipe/walpipe/internal/postgres"
)

// recorder returns the name of the function that records the table in its present layout, which it makes if need be.
func recorder(ctx context.Context, conn *pgx.Conn, t Table) (string, error) {
	var id int
	var isNew bool
	err := conn.QueryRow(ctx, `WITH old AS (SELECT id FROM walpipe.layout WHERE relation = $1::oid AND description = $2),
		new AS (INSERT INTO walpipe.layout (relation, description) SELECT $1::oid, $2 WHERE NOT EXISTS (TABLE old) RETURNING id)
		SELECT id, false FROM old UNION ALL SELECT id, true FROM new`, t.OID, t.Layout).Scan(&id, &isNew)
	name := fmt.Sprint("record_", id)
	if err != nil || !isNew {
		return name, err
	}
	insert := fmt.Sprintf("INSERT INTO walpipe.outbox (transaction, relation, layout, action, key, old_key, old, new, replaced, made) "+
		"VALUES (coalesce(walpipe.ticket(), walpipe.new_ticket()), TG_RELID, %d,", id)
	body := fmt.Sprintf(`DECLARE replaced tid;
BEGIN
	IF TG_OP <> 'INSERT' AND pg_trigger_depth() > 1 THEN
		replaced := OLD.ctid;
		PERFORM set_config('walpipe.nested', 'on', true);
	END IF;
	IF TG_OP = 'INSERT' THEN
		%[1]s 'I', %[2]s, NULL, NULL, NEW::text, NULL, NULL);
	ELSIF TG_OP = 'UPDATE' THEN
		%[1]s 'U', %[2]s, nullif(%[3]s, %[2]s), OLD::text, NEW::text, replaced, NEW.ctid);
	ELSE
		%[1]s 'D', %[3]s, NULL, OLD::text, NULL, replaced, NULL);
	END IF;
	IF TG_OP <> 'DELETE' AND current_setting('walpipe.nested', true) = 'on' THEN
		PERFORM walpipe.follow(TG_RELID, NEW.ctid);
	END IF;
	RETURN NULL;
END`, insert, t.KeyText("NEW"), t.KeyText("OLD"))
	return name, conn.PgConn().Exec(ctx, fmt.Sprintf(
		"CREATE FUNCTION walpipe.%s() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp %s AS %s; REVOKE ALL ON FUNCTION walpipe.%[1]s FROM PUBLIC",
		name, t.settings(), postgres.Literal(body))).Close()
}

// KeyText is the SQL for how the outbox spells a row's key.
func (l Layout) KeyText(row string) string {
	parts := make([]string, len(l.Key))
	for i, name := range l.Key {
		parts[i] = row + "." + postgres.Ident(name)
	}
	return "ROW(" + strings.Join(parts, ", ") + ")::text"
}

const (
	dateStyle   = "SET DateStyle = 'ISO, MDY'"
	timeZone    = "SET TimeZone = 'UTC'"
	floatDigits = "SET extra_float_digits = 3"
	byteaOutput = "SET bytea_output = hex"
)

// settingsOfType lists what the text of a common type depends on. Each setting costs time in every write.
var settingsOfType = map[uint32][]string{
	pgtype.BoolOID: nil, pgtype.Int2OID: nil, pgtype.Int4OID: nil, pgtype.Int8OID: nil, pgtype.NumericOID: nil, pgtype.UUIDOID: nil,
	pgtype.TextOID: nil, pgtype.VarcharOID: nil, pgtype.BPCharOID: nil, pgtype.JSONOID: nil, pgtype.JSONBOID: nil, pgtype.TextArrayOID: nil,
	pgtype.DateOID: {dateStyle}, pgtype.TimestampOID: {dateStyle}, pgtype.TimestamptzOID: {dateStyle, timeZone},
	pgtype.Float4OID: {floatDigits}, pgtype.Float8OID: {floatDigits}, pgtype.ByteaOID: {byteaOutput},
}

// settings keeps the application's own from changing a record's text.
func (l Layout) settings() string {
	var clauses []string
	for _, c := range l.Columns {
		needed, common := settingsOfType[c.OID]
		if !common {
			needed = []string{dateStyle, timeZone, floatDigits, byteaOutput, "SET IntervalStyle = postgres", "SET lc_monetary = 'C'", "SET quote_all_identifiers = off"}
		}
		clauses = append(clauses, needed...)
	}
	slices.Sort(clauses)
	return strings.Join(slices.Compact(clauses), " ")
}
