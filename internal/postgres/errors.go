package postgres

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// SQLSTATE codes that walpipe tells apart.
const (
	InvalidEncoding       = "22021"
	Deadlock              = "40P01"
	InsufficientPrivilege = "42501"
	UndefinedColumn       = "42703"
	UndefinedTable        = "42P01"
	UndefinedObject       = "42704"
	LockNotAvailable      = "55P03"
	ObjectInUse           = "55006"
	LimitExceeded         = "53400"
	CannotConnectNow      = "57P03"
)

// Code returns the SQLSTATE of a server's error, or "".
func Code(err error) string {
	if server, ok := errors.AsType[*pgconn.PgError](err); ok {
		return server.Code
	}
	return ""
}

// transientCodes are conflicts with other sessions, and a server that is full, starting or stopping.
var transientCodes = []string{"40001", Deadlock, LockNotAvailable, "53300", "57014", "57P01", "57P02", CannotConnectNow, "57P05"}

// Transient reports whether the same work may succeed later, on a new connection.
func Transient(err error) bool {
	if code := Code(err); code != "" {
		return slices.Contains(transientCodes, code) || strings.HasPrefix(code, "08") && code != "08P01"
	}
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return false
	}
	_, network := errors.AsType[*net.OpError](err)
	_, lookup := errors.AsType[*net.DNSError](err)
	_, wrongRole := errors.AsType[*pgconn.NotPreferredError](err)
	return network || lookup || wrongRole || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, pgconn.ErrConnClosed) || errors.Is(err, context.DeadlineExceeded) ||
		errors.Is(err, pgconn.ErrReadOnlyConnection) || errors.Is(err, pgconn.ErrStandbyConnection)
}

// Detail returns a server error's DETAIL, which its message leaves out, ready to append.
func Detail(err error) string {
	if server, ok := errors.AsType[*pgconn.PgError](err); ok && server.Detail != "" {
		return ": " + server.Detail
	}
	return ""
}

// IsDataError reports whether the server refused the data that it was given, and not the session that gave it.
func IsDataError(err error) bool {
	code := Code(err)
	return code != InsufficientPrivilege && slices.Contains([]string{"0A", "21", "22", "23", "27", "42", "44", "54", "P0"}, code[:min(len(code), 2)])
}
