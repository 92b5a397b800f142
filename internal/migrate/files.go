// Package migrate runs numbered SQL files on main, and has the workers follow.
package migrate

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/store"
)

// file is one of a migration's two.
type file struct {
	path, sql string
}

// migration is a version's files. The path of a missing one is empty.
type migration struct {
	version  int64
	name     string
	up, down file
}

var fileName = regexp.MustCompile(`^(\d{1,18})_(.+)\.(up|down)\.sql$`)

// readFiles returns the migrations in order.
func readFiles(dir fs.FS) ([]*migration, error) {
	entries, err := fs.ReadDir(dir, ".")
	if err != nil {
		return nil, err
	}
	byVersion := map[int64]*migration{}
	for _, entry := range entries {
		parts := fileName.FindStringSubmatch(entry.Name())
		if hidden := strings.HasPrefix(entry.Name(), "."); parts == nil && (hidden || !strings.EqualFold(filepath.Ext(entry.Name()), ".sql")) {
			continue
		} else if parts == nil {
			return nil, fault.Fixf("rename it, or move it away", "%s is not named like 001_name.up.sql or 001_name.down.sql", entry.Name())
		}
		version, _ := strconv.ParseInt(parts[1], 10, 64)
		m := cmp.Or(byVersion[version], &migration{version: version, name: parts[2]})
		f := map[string]*file{"up": &m.up, "down": &m.down}[parts[3]]
		if f.path != "" || m.name != parts[2] {
			return nil, fault.Fixf("give the newer one the next free number", "%s and %s have the same number", cmp.Or(f.path, m.up.path, m.down.path), entry.Name())
		}
		if *f, err = readFile(dir, entry.Name()); err != nil {
			return nil, err
		}
		byVersion[version] = m
	}
	migrations := slices.SortedFunc(maps.Values(byVersion), func(a, b *migration) int { return cmp.Compare(a.version, b.version) })
	for _, m := range migrations {
		if m.up.path == "" {
			return nil, fmt.Errorf("%s has no up file", m.down.path)
		}
	}
	return migrations, nil
}

// readFile gives the same text however an editor or a checkout has saved it.
func readFile(dir fs.FS, path string) (file, error) {
	const largest = 64 << 20
	if info, err := fs.Stat(dir, path); err == nil && info.Size() > largest {
		return file{}, fmt.Errorf("%s is larger than %d bytes; load data with COPY, outside a migration", path, largest)
	}
	content, err := fs.ReadFile(dir, path)
	if err == nil && (!utf8.Valid(content) || slices.Contains(content, 0)) {
		err = fmt.Errorf("%s is not UTF-8 text", path)
	}
	return file{path, strings.ReplaceAll(strings.TrimPrefix(string(content), "\ufeff"), "\r\n", "\n")}, err
}

// pending checks that the files start with exactly what is in effect, and returns the rest.
func pending(files []*migration, applied []store.Migration) ([]*migration, error) {
	for i, done := range applied {
		switch {
		case i == len(files) || files[i].version > done.Version:
			return nil, fault.Fixf("put the file back; walpipe.migration has its text", "migration %s has been applied, but its file is missing", done)
		case files[i].version < done.Version:
			return nil, fault.Fixf("give it the next free number", "%s has not been applied, but the later %s has", files[i].up.path, done)
		case store.Checksum(files[i].up.sql) != done.Checksum:
			return nil, fault.Fixf("put the file back as walpipe.migration has it, and make the change in a new migration",
				"%s has been edited since it was applied", files[i].up.path)
		}
	}
	// Numbers that step by one have no holes; timestamps may.
	const firstTimestamp = 1e7
	for i := max(len(applied), 1); i < len(files); i++ {
		if next := files[i-1].version + 1; files[i].version != next && files[i].version < firstTimestamp && countsByOne(files[:i]) {
			return nil, fault.Fixf("add it, or renumber", "migration %03d is missing before %s", next, files[i].up.path)
		}
	}
	return files[len(applied):], nil
}

func countsByOne(files []*migration) bool {
	return files[0].version <= 1 && files[len(files)-1].version-files[0].version == int64(len(files)-1)
}

var notInName = regexp.MustCompile(`[^\pL\pN]+`)

// New writes the two files of the next migration, and returns their paths.
func New(dir, name string) (paths []string, err error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	files, err := readFiles(os.DirFS(dir))
	if err != nil {
		return nil, err
	}
	version, digits := int64(1), 3
	if len(files) > 0 {
		last := files[len(files)-1]
		version, digits = last.version+1, strings.Index(last.up.path, "_")
	}
	name = cmp.Or(strings.Trim(notInName.ReplaceAllString(strings.ToLower(name), "_"), "_"), "migration")
	for _, direction := range []string{"up", "down"} {
		paths = append(paths, filepath.Join(dir, fmt.Sprintf("%0*d_%s.%s.sql", digits, version, name, direction)))
		if err := os.WriteFile(paths[len(paths)-1], nil, 0o666); err != nil {
			return nil, err
		}
	}
	return paths, nil
}
