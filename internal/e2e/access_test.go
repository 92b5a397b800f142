package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/walpipe/walpipe/internal/testserver"
)

// startGuarded starts a server that admits any role but the tests' own only over TLS, and by SCRAM.
// Its certificate is the file cert of s.
func startGuarded(s *shell) *testserver.Postgres {
	options := quick(nil)
	options.HBA = "host all postgres 127.0.0.1/32 trust\nhostssl all all 127.0.0.1/32 scram-sha-256"
	server := startPostgres(s.t, options)
	info, err := os.Stat(server.Dir)
	must(s.t, err)
	for from, to := range map[string]string{"cert": "server.crt", "key": "server.key"} {
		content, err := os.ReadFile(filepath.Join(s.dir, from))
		must(s.t, err)
		must(s.t, os.WriteFile(filepath.Join(server.Dir, to), content, 0o600))
		must(s.t, os.Chown(filepath.Join(server.Dir, to), int(info.Sys().(*syscall.Stat_t).Uid), -1))
	}
	admin := &database{s.t, server, "postgres", server.DSN("postgres")}
	admin.exec("ALTER SYSTEM SET ssl = on", "SELECT pg_reload_conf()", "CREATE ROLE shop_owner")
	admin.await("SHOW ssl", "on")
	return server
}

// newGuardedShell has a guarded source and target, whose tables are shop_owner's. Passwords come from a file.
func newGuardedShell(t *testing.T) *shell {
	keys := &shell{t: t, dir: t.TempDir()}
	keys.writeCertificate()
	keys.write("pgpass", "*:*:*:*:hunter2\n")
	must(t, os.Chmod(filepath.Join(keys.dir, "pgpass"), 0o600))
	s := newShellOn(t, startGuarded(keys), startGuarded(keys),
		"REVOKE CREATE ON SCHEMA public FROM PUBLIC", "GRANT CREATE ON SCHEMA public TO shop_owner")
	return s.with("PGSSLROOTCERT="+filepath.Join(keys.dir, "cert"), "PGPASSFILE="+filepath.Join(keys.dir, "pgpass"))
}

const asOwner = "SET ROLE shop_owner"

// login creates a role with the grants, in which $role and $db stand for the names, and returns the database as it sees it.
func (d *database) login(role string, grants ...string) string {
	d.t.Helper()
	d.exec("CREATE ROLE "+role+" LOGIN PASSWORD 'hunter2'", strings.NewReplacer("$role", role, "$db", d.name).Replace(strings.Join(grants, ";")))
	return fmt.Sprintf("postgres://%s@127.0.0.1:%d/%s?sslmode=verify-full", role, d.server.Port, d.name)
}

// The grants of docs/privileges.md.
const (
	grantReplication = "ALTER ROLE $role REPLICATION"
	grantCreate      = "GRANT CREATE ON DATABASE $db TO $role"
	grantOwner       = "GRANT shop_owner TO $role"
	grantRows        = "GRANT SELECT, INSERT, UPDATE, DELETE, TRUNCATE ON ALL TABLES IN SCHEMA public TO $role"
	grantSchema      = "CREATE SCHEMA walpipe AUTHORIZATION $role"
)

func (d *database) grantReplicaMode() string {
	if d.server.Version() < 15 {
		return "ALTER ROLE $role SET session_replication_role = replica"
	}
	return "GRANT SET ON PARAMETER session_replication_role TO $role"
}

func TestPipelineOverTLSAndSCRAMWithTheListedPrivileges(t *testing.T) {
	t.Parallel()
	s := newGuardedShell(t)
	s.source.exec(asOwner, sales, "INSERT INTO sale VALUES (1, 0)")
	s.target.exec(asOwner, sales)
	source := s.source.login("capture", grantReplication, grantCreate, grantOwner)
	s = s.with("WALPIPE_SOURCE="+source, "WALPIPE_DB="+source,
		"WALPIPE_TARGET="+s.target.login("applier", grantRows, s.target.grantReplicaMode(), grantSchema))

	s.writeCertificate() // another authority's
	for _, program := range []string{"pgcapture --until now", "pgapply < <(echo '" + strings.TrimSpace(insertLine("9", "0")) + "')", "outboxrelay", "schemactl parked list"} {
		s.with("PGSSLROOTCERT=cert").fail(program, 1, "certificate signed by unknown authority")
		s.with("PGPASSWORD=wrong").fail(program, 1, "password authentication failed")
	}
	s.fail(`pgcapture --source "${WALPIPE_SOURCE/verify-full/disable}"`, 1, "no encryption")

	s.run("pgcapture --snapshot --until now | pgapply")
	s.target.expect(saleIDs, "1")
	s.source.exec("TRUNCATE sale", "INSERT INTO sale SELECT g, 0 FROM generate_series(2, 2000) g", "UPDATE sale SET amount = id", "DELETE FROM sale WHERE id > 3")
	s.run("pgcapture --until now | pgapply")
	s.target.expectSameAs(s.source)
	s.run("schemactl cleanup --slot " + s.slot)
	s.source.expect("SELECT slot_name FROM pg_replication_slots WHERE NOT temporary UNION ALL SELECT pubname FROM pg_publication", "")

	s.source.exec("CREATE PUBLICATION given FOR TABLE sale")
	s.with("WALPIPE_SOURCE="+s.source.login("reader", grantReplication, "GRANT SELECT ON sale TO $role")).
		expect("pgcapture --publication given --snapshot --until now"+insertedIDs, "2 3")
}

