# shellcheck shell=bash
# Shared by walpipe-main, walpipe-worker and walpipe-archive.

set -uf # no globbing: the *_FLAGS variables are split into words, and may hold patterns

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }
refuse() { say "$@" && exit 64; }

# load_environment FILE exports the file's variables. It is read, not run, so that
# a $ or & in a password means what it means to systemd.
load_environment() {
  local line number=0 name='([A-Za-z_][A-Za-z0-9_]*)'
  local single="^$name='([^']*)'$" double="^$name=\"([^\"\\]*)\"$" bare="^$name=([^'\"\\[:space:]][^\\]*)?$"
  [[ -r $1 && ! -d $1 ]] || refuse "cannot read $1; see --help"
  while read -r line || [[ $line ]]; do
    ((++number))
    line=${line%$'\r'}
    [[ -z $line || $line == [#\;]* ]] && continue
    # The line may hold a password, so it is not quoted back.
    [[ $line =~ $single || $line =~ $double || $line =~ $bare ]] ||
      refuse "$1, line $number: write NAME=value, or NAME='value' if it has a backslash or starts with a quote"
    export "${BASH_REMATCH[1]}=${BASH_REMATCH[2]}"
  done <"$1"
}

# configure HELP ARG... reads the command line that the scripts share.
configure() {
  case ${2-} in
  -h | --help) printf 'Usage: %s [<environment-file>]\n\n%s\n' "${0##*/}" "$1" && exit ;;
  esac
  (($# <= 2)) || refuse "expected one environment file; see --help"
  load_environment "${2-/etc/walpipe/walpipe.env}"
}

children=() stopping='' interrupted=''

# forward_signals passes each stop on to the children: the first drains them, the second quits.
forward_signals() { trap 'stopping=yes interrupted=yes; stop_children' INT TERM HUP; }
stop_children() { kill "${children[@]}" 2>/dev/null; }

# adopt PID... names the children, and stops them if the signal came while they were starting.
adopt() {
  children=("$@")
  [[ -z $stopping ]] || stop_children
}

# await PID returns a child's status. A signal ends `wait` early.
await() {
  local status
  while interrupted=''; wait "$1"; status=$?; [[ $interrupted ]]; do :; done
  return "$status"
}

pause() {
  sleep "$1" &
  adopt $!
  await $!
}

# stage PROGRAM ARG... becomes a program that ends with its parent. It gets a session of
# its own, or Ctrl-C would reach it twice and quit it without draining.
stage() { exec setpriv --pdeathsig TERM setsid "$@"; }

# needs_person STATUS is also true of a program that cannot be run.
needs_person() { [[ $1 =~ ^(1|64|126|127)$ ]]; }

# pipeline SOURCE SINK runs two command lines once. Its status is 75 unless a person must act.
# shellcheck disable=SC2086 # the lines are split into words
pipeline() {
  local pipe source sink status result=75
  exec {pipe}> >(stage $2)
  sink=$!
  stage $1 >&"$pipe" {pipe}>&- &
  source=$!
  exec {pipe}>&-
  adopt "$source"
  [[ $stopping ]] || wait "$source"
  if [[ $stopping ]]; then
    # The source ends first, to hear the last acknowledgement, unless the sink is stuck.
    timeout 5 tail --pid "$source" --sleep-interval 0.05 -f /dev/null
    kill "$sink" 2>/dev/null
  fi
  children=("$source" "$sink")
  for _ in source sink; do
    await "${children[0]}"
    status=$? children=("${children[@]:1}")
    if needs_person "$status" && ((result != 64)); then result=$status; fi
  done
  return "$result"
}

# once PROGRAM ARG... runs a program that has no input.
once() {
  stage "$@" </dev/null &
  adopt $!
  await $!
}

# supervise NAME COMMAND... runs a command again until it succeeds, needs a person, or is stopped.
supervise() {
  local delay=1 began status
  forward_signals
  until [[ $stopping ]]; do
    began=$SECONDS
    "${@:2}"
    status=$?
    if needs_person "$status"; then
      say "$1 stopped with status $status and stays stopped: a person must act"
      return "$status"
    fi
    [[ $status == 0 || $stopping ]] && break
    ((SECONDS - began < 60)) || delay=1
    say "$1 ended; restarting in ${delay}s"
    pause "$delay.$((RANDOM % 10))" # jitter, so that a fleet does not return all at once
    delay=$((delay < 30 ? delay * 2 : 60))
  done
  return 0
}

# background NAME COMMAND... supervises a command beside the others, in a shell that is a stage itself.
# shellcheck disable=SC2016 # that shell expands them
background() {
  stage "$BASH" -c 'source "$1" && supervise "${@:2}"' "$0" "${BASH_SOURCE[0]}" "$@" &
  children+=($!)
}

# await_all returns once every command has ended. One that fails leaves the others running:
# a main that cannot take writes must still feed its workers.
await_all() {
  local child result=0
  forward_signals
  for child in "${children[@]}"; do
    await "$child" || result=$?
  done
  return "$result"
}
