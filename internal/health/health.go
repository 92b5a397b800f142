// Package health tells monitors and systemd how a stage is doing.
package health

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/VictoriaMetrics/metrics"
	"github.com/coreos/go-systemd/v22/daemon"
)

var set = metrics.NewSet()

// What a stage has written, if it is a source, or been given, if it is a sink.
var (
	Transactions = set.NewCounter("walpipe_transactions_total")
	Rows         = set.NewCounter("walpipe_rows_total")
	Bytes        = set.NewCounter("walpipe_bytes_total")
	BatchRows    = set.NewPrometheusHistogramExt("walpipe_batch_rows", metrics.ExponentialBuckets(1, 10, 6))
	Skipped      = set.NewCounter("walpipe_skipped_total")
	Parked       = set.NewCounter("walpipe_parked_total")
	Refused      = set.NewCounter("walpipe_refused_total")

	retries  = set.NewCounter("walpipe_retries_total")
	lag      = set.NewGauge("walpipe_lag_seconds", nil)
	lastWork = set.NewGauge("walpipe_last_transaction_timestamp_seconds", nil)
	_        = set.NewGauge("walpipe_healthy", func() float64 {
		if Check() != nil {
			return 0
		}
		return 1
	})
)

// Passed notes that a transaction, which committed at its source at this time, has passed the stage.
func Passed(committed time.Time) {
	now := time.Now()
	if lastWork.Set(float64(now.Unix())); !committed.IsZero() {
		lag.Set(max(now.Sub(committed).Seconds(), 0))
	}
}

var (
	// trouble is why the stage is not working, or nil.
	trouble   atomic.Pointer[string]
	busySince atomic.Int64
	ready     sync.Once
)

func init() { trouble.Store(new("starting")) }

// Working says that the stage has reached its server.
func Working() {
	if trouble.Swap(nil) != nil {
		announce("working")
	}
}

// Retrying says that it has not.
func Retrying(cause error) {
	retries.Inc()
	Waiting("trying again: " + cause.Error())
}

// Waiting says that it cannot work yet.
func Waiting(why string) {
	trouble.Store(&why)
	announce(why)
}

// announce counts a stage as ready even while it retries: a shop must boot without its link.
func announce(status string) {
	ready.Do(func() { _, _ = daemon.SdNotify(false, daemon.SdNotifyReady) }) // there may be no systemd
	_, _ = daemon.SdNotify(false, "STATUS="+strings.Join(strings.Fields(status), " "))
}

// Busy marks the start of one write, or one batch, and Idle its end.
func Busy() { busySince.Store(time.Now().Unix()) }

// Idle ends Busy.
func Idle() { busySince.Store(0) }

// Check returns why the stage is not healthy, or nil.
func Check() error {
	const stall = time.Minute
	if why := trouble.Load(); why != nil {
		return errors.New(*why)
	}
	if since := time.Unix(busySince.Load(), 0); since.Unix() != 0 && time.Since(since) > stall {
		return fmt.Errorf("stalled: one write has taken %s", time.Since(since).Round(time.Second))
	}
	return nil
}

// Serve answers /metrics and /healthz in the background.
func Serve(address string) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return fmt.Errorf("serve metrics: %w", err)
	}
	metrics.ExposeMetadata(true)
	routes := http.NewServeMux()
	routes.HandleFunc("GET /metrics", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; version=0.0.4")
		set.WritePrometheus(w)
		metrics.WriteProcessMetrics(w)
	})
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if err := Check(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		} else {
			fmt.Fprintln(w, "ok")
		}
	})
	go func() { _ = (&http.Server{Handler: routes, ReadHeaderTimeout: 10 * time.Second}).Serve(listener) }()
	return nil
}

// AnswerWatchdog shows systemd that the process is not frozen. Waiting for a server or a reader is no reason to kill it.
func AnswerWatchdog() {
	if interval, _ := daemon.SdWatchdogEnabled(false); interval > 0 {
		go func() {
			for range time.Tick(interval / 3) {
				_, _ = daemon.SdNotify(false, daemon.SdNotifyWatchdog)
			}
		}()
	}
}
