package publish

import (
	"bufio"
	"cmp"
	"errors"
	"io"

	"github.com/walpipe/walpipe/internal/broker"
)

// spool keeps the rows of a large transaction, each after a byte that has its lane.
type spool struct{ *broker.Spool }

func (s spool) add(lane int, line []byte) error {
	return cmp.Or(s.Add([]byte{byte(lane)}), s.Add(line))
}

func (s spool) each(do func(lane int, line []byte) error) error {
	rows := bufio.NewReader(s)
	for {
		lane, err := rows.ReadByte()
		if errors.Is(err, io.EOF) {
			return nil
		}
		line, lineErr := rows.ReadBytes('\n')
		if err := cmp.Or(err, lineErr); err != nil {
			return err
		}
		if err := do(int(lane), line); err != nil {
			return err
		}
	}
}
