// Package cli is what the programs share on the command line: flags, logs, signals and exit statuses.
package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"regexp"
	"runtime/debug"
	"runtime/pprof"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/health"
)

// version is set by the linker in packaged builds.
var version string

type commonFlags struct {
	LogLevel   slog.Level       `default:"info" placeholder:"LEVEL" help:"Log from this level: debug, info (default), warn or error."`
	LogFormat  string           `default:"text" enum:"text,json" help:"Log to standard error as text or json."`
	CPUProfile string           `placeholder:"FILE" help:"Write a Go CPU profile."`
	Version    kong.VersionFlag `env:"-" help:"Show the version."`
}

// Stage holds the flags that the programs in a pipeline share.
type Stage struct {
	Metrics string `placeholder:"ADDR" help:"Serve Prometheus metrics at /metrics, and a health check at /healthz, such as on 127.0.0.1:9188."`
}

func (s *Stage) start() error {
	if health.AnswerWatchdog(); s.Metrics == "" {
		return nil
	}
	return health.Serve(s.Metrics)
}

// Main parses the command line into flags, calls the Run method of the chosen
// command, and exits. The first signal cancels Run's context; the second quits.
func Main[Flags any](name, description string, flags *Flags) {
	var common commonFlags
	parser := kong.Must(flags, kong.Name(name), kong.Description(description), kong.Embed(&common), durationsTakeDays,
		kong.DefaultEnvars("WALPIPE"), kong.Vars{"version": name + " " + programVersion()},
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, WrapUpperBound: 110}))
	command, err := parser.Parse(os.Args[1:])
	if err != nil {
		err = fault.Usage(err)
	} else if stage, ok := any(flags).(interface{ start() error }); ok {
		err = stage.start()
	}
	if err == nil {
		err = run(name, command, common)
	}
	if err == nil {
		return
	}
	status, hint := fault.Classify(err)
	message := withoutSecrets(err.Error(), os.Args[1:])
	if common.LogFormat == "json" {
		newLogger(name, common).Error(message, "hint", hint, "status", status)
	} else if fmt.Fprintf(os.Stderr, "%s: %s\n", name, message); hint != "" {
		fmt.Fprintf(os.Stderr, "hint: %s\n", hint)
	}
	os.Exit(status)
}

func run(name string, command *kong.Context, common commonFlags) error {
	slog.SetDefault(newLogger(name, common))
	if common.CPUProfile != "" {
		file, err := os.Create(common.CPUProfile)
		if err != nil {
			return err
		}
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	ctx := drainOnSignal()
	command.BindTo(ctx, (*context.Context)(nil))
	err := command.Run()
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return fault.RestartAfter(errors.New("stopped by a signal before the work was done"), "nothing is lost; run it again")
	}
	return err
}

func newLogger(name string, common commonFlags) *slog.Logger {
	options := &slog.HandlerOptions{Level: common.LogLevel}
	var handler slog.Handler = slog.NewTextHandler(os.Stderr, options)
	if common.LogFormat == "json" {
		handler = slog.NewJSONHandler(os.Stderr, options)
	}
	return slog.New(handler).With("program", name)
}

func drainOnSignal() context.Context {
	// Go dies of SIGPIPE on standard output, which systemd would count as a clean end.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	stops := []os.Signal{syscall.SIGINT, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		stops = append(stops, syscall.SIGHUP)
	}
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, stops...)
	ctx, drain := context.WithCancel(context.Background())
	go func() {
		slog.Info("draining; a second signal quits at once", "signal", (<-signals).String())
		drain()
		<-signals
		os.Exit(fault.ExitRestart)
	}()
	return ctx
}

var mayHoldSecret = regexp.MustCompile(`(?i):.*@|password\s*=`)

// withoutSecrets removes from a message any argument that it quotes and that may hold a password.
func withoutSecrets(message string, args []string) string {
	for _, arg := range args {
		if flag, value, assigned := strings.Cut(arg, "="); assigned && strings.HasPrefix(flag, "-") {
			arg = value
		}
		if mayHoldSecret.MatchString(arg) {
			quoted := fmt.Sprintf("%q", arg)
			message = strings.NewReplacer(arg, "<hidden>", quoted, "<hidden>").Replace(message)
		}
	}
	return message
}

func programVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}
