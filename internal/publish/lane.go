package publish

import (
	"context"
	"strings"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/broker"
	"github.com/walpipe/walpipe/internal/pipe"
)

// lane writes one subject's part of each transaction, with a chain of positions of its own.
type lane struct {
	*publisher
	name    string
	layout  format.Layout
	isSplit bool // false of the only lane
	safe    format.LSN
	// change is the default lane's record of a change of layout.
	change *broker.Split
	// told means that a stamp of this run has had the layout.
	told bool

	share
	// part is its lines of the transaction that is described by piece, and not yet packed.
	part    []byte
	piece   pipe.Transaction
	writing bool
}

// position includes what is packed and not yet sent.
func (l *lane) position() format.LSN { return l.ledger[l.subject.origin].Position }

func (l *lane) isUnknown() bool { return l.position() == 0 }

// stamp returns the lane's stamp for one of the origin's, and false if the lane has passed that.
func (l *lane) stamp(of format.Stamp) (_ format.Stamp, due bool) {
	stamp := format.Stamp{
		Origin: l.subject.origin, Prev: l.position(), Position: of.Position, Timeline: of.Timeline, Filter: of.Filter, Snapshot: of.Snapshot, Split: l.isSplit,
	}
	if stamp.Prev >= stamp.Position {
		return stamp, false
	}
	if stamp.Prev == l.change.Since && stamp.Prev != 0 { // tables may have come from any former lane
		stamp.After, l.told = strings.Join(l.change.Former.Lanes(), " "), false
	}
	if stamp.Position == l.change.Since && l.name != format.DefaultLane { // a new lane opens, perhaps under the name of one that a reader has yet to finish
		stamp.In = format.DefaultLane
	}
	if !l.told {
		stamp.Layout, l.told = l.layout, true
	}
	if of.Snapshot || l.isUnknown() {
		stamp.Prev = of.Prev
	}
	return stamp, true
}

func (l *lane) beat(ctx context.Context, to format.Stamp, timestamp []byte) error {
	to.Snapshot = false
	stamp, due := l.stamp(to)
	if !due {
		return nil
	}
	header := format.Header{Timestamp: timestamp}
	stamp.Layout = l.layout
	l.part = format.AppendCommit(format.AppendBegin(l.part[:0], &header, &stamp), &header, stamp.Position)
	return l.pack(ctx, &pipe.Transaction{Stamp: stamp}, l.part)
}

func (l *lane) start(header *format.Header, of format.Stamp) {
	stamp, due := l.stamp(of)
	if l.writing = due; due {
		stamp.Carries, stamp.In, stamp.By = strings.Join(l.carries, " "), strings.Join(l.in, " "), l.by
		l.piece, l.part = pipe.Transaction{Stamp: stamp, Unfinished: true}, format.AppendBegin(pipe.Shorten(l.part, 0), header, &stamp)
	}
}

func (l *lane) add(ctx context.Context, line []byte) error {
	if !l.writing {
		return nil
	}
	if l.part = append(l.part, line...); len(l.part) <= l.maxText { // the packer must know whether it all fits in one message
		return nil
	}
	return l.packPart(ctx)
}

func (l *lane) packPart(ctx context.Context) error {
	err := l.pack(ctx, &l.piece, l.part)
	l.part, l.piece.Continued = pipe.Shorten(l.part, 0), true
	return err
}

func (l *lane) finish(ctx context.Context, header *format.Header) error {
	if !l.writing {
		return nil
	}
	l.writing, l.piece.Unfinished, l.part = false, false, format.AppendCommit(l.part, header, l.piece.Stamp.Position)
	if err := l.pack(ctx, &l.piece, l.part); err != nil || len(l.carries) == 0 {
		return err
	}
	return l.flush(ctx, false) // before the lanes that wait for it
}
