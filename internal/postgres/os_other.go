//go:build !linux

package postgres

import "syscall"

func limitSilence(string, string, syscall.RawConn) error { return nil }
