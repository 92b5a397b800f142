package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walpipe/walpipe/internal/outbox"
	"github.com/walpipe/walpipe/internal/pattern"
	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/sqlscript"
	"github.com/walpipe/walpipe/internal/store"
)

// makeWay deals with a statement that main's rows have passed, and the worker's fail. The worker may lack the
// rows that a foreign key points to. And its pending rows have missed what the migration did to main's; waiting
// would not help, since main's word on them comes after this. They leave the table until then, and stay in the outbox.
func (w *writer) makeWay(ctx context.Context, failure error, sql string, alone bool, run func(string) error) error {
	const foreignKeyViolation = "23503"
	code := postgres.Code(failure)
	if w.node.Role != store.Worker || !strings.HasPrefix(code, "22") && !strings.HasPrefix(code, "23") {
		return failure
	}
	server, _ := errors.AsType[*pgconn.PgError](failure)
	if code == foreignKeyViolation && (validatesOnly.MatchString(sql) || run(sql+"\nNOT VALID") == nil) {
		return w.validateAroundPending(ctx, server)
	}
	conn := w.conn
	if alone { // which sees only what is committed
		var err error
		if conn, err = postgres.Connect(ctx, w.target); err != nil {
			return err
		}
		defer postgres.Close(conn.PgConn())
		if err := conn.PgConn().Exec(ctx, session).Close(); err != nil {
			return err
		}
	}
	// An error in a value names no table. Then it is one that the statement names or, failing that, a partition of one.
	suspects := []func(pattern.Name) bool{func(n pattern.Name) bool {
		return n == pattern.Name{Schema: server.SchemaName, Table: server.TableName}
	}}
	if server.TableName == "" {
		suspects = []func(pattern.Name) bool{
			func(n pattern.Name) bool {
				return regexp.MustCompile(`(?i)\W` + regexp.QuoteMeta(n.Table) + `\W`).MatchString(sql)
			},
			func(pattern.Name) bool { return true },
		}
	}
	for _, chosen := range suspects {
		if removed, err := outbox.RemovePendingRows(ctx, conn, chosen); err != nil {
			return err
		} else if removed > 0 {
			slog.Warn("rows that await main's receipt do not fit a migration; they are out of their tables until it comes", "rows", removed, "cause", failure)
			if failure = run(sql); failure == nil || postgres.Transient(failure) {
				break
			}
		}
	}
	return failure
}

// validateAroundPending validates a foreign key that only pending writes break, as nothing would later. The rows without
// a parent step aside meanwhile, unseen by others. Main's word on those writes takes them away, or brings the parent back.
func (w *writer) validateAroundPending(ctx context.Context, violation *pgconn.PgError) error {
	child := pattern.Name{Schema: violation.SchemaName, Table: violation.TableName}
	var parents []pattern.Name
	var pending bool
	var orphan, columns string
	err := w.conn.QueryRow(ctx, `SELECT (SELECT jsonb_agg(jsonb_build_object('Schema', nspname, 'Table', relname))
				FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = ANY (parents) AND relkind = 'r'),
			EXISTS (SELECT FROM walpipe.outbox WHERE relation::oid = ANY (parents || conrelid)),
			(SELECT format('%s AND NOT EXISTS (SELECT FROM %s p WHERE %s)', string_agg(format('t.%I IS NOT NULL', c.attname), ' AND '),
					confrelid::regclass, string_agg(format('p.%I = t.%I', p.attname, c.attname), ' AND '))
				FROM unnest(conkey, confkey) k (here, there) JOIN pg_attribute c ON (c.attrelid, c.attnum) = (conrelid, here)
				JOIN pg_attribute p ON (p.attrelid, p.attnum) = (confrelid, there)),
			(SELECT string_agg(quote_ident(attname), ', ') FROM pg_attribute WHERE attrelid = conrelid AND attnum > 0 AND NOT attisdropped AND attgenerated = '')
		FROM pg_constraint, LATERAL (SELECT confrelid || array(SELECT relid::oid FROM pg_partition_tree(confrelid))) tree (parents)
		WHERE conrelid = $1::text::regclass AND conname = $2`, postgres.Table(child), violation.ConstraintName).Scan(&parents, &pending, &orphan, &columns)
	if err := cmp.Or(err, w.loadRouting(ctx)); err != nil {
		return err
	}
	lacks := func(name pattern.Name) bool {
		_, replicated := w.routing.Routes[name]
		return !replicated || !w.routing.Gets(name)
	}
	if err = violation; pending && !slices.ContainsFunc(parents, lacks) {
		err = w.runUndoably(ctx, "DO "+postgres.Literal(fmt.Sprintf(`DECLARE walpipe_aside %[1]s[]; BEGIN
			LOCK ONLY %[1]s IN EXCLUSIVE MODE; -- a writer that waited for one of the rows would find it gone
			WITH gone AS (DELETE FROM ONLY %[1]s t WHERE %[2]s RETURNING t.*::%[1]s AS whole) SELECT array_agg(whole) INTO walpipe_aside FROM gone;
			ALTER TABLE %[1]s VALIDATE CONSTRAINT %[3]s;
			INSERT INTO %[1]s (%[4]s) OVERRIDING SYSTEM VALUE SELECT %[4]s FROM unnest(walpipe_aside); END`,
			postgres.Table(child), orphan, postgres.Ident(violation.ConstraintName), columns)), sqlscript.Settings{"enable_seqscan": "on", "enable_hashjoin": "on"})
	}
	if postgres.IsDataError(err) {
		slog.Warn("a foreign key of a migration is left NOT VALID here", "cause", err)
		return nil
	}
	return err
}

var validatesOnly = regexp.MustCompile(`(?is)^ALTER\s+TABLE\s[^,]*\sVALIDATE\s+CONSTRAINT\s[^,]*$`)
