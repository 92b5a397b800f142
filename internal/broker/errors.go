package broker

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// ErrTryAgain is wrapped by a caller's own reasons to connect again.
var ErrTryAgain = errors.New("will connect again")

var transientErrors = []error{
	ErrTryAgain, errDisconnected, context.DeadlineExceeded, io.EOF, nats.ErrNoServers, nats.ErrConnectionClosed, nats.ErrTimeout,
	nats.ErrNoResponders, nats.ErrStaleConnection, nats.ErrSlowConsumer, nats.ErrMaxConnectionsExceeded, nats.ErrAuthExpired,
	jetstream.ErrNoStreamResponse, jetstream.ErrStreamNotFound, jetstream.ErrConsumerNotFound, jetstream.ErrConsumerDeleted,
	jetstream.ErrNoHeartbeat, jetstream.ErrMsgIteratorClosed, jetstream.ErrServerShutdown, jetstream.ErrConsumerLeadershipChanged,
}

// transientCodes are the cap on consumers, and what a cluster says while a node is down or a stream is moving.
var transientCodes = []jetstream.ErrorCode{jetstream.JSErrCodeMaximumConsumersLimit, notAssigned, notLeader, streamOffline, consumerOffline}

const notAssigned, notLeader, streamOffline, consumerOffline = 10007, 10009, 10118, 10119

// Transient reports whether the same work may succeed later, on a new connection.
func Transient(err error) bool {
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return false
	}
	if api, ok := errors.AsType[*jetstream.APIError](err); ok && (api.Code == 503 || api.Code == 429 || slices.Contains(transientCodes, api.ErrorCode)) {
		return true
	}
	if network, ok := errors.AsType[*net.OpError](err); ok {
		return network.Op != "remote error" // the broker refuses our certificate
	}
	return slices.ContainsFunc(transientErrors, func(known error) bool { return errors.Is(err, known) })
}
