// Pgbindir prints where the test servers find PostgreSQL, so that the shell
// scripts need no second search. It prints nothing if none is installed.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/walpipe/walpipe/internal/testserver"
)

func main() {
	dir, err := testserver.PostgresBinDir()
	if err != nil && !errors.Is(err, testserver.ErrNoPostgres) {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Print(dir)
}
