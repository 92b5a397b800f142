package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

func TestEveryEarlierSchemaOpensWithItsRows(t *testing.T) {
	t.Parallel()
	upgrades, err := filepath.Glob("../store/sql/0*.sql")
	must(t, err)
	for version := 1; version < len(upgrades); version++ {
		s := newShell(t, sales, "CREATE SCHEMA walpipe")
		for _, file := range upgrades[:version] {
			sql, err := os.ReadFile(file)
			must(t, err)
			s.target.exec(string(sql))
		}
		s.target.exec(fmt.Sprint("UPDATE walpipe.version SET version = ", version), "INSERT INTO walpipe.position VALUES ('a@1', '0/1', '', '', now())")
		events := ""
		if s.target.value("SELECT to_regclass('walpipe.outbox') IS NOT NULL") == "t" {
			s.target.exec("SELECT walpipe.enqueue('kept', '1')")
			events = "kept"
		}
		s.write("lines", stamped("a@1", 1, insertLine("1", "0"))+stamped("a@1", 2, insertLine("2", "0")))
		s.run("pgapply lines")
		s.target.expect(saleIDs, "2")
		s.target.expect("SELECT version FROM walpipe.version", fmt.Sprint(len(upgrades)))
		s.expect(`outboxrelay --source "$WALPIPE_TARGET" --until now | jq -r 'select(.transactional) | .prefix'`, events)
	}
}
