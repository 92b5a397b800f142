// Command schemactl sets up and looks after a main and its workers.
package main

import (
	"github.com/walpipe/walpipe/internal/admin"
	"github.com/walpipe/walpipe/internal/cli"
)

const description = `Set up and look after a main database and its workers.

Examples:

	schemactl --db postgres:///main reconcile topology.yaml
	schemactl --db postgres:///main snapshot /backup/monday
	schemactl --db postgres:///shop restore /backup/monday --node shop-17
	schemactl --db postgres:///main migrate up migrations/
	schemactl --db postgres:///main cleanup --slot copy`

func main() { cli.Main("schemactl", description, &admin.Commands{}) }
