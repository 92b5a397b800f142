package status

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/walpipe/walpipe/internal/outbox"
	"github.com/walpipe/walpipe/internal/store"
	"github.com/walpipe/walpipe/internal/verify"
)

// Worker is what main knows of one, mostly from its last report.
type Worker struct {
	Name        string    `json:"name"`
	LastContact time.Time `json:"last_contact"`
	// Lag is how far behind main it was then, and LagBytes how far that position is behind main now.
	Lag           float64 `json:"lag"`
	LagBytes      uint64  `json:"lag_bytes"`
	SchemaVersion int64   `json:"schema_version"`
	// Integrity is the last verify's verdict.
	Integrity string `json:"integrity"`
	Parked    int64  `json:"parked"`
	Suspended string `json:"suspended,omitzero"`
	// RetentionLeft is how long until the stream drops what that position needs. It is known only with a broker.
	RetentionLeft *float64 `json:"retention_left,omitzero"`
}

func (in *inspector) inspectWorkers(ctx context.Context) error {
	if err := in.check(outbox.CheckWritable(ctx, in.conn)); err != nil {
		return err
	}
	records, err := store.Workers(ctx, in.conn)
	for _, record := range records {
		in.Workers = append(in.Workers, in.inspectWorker(record))
	}
	return err
}

func (in *inspector) inspectWorker(record store.WorkerRecord) Worker {
	w := Worker{Name: record.Name, LastContact: record.HeardAt.UTC(), Integrity: verify.Unverified, Parked: record.Parked, Suspended: cmp.Or(record.Fork, record.Gap)}
	if silence := in.age(record.HeardAt); silence > in.MaxSilence {
		in.problem("see docs/runbook.md, A shop is offline; if it is gone for good, `schemactl retire "+w.Name+"`", "worker %s has been silent for %s", w.Name, silence.Round(time.Second))
	}
	if record.Fork != "" {
		in.problem("docs/runbook.md, A worker has forked", "worker %s has forked: %s", w.Name, record.Fork)
	} else if record.Gap != "" {
		in.problem("its outboxrelay heals this by sending again; if that does not, see docs/runbook.md, Main has failed over", "worker %s is suspended: %s", w.Name, record.Gap)
	}
	var integrity verify.Integrity
	if json.Unmarshal(record.Integrity, &integrity) == nil {
		if w.Integrity = integrity.Verdict(); w.Integrity == verify.Differs {
			in.problem(repairHint, "the last verify found that worker %s differs from main", w.Name)
		}
	}
	var report store.Status
	if json.Unmarshal(record.Report, &report) != nil || len(report.Origins) == 0 {
		return w
	}
	applied := report.Origins[0]
	if started, missing := report.Lanes(applied.Origin); len(missing) > 0 {
		in.problem(lanesHint, "worker %s had applied nothing of the lanes %s", w.Name, strings.Join(missing, ", "))
	} else {
		applied = started[0]
	}
	// A relay that runs on while the worker's pgapply has stopped sends no new report, so the old one is judged by its own age too.
	committed := cmp.Or(applied.CommittedAt, applied.AppliedAt)
	lag := max(report.Now.Sub(committed), 0).Round(time.Millisecond)
	w.Lag, w.LagBytes, w.SchemaVersion = lag.Seconds(), behind(in.walEnd, applied.Position), report.SchemaVersion
	if stale := in.age(report.Now) > in.MaxSilence && in.age(record.HeardAt) <= in.MaxSilence; stale || lag > in.MaxLag {
		in.problem("run `schemactl status` there; its `natssub | pgapply` is stopped or slow", "worker %s was last known to be at a transaction that is now %s old",
			w.Name, in.age(committed).Round(time.Second))
	}
	if left := in.retention - in.age(committed); in.retention > 0 {
		if w.RetentionLeft = new(max(left, 0).Seconds()); left < in.retention/4 {
			in.problem("bring it back, or raise natspub's --max-age; after that it must be rebuilt", "the stream keeps what worker %s needs for only %s more", w.Name, max(left, 0).Round(time.Second))
		}
	}
	return w
}
