// Package snapshot dumps a database at an exact stream position, and makes a worker from such a dump.
package snapshot

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sync/errgroup"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/pattern"
	"github.com/walpipe/walpipe/internal/store"
)

// A snapshot is a directory with these entries. The manifest is written last.
const (
	manifestName   = "manifest.json"
	dumpName       = "dump"
	unfinishedName = "unfinished"
	version        = 1
)

type manifest struct {
	Version       int          `json:"version"`
	Taken         time.Time    `json:"taken"`
	Position      format.Stamp `json:"position"`
	SchemaVersion int64        `json:"schema_version"`
	// DumpVersion is pg_dump's major version, which pg_restore must have at least.
	DumpVersion int `json:"dump_version"`
	// Filter holds the tables that a worker made from this takes, beyond the topology.
	Filter pattern.Filter `json:"filter"`

	Tables      []table           `json:"tables"`
	ForeignKeys []foreignKey      `json:"foreign_keys"`
	Owners      []string          `json:"owners"`
	Grantees    []string          `json:"grantees"`
	Routes      []store.Route     `json:"topology"`
	Migrations  []store.Migration `json:"migrations"`

	// Files has the SHA-256 of each file of the dump. Checksum is that of this manifest with Checksum empty.
	Files    map[string]string `json:"files"`
	Checksum string            `json:"checksum"`
}

// table is one whose rows are in the dump.
type table struct {
	pattern.Name
	OID uint32
}

type foreignKey struct {
	OID uint32
	// Add makes the key again, without checking the rows.
	Add string
	// References are the tables, or partitions, that hold the rows it points to.
	References []uint32
}

func (m *manifest) write(dir string) (err error) {
	if m.Files, err = checksums(filepath.Join(dir, dumpName)); err != nil {
		return err
	}
	m.Version, m.Checksum = version, ""
	content, err := json.Marshal(m, json.Deterministic(true), jsontext.WithIndent("  "))
	if err != nil {
		return err
	}
	content = bytes.Replace(content, []byte(checksumField+`"`), fmt.Appendf(nil, `%s%x"`, checksumField, sha256.Sum256(content)), 1)
	// The marker becomes the manifest in one step, once that is on disk.
	marker := filepath.Join(dir, unfinishedName)
	if err := cmp.Or(os.WriteFile(marker, append(content, '\n'), 0o600), syncPath(marker)); err != nil {
		return err
	}
	return cmp.Or(os.Rename(marker, filepath.Join(dir, manifestName)), syncPath(dir))
}

const checksumField = "\n  \"checksum\": \""

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// readManifest proves the whole snapshot intact.
func readManifest(dir string) (*manifest, error) {
	const again = "copy the snapshot again, or take a new one"
	content, err := os.ReadFile(filepath.Join(dir, manifestName))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fault.Fixf("take a new one", "%s is not a finished snapshot: it has no %s", dir, manifestName)
	} else if err != nil {
		return nil, err
	}
	var m manifest
	err = json.Unmarshal(content, &m)
	unsigned := bytes.Replace(bytes.TrimSpace(content), []byte(checksumField+m.Checksum), []byte(checksumField), 1)
	switch {
	case m.Version > version:
		return nil, fault.Fixf("upgrade walpipe", "%s has snapshot version %d, and this release reads up to %d", dir, m.Version, version)
	case err != nil || fmt.Sprintf("%x", sha256.Sum256(unsigned)) != m.Checksum:
		return nil, fault.Fixf(again, "the snapshot is damaged: %s does not match its checksum", filepath.Join(dir, manifestName))
	}
	present, err := checksums(filepath.Join(dir, dumpName))
	for name, sum := range m.Files {
		if err == nil && present[name] != sum {
			err = fault.Fixf(again, "the snapshot is damaged: %s is missing or does not match its checksum", filepath.Join(dir, dumpName, name))
		}
	}
	return &m, err
}

func checksums(dir string) (map[string]string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	sums := make([]string, len(entries))
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, entry := range entries {
		group.Go(func() error {
			file, err := os.Open(filepath.Join(dir, entry.Name()))
			if err != nil {
				return err
			}
			defer file.Close()
			hash := sha256.New()
			_, err = io.Copy(hash, file)
			sums[i] = fmt.Sprintf("%x", hash.Sum(nil))
			return err
		})
	}
	err = group.Wait()
	byName := map[string]string{}
	for i, entry := range entries {
		byName[entry.Name()] = sums[i]
	}
	return byName, err
}
