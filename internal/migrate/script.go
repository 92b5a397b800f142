package migrate

import (
	"fmt"
	"slices"

	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/sqlscript"
)

// script is a file's statements.
type script struct {
	file
	statements []sqlscript.Statement
	// alone means that its statements cannot run in a transaction.
	alone bool
}

func (s *script) text(statement sqlscript.Statement) string {
	return s.sql[statement.From:statement.To]
}

func parse(f file) (*script, error) {
	statements, err := sqlscript.Split(f.sql)
	if err != nil {
		return nil, fmt.Errorf("%s, %w", f.path, err)
	}
	// The transaction that many people write round a migration is there anyway.
	if n := len(statements); n >= 2 && statements[0].Is("BEGIN", "START") && statements[n-1].Is("COMMIT", "END") {
		statements = statements[1 : n-1]
	}
	if len(statements) == 0 {
		return nil, fault.Fixf("write it, or if there is nothing to do, write SELECT 1", "%s has no statement", f.path)
	}
	s := &script{f, statements, slices.ContainsFunc(statements, runsAlone)}
	for _, statement := range statements {
		refuse := func(what, hint string) error {
			return fault.Fixf(hint, "%s, line %d: %s", f.path, statement.Line, what)
		}
		switch {
		case statement.Is("BEGIN", "START", "COMMIT", "END", "ROLLBACK", "ABORT", "SAVEPOINT", "RELEASE", "DISCARD") ||
			statement.Is("PREPARE") && statement.Has("TRANSACTION"):
			return nil, refuse("a migration is one transaction, and cannot control it", "put each transaction in a migration of its own")
		case statement.Is("COPY") && statement.Has("STDIN", "STDOUT"):
			return nil, refuse("COPY has no client to talk to here", "use INSERT")
		case s.alone && statement.Is("DROP") && len(slices.DeleteFunc(slices.Clone(statements), onlySets)) > 1:
			return nil, refuse("this cannot be taken back if another statement of the file fails", "move it to a migration of its own")
		case s.alone && !runsAlone(statement) && !onlySets(statement):
			return nil, refuse("this statement shares its file with one that cannot run in a transaction", "move it to a migration of its own")
		}
	}
	return s, nil
}

func runsAlone(s sqlscript.Statement) bool {
	return s.Is("VACUUM") || s.Is("CREATE", "DROP", "REINDEX") && slices.Contains(s.Words[:min(len(s.Words), 4)], "CONCURRENTLY")
}

func onlySets(s sqlscript.Statement) bool { return s.Is("SET", "RESET") }

// surelyData statements reach workers as their rows, or have nothing to tell them.
func surelyData(s sqlscript.Statement) bool {
	return onlySets(s) || s.Is("TRUNCATE", "ANALYZE", "ANALYSE", "LOCK", "NOTIFY")
}

// probablyData statements do too, unless running one shows that it changes the catalog.
func probablyData(s sqlscript.Statement) bool {
	return len(s.Words) == 0 || s.Is("INSERT", "UPDATE", "DELETE", "MERGE", "WITH", "SELECT", "VALUES", "TABLE", "COPY", "DO", "CALL",
		"PREPARE", "EXECUTE", "DEALLOCATE", "EXPLAIN", "SHOW")
}

// rewritesAlike reports whether a table that the statement rewrites must come out the same on every node.
func rewritesAlike(s sqlscript.Statement) bool {
	return s.Is("CLUSTER") || s.Is("ALTER") && !s.Has("ADD", "USING")
}