func TestFleetNeedsNoSuperuser(t *testing.T) {
	t.Parallel()
	s := newGuardedShell(t)
	s.source.exec(asOwner, prices, comments, "INSERT INTO price VALUES (1)", "ALTER TABLE price ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
	node := func(db *database, more ...string) *shell {
		dsn := db.login("node", append(more, grantCreate, grantOwner, db.grantReplicaMode(), "ALTER ROLE $role BYPASSRLS")...)
		if db.server.Version() < 15 { // whose pg_dump does not look at the IP addresses in a certificate
			dsn = strings.Replace(dsn, "verify-full", "verify-ca", 1)
		}
		return s.with("WALPIPE_SLOT=walpipe", "WALPIPE_SOURCE="+dsn, "WALPIPE_TARGET="+dsn, "WALPIPE_DB="+dsn)
	}
	f, w := &fleet{shell: node(s.source, grantReplication), main: s.source}, &worker{node(s.target), s.target, "shop"}
	psql := "psql -X '" + strings.Replace(w.db.login("app"), "verify-full", "require", 1) + "'"
	f.main.login("app", "GRANT SELECT, INSERT ON comment TO $role", "GRANT USAGE ON SEQUENCE comment_id_seq TO $role")
	f.write("topology.yaml", writable)
	f.main.exec("REVOKE CREATE ON DATABASE "+f.main.name+" FROM node", "CREATE SCHEMA walpipe AUTHORIZATION node")
	f.fail("schemactl reconcile topology.yaml", 1, "GRANT CREATE ON DATABASE")
	f.main.exec("GRANT CREATE ON DATABASE " + f.main.name + " TO node")
	f.reconcile(writable)
	f.run("schemactl snapshot snapshot")
	w.run("schemactl restore snapshot --node shop")
	f.connect(w)

	w.run(psql + ` -c "INSERT INTO comment (body) VALUES ('up')" -c "SELECT walpipe.status()"`)
	w.fail(psql+` -c "DELETE FROM walpipe.outbox_transaction"`, 1, "permission denied")
	f.main.await("SELECT body FROM comment", "up")
	f.migrate("ALTER TABLE comment ADD luck float8 DEFAULT random(); CREATE TABLE tag (id bigserial PRIMARY KEY); INSERT INTO tag DEFAULT VALUES")
	w.db.await("SELECT count(*) FROM pg_tables WHERE tablename = 'tag'", "1")
	w.db.exec("INSERT INTO tag DEFAULT VALUES")
	f.main.await("SELECT count(*) FROM tag", "2")
	w.db.await(drained, "0")
	f.expect("schemactl verify", "shop: matches main")

	w.db.exec(behindItsBack, "DELETE FROM price")
	f.fail("schemactl verify", 1, "1 of 1 workers differ")
	f.run("schemactl verify --repair")
	f.run("schemactl resync comment")
	w.db.awaitSameAs(f.main)
	f.run("schemactl status")
	w.run("schemactl status")
}

func TestLatin1SourceArrivesExactly(t *testing.T) {
	t.Parallel()
	options := quick(nil)
	options.InitdbArgs = []string{"--encoding=LATIN1"}
	s := newShellOn(t, startPostgres(t, options), sharedTarget)
	s.source.dsn += "&client_encoding=UTF8" // for the test's own statements alone
	schema := []string{`CREATE SCHEMA "Økonomi"`, `CREATE TYPE "Økonomi".humør AS ENUM ('blå')`,
		`CREATE TABLE "Økonomi".café (clé text PRIMARY KEY, größe "Økonomi".humør, äußerst jsonb)`}
	s.source.exec(schema...)
	s.target.exec(schema...)
	const capture, rows = `pgcapture --table '"Økonomi".café' --snapshot --until now`, `SELECT c FROM "Økonomi".café c ORDER BY clé`
	s.source.expect("SHOW server_encoding", "LATIN1")
	s.source.exec(`INSERT INTO "Økonomi".café VALUES ('Ã©', 'blå', '"ÿ"'), ('ñ', NULL, NULL), ('ü', NULL, NULL)`)
	s.run(capture + " | pgapply")
	s.target.expect(rows, `(Ã©,blå,"""ÿ""") (ñ,,) (ü,,)`)

	// A backlog is read through SQL, and the rest over the replication protocol.
	for _, way := range []string{"always", "never"} {
		s.source.exec(`UPDATE "Økonomi".café SET clé = clé || 'þ' WHERE clé LIKE 'ñ%'`, `DELETE FROM "Økonomi".café WHERE clé IN ('ü', '¿')`,
			`INSERT INTO "Økonomi".café VALUES ('¿', 'blå', '["§"]')`)
		s.expect(capture+" --catch-up "+way+` | tee lines | pgapply; jq -r 'select(.action == "I") | .columns[1].type' lines`, `"Økonomi"."humør"`)
	}
	s.target.expect(rows, `(¿,blå,"[""§""]") (Ã©,blå,"""ÿ""") (ñþþ,,)`)
	// A message's content is bytes, which the server does not convert.
	s.source.exec("SELECT pg_logical_emit_message(true, 'préfixe', 'reçu'::text)")
	s.expect(capture+` | jq -r 'select(.transactional) | .prefix + " " + .content_hex'`, "préfixe 7265e775")
}
