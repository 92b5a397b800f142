package snapshot

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/progress"
)

// tool is pg_dump or pg_restore.
type tool struct {
	path    string
	version int
}

var versionNumber = regexp.MustCompile(`\) (\d+)`)

// findTool returns the oldest one that is new enough: a newer one may write SQL that the server does not know.
func findTool(ctx context.Context, name string, oldest int) (best tool, err error) {
	dirs := filepath.SplitList(os.Getenv("PATH"))
	for _, packaged := range []string{"/usr/lib/postgresql/*/bin", "/usr/pgsql-*/bin", "/opt/homebrew/opt/postgresql@*/bin"} {
		matches, _ := filepath.Glob(packaged)
		dirs = append(dirs, matches...)
	}
	for _, dir := range dirs {
		path := filepath.Join(dir, name)
		output, _ := exec.CommandContext(ctx, path, "--version").Output() // most directories have none
		if number := versionNumber.FindSubmatch(output); number != nil && filepath.IsAbs(path) {
			if major, _ := strconv.Atoi(string(number[1])); major == oldest {
				return tool{path, major}, nil
			} else if major > oldest && (best.version == 0 || major < best.version) {
				best = tool{path, major}
			}
		}
	}
	if best.version == 0 {
		err = fault.Fixf(fmt.Sprintf("install PostgreSQL's client programs (postgresql-client-%d on Debian), or put them on PATH", oldest),
			"found no %s of version %d or later", name, oldest)
	}
	return best, err
}

// checkJobs refuses at once what the tools would refuse only after a slot has been made, or a database claimed.
func checkJobs(jobs int) error {
	if jobs < 1 {
		return errors.New("--jobs must be more than 0")
	}
	return nil
}

var tableProgress = regexp.MustCompile(`(?:dumping contents of|processing data for) table "(.*)"`)

// run passes the password in the environment, and shows a line of progress for the tables.
func (t tool) run(ctx context.Context, dsn string, config *pgx.ConnConfig, tables int, args ...string) error {
	cmd := exec.CommandContext(ctx, t.path, append([]string{"--verbose", "--no-password", "--dbname=" + cmp.Or(withoutPassword(dsn), config.Database, config.User)}, args...)...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) } // so that it stops its own workers
	cmd.Env = append(os.Environ(), "LC_ALL=C", "PGPASSWORD="+config.Password)
	stderr, err := cmd.StderrPipe()
	if err := cmp.Or(err, cmd.Start()); err != nil {
		return err
	}
	meter := progress.Start(filepath.Base(t.path), "tables", int64(tables))
	defer meter.Stop()
	var complaint []string
	for lines := bufio.NewReader(stderr); ; {
		line, err := lines.ReadString('\n')
		if name := tableProgress.FindStringSubmatch(line); name != nil {
			meter.Label(name[1])
			meter.Add(1)
		} else if len(complaint) < 10 && (len(complaint) > 0 || strings.Contains(line, ": error: ")) {
			complaint = append(complaint, line)
		}
		if err != nil {
			break
		}
	}
	if err := cmd.Wait(); err != nil {
		return cmp.Or(ctx.Err(), fmt.Errorf("%s failed (%w): %s", filepath.Base(t.path), err, strings.TrimSpace(strings.Join(complaint, ""))))
	}
	return nil
}

var setting = regexp.MustCompile(`(?s)(\w+)\s*=\s*('(?:[^'\\]|\\.)*'|(?:[^\s\\]|\\.)*)`)

func withoutPassword(dsn string) string {
	isSecret := func(key string) bool { return key == "password" || key == "sslpassword" }
	scheme, rest, isURL := strings.Cut(dsn, "://")
	if !isURL || scheme != "postgres" && scheme != "postgresql" {
		return setting.ReplaceAllStringFunc(dsn, func(pair string) string {
			if isSecret(setting.FindStringSubmatch(pair)[1]) {
				return ""
			}
			return pair
		})
	}
	// Package url cannot be used: it refuses a list of hosts.
	authority, _, _ := strings.Cut(rest, "/")
	if at := strings.LastIndex(authority, "@"); at >= 0 {
		user, _, _ := strings.Cut(rest[:at], ":")
		rest = user + rest[at:]
	}
	address, query, _ := strings.Cut(rest, "?")
	kept := slices.DeleteFunc(strings.Split(query, "&"), func(pair string) bool {
		key, _, _ := strings.Cut(pair, "=")
		key, _ = url.QueryUnescape(key)
		return isSecret(key)
	})
	return strings.TrimSuffix(scheme+"://"+address+"?"+strings.Join(kept, "&"), "?")
}
