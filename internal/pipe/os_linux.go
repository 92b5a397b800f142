package pipe

import (
	"os"

	"golang.org/x/sys/unix"
)

// growPipe lets the stages run further apart. The default size works too, so failure is ignored.
func growPipe(file *os.File) { _, _ = unix.FcntlInt(file.Fd(), unix.F_SETPIPE_SZ, 1<<20) }

// unreadBytes is what has been written to a pipe or file and not yet read.
func unreadBytes(file *os.File) int {
	n, _ := unix.IoctlGetInt(int(file.Fd()), unix.TIOCINQ)
	return n
}
