package main

import (
	"fmt"
	"os"
	"strings"
	"time"
)

// runLog has the faults and the stages' messages in the order in which they happened.
type runLog struct{ file *os.File }

func openLog(path string) (log runLog, err error) {
	if path == "" {
		log.file, err = os.CreateTemp("", "walpipe-faults-*.log")
	} else {
		log.file, err = os.Create(path)
	}
	return log, err
}

func (l runLog) say(who, text string) {
	for line := range strings.Lines(text) {
		fmt.Fprintf(l.file, "%s [%s] %s\n", time.Now().Format("15:04:05.000"), who, strings.TrimSuffix(line, "\n"))
	}
}

// stageLog is one process's standard error.
type stageLog struct {
	log runLog
	who string
	// end is enough of it to hold the last error and its hint.
	end string
}

func (s *stageLog) Write(text []byte) (int, error) {
	const kept = 1000
	s.log.say(s.who, string(text))
	s.end += string(text)
	s.end = s.end[max(len(s.end)-kept, 0):]
	return len(text), nil
}
