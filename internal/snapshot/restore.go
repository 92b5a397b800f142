package snapshot

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/outbox"
	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/store"
)

// RestoreConfig is the command line of `schemactl restore`.
type RestoreConfig struct {
	Path   string        `arg:"" help:"Directory that snapshot made."`
	Node   string        `required:"" placeholder:"NAME" help:"The worker's name: letters, digits, - and _."`
	MaxAge time.Duration `env:"WALPIPE_MAX_SNAPSHOT_AGE" default:"14d" help:"Refuse an older snapshot."`
	Jobs   int           `default:"4" help:"How many tables and indexes to restore at once."`
}

var nodeName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,63}$`)

// Validate is called by the flag parser.
func (c *RestoreConfig) Validate() error {
	if !nodeName.MatchString(c.Node) {
		return fmt.Errorf("node name %.80q: use up to 63 letters, digits, - and _", c.Node)
	}
	return checkJobs(c.Jobs)
}

// Restore makes the empty database behind conn a worker, and returns a summary. CheckStream may refuse the snapshot's position.
func Restore(ctx context.Context, conn *pgx.Conn, dsn string, config RestoreConfig, checkStream func(format.Stamp) error) (string, error) {
	m, err := readManifest(config.Path)
	if err != nil {
		return "", err
	}
	if age := time.Since(m.Taken); age > config.MaxAge {
		return "", fault.Fixf("take a new one; or raise --max-age, if the stream keeps messages that long",
			"the snapshot is %s old, which is more than --max-age", age.Round(time.Second))
	}
	pgRestore, err := findTool(ctx, "pg_restore", m.DumpVersion)
	if err := cmp.Or(err, checkStream(m.Position)); err != nil {
		return "", err
	}
	args, err := m.roleArguments(ctx, conn)
	if err != nil {
		return "", err
	}
	dump := filepath.Join(config.Path, dumpName)
	list, unchecked, err := m.writeList(ctx, pgRestore, dump, config.Node)
	if err != nil {
		return "", err
	}
	defer os.Remove(list)
	if err := claim(ctx, conn); err != nil {
		return "", err
	}
	if err := pgRestore.run(ctx, dsn, conn.Config(), len(m.Tables), append(args, "--exit-on-error", fmt.Sprint("--jobs=", config.Jobs), "--use-list="+list, "--", dump)...); err != nil {
		return "", fmt.Errorf("the database is half restored, and must be dropped and created again: %w", err)
	}
	for _, key := range unchecked {
		if _, err := conn.Exec(ctx, key.Add); err != nil {
			slog.Warn("left out a foreign key to rows that this worker does not get", "cause", err)
		}
	}
	node := store.Node{Role: store.Worker, Name: config.Node, Incarnation: store.NewIncarnation(), Main: m.Position.Origin, Filter: m.Filter}
	return fmt.Sprintf("worker %s is at %s of %s, schema version %d", node.Name, m.Position.Position, node.Main, m.SchemaVersion),
		postgres.Atomically(ctx, conn, func() error { return m.finish(ctx, conn, node) })
}

// claim marks an empty database as being restored, which keeps pgapply and other restores out.
func claim(ctx context.Context, conn *pgx.Conn) error {
	return postgres.Atomically(ctx, conn, func() error {
		if err := store.Lock(ctx, conn, false); err != nil {
			return err
		}
		if _, err := store.ReadNode(ctx, conn); err != nil {
			return err
		}
		var occupant *string
		if err := conn.QueryRow(ctx, `SELECT min(c.oid::regclass::text) FROM pg_class c WHERE oid >= 16384 AND relkind IN ('r', 'p', 'v', 'm', 'S', 'f')
			AND relpersistence <> 't' AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')`).
			Scan(&occupant); err != nil {
			return err
		} else if occupant != nil {
			return fault.Fixf("restore into a new database", "the database is not empty: it has %s", *occupant)
		}
		return cmp.Or(store.Install(ctx, conn), store.SaveNode(ctx, conn, store.Node{Role: store.Restoring}))
	})
}

// finish sets the role and the position, last and together.
func (m *manifest) finish(ctx context.Context, conn *pgx.Conn, node store.Node) error {
	var queries pgx.Batch
	for _, route := range m.Routes {
		store.SaveRoute(&queries, route)
	}
	for _, migration := range m.Migrations {
		store.SaveMigration(&queries, migration)
	}
	everyLane := m.Position
	everyLane.Origin = format.LaneOrigin(node.Main, format.EveryLane)
	store.SavePosition(&queries, m.Position, m.Taken)
	store.SavePosition(&queries, everyLane, m.Taken)
	return cmp.Or(conn.SendBatch(ctx, &queries).Close(), store.SaveNode(ctx, conn, node), outbox.Align(ctx, conn, node, true))
}

// roleArguments keep owners and privileges if this server has the roles for them.
func (m *manifest) roleArguments(ctx context.Context, conn *pgx.Conn) (args []string, err error) {
	var owners, grantees []string
	err = conn.QueryRow(ctx, `SELECT array(SELECT unnest($1::text[]) EXCEPT SELECT rolname FROM pg_roles WHERE pg_has_role(oid, 'MEMBER')),
		array(SELECT unnest($2::text[]) EXCEPT SELECT rolname FROM pg_roles)`, m.Owners, m.Grantees).Scan(&owners, &grantees)
	if len(owners) > 0 {
		slog.Warn("the restoring role will own everything, since it cannot act as main's owners here", "roles", strings.Join(owners, ", "))
		args = append(args, "--no-owner")
	}
	if len(grantees) > 0 {
		slog.Warn("privileges are not restored, since this server lacks roles that have some on main", "roles", strings.Join(grantees, ", "))
		args = append(args, "--no-privileges")
	}
	return args, err
}

var listEntry = regexp.MustCompile(`^\d+; (\d+ \d+) (?:TABLE DATA|FK CONSTRAINT) `)

// writeList writes pg_restore's list without the rows that are not routed to the node, and without
// the foreign keys to rows that it lacks. Those keys it returns.
func (m *manifest) writeList(ctx context.Context, pgRestore tool, dump, node string) (path string, unchecked []foreignKey, err error) {
	has, skip := map[uint32]bool{}, map[string]bool{}
	for _, t := range m.Tables {
		has[t.OID] = true
	}
	for _, route := range m.Routes {
		if !route.Reaches(node) {
			has[route.MainOID], skip["0 "+fmt.Sprint(route.MainOID)] = false, true
		}
	}
	for _, key := range m.ForeignKeys {
		if slices.ContainsFunc(key.References, func(oid uint32) bool { return !has[oid] }) {
			skip["2606 "+fmt.Sprint(key.OID)], unchecked = true, append(unchecked, key) // 2606 is pg_constraint
		}
	}
	entries, err := exec.CommandContext(ctx, pgRestore.path, "--list", "--", dump).Output()
	if err != nil {
		return "", nil, fmt.Errorf("list %s: %w", dump, err)
	}
	file, err := os.CreateTemp("", "walpipe-")
	if err != nil {
		return "", nil, err
	}
	var kept strings.Builder
	for line := range strings.Lines(string(entries)) {
		if entry := listEntry.FindStringSubmatch(line); entry == nil || !skip[entry[1]] {
			kept.WriteString(line)
		}
	}
	_, err = file.WriteString(kept.String())
	return file.Name(), unchecked, cmp.Or(err, file.Close())
}
