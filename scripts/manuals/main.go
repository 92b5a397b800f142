// Command manuals writes man pages and shell completions from programs' own --help.
package main

import (
	"fmt"
	"os"
	"path/filepath"
)

func main() {
	if len(os.Args) < 4 {
		fmt.Fprintln(os.Stderr, "usage: manuals SHARE-DIR VERSION PROGRAM...")
		os.Exit(64)
	}
	for _, program := range os.Args[3:] {
		if err := write(os.Args[1], os.Args[2], program); err != nil {
			fmt.Fprintln(os.Stderr, "manuals:", err)
			os.Exit(1)
		}
	}
}

func write(share, version, program string) error {
	root, err := readHelp(program, "")
	if err != nil {
		return err
	}
	name := filepath.Base(program)
	for path, text := range map[string]string{
		"man/man1/" + name + ".1":                     manPage(name, version, root),
		"bash-completion/completions/" + name:         bashCompletion(name, root),
		"zsh/site-functions/_" + name:                 zshCompletion(name, root),
		"fish/vendor_completions.d/" + name + ".fish": fishCompletion(name, root),
	} {
		path = filepath.Join(share, path)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			return err
		}
	}
	return nil
}
