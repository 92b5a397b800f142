//go:build !linux

package pipe

import "os"

func growPipe(*os.File) {}

func unreadBytes(*os.File) int { return 0 }
