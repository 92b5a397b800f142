# shellcheck shell=bash
# Shared by the scripts here and by .ci/run. Sourcing it moves to the repository's root.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# As in the packages, so that the tests run what is shipped and everything is compiled once.
export CGO_ENABLED=0 GOFLAGS="-trimpath ${GOFLAGS-}"

# Root's home is closed to the unprivileged user that runs PostgreSQL.
if ((EUID == 0)); then
  cache=/var/cache/walpipe
else
  cache=${XDG_CACHE_HOME:-$HOME/.cache}/walpipe
fi

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }
die() { say "$@" && exit 1; }
have() { command -v "$1" >/dev/null; }

as_root() {
  if ((EUID == 0)); then "$@"; else sudo -n "$@"; fi
}

may_install() { have apt-get && as_root true 2>/dev/null; }

refresh_package_lists() {
  if [[ -z ${lists_refreshed-} ]] && may_install; then
    as_root apt-get update -qq >&2
    lists_refreshed=yes
  fi
}

# install_packages PACKAGE... installs Debian's packages, or names the command that would.
install_packages() {
  (($# > 0)) || return 0
  may_install || die "something is missing; install it with: sudo apt-get install $*"
  say "installing $*"
  refresh_package_lists
  # Debian's server package would otherwise create a cluster and start it.
  local no_cluster=/etc/postgresql-common/createcluster.d/walpipe-install.conf status=0
  as_root mkdir -p "${no_cluster%/*}"
  echo 'create_main_cluster = false' | as_root tee "$no_cluster" >/dev/null
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends --no-upgrade "$@" >&2 || status=$?
  as_root rm "$no_cluster"
  return "$status"
}

have go || die "Go is missing: see https://go.dev/doc/install"

# find_postgres sets pgbin by the tests' own rule, and fails if there is no server.
find_postgres() {
  pgbin=$(go run -buildvcs=false ./scripts/pgbindir) || exit
  [[ -n $pgbin ]]
}

# debian_major prints the PostgreSQL version that apt would install, or a pattern for it.
debian_major() {
  apt-cache depends postgresql 2>/dev/null | grep -m1 -oP 'Depends: postgresql-\K\d+' || echo '*'
}

has_wal2json() { [[ -e $("$pgbin/pg_config" --pkglibdir)/wal2json.so ]]; }

require_pgbench() {
  [[ -x $pgbin/pgbench ]] || die "$pgbin has no pgbench: install this PostgreSQL's contrib package"
}

# conda_postgres MAJOR prints the directory of that version's programs, which it installs from conda-forge.
conda_postgres() {
  local prefix=$cache/postgresql-$1
  if [[ ! -x $prefix/bin/postgres ]]; then
    have micromamba || die "PostgreSQL $1 comes from conda-forge; install micromamba: https://mamba.readthedocs.io"
    say "installing conda-forge's PostgreSQL $1 in $prefix"
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "postgresql=$1" >&2 || exit
  fi
  echo "$prefix/bin"
}

# need_postgres provides a server and pgbench. Without root, conda-forge's build will do.
need_postgres() {
  if ! find_postgres; then
    if ! may_install && have micromamba; then
      WALPIPE_TEST_PGBIN=$(conda_postgres 18)
      export WALPIPE_TEST_PGBIN
    else
      install_packages postgresql
    fi
    find_postgres
  fi
  require_pgbench
}

# need_postgres_and_wal2json [PROGRAM...] also provides programs that share their package's name.
need_postgres_and_wal2json() {
  local missing=() program
  if ! find_postgres; then
    refresh_package_lists
    missing+=(postgresql "postgresql-$(debian_major)-wal2json")
  elif ! has_wal2json; then
    if [[ $pgbin =~ ^/usr/lib/postgresql/([0-9]+)/bin$ ]]; then
      missing+=("postgresql-${BASH_REMATCH[1]}-wal2json")
    else
      say "the PostgreSQL in $pgbin has no wal2json; the tests that compare with it will use the machine's own server"
    fi
  fi
  for program; do
    have "$program" || missing+=("$program")
  done
  install_packages "${missing[@]}"
  find_postgres
  require_pgbench
}

# exec_go NAME ARG... becomes the program in scripts/NAME. `go run` would not pass signals on.
exec_go() {
  go build -buildvcs=false -o "$cache/$1" "./scripts/$1"
  exec "$cache/$1" "${@:2}"
}
