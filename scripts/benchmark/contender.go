package main

// A contender is one way to move a backlog: a peer's or walpipe's.
type contender struct {
	name     string
	workers  int                // target databases; none if it ends in a pipe
	arrange  func(*trial) error // prepares, off the clock, what the trial then starts
	drive    func(*trial) error // a live leg's work, once the backlog has arrived
	job      func(*trial) error // the whole trial, for what does not move the source's backlog
	snapshot bool               // copies the source's rows into empty tables
	writes   bool               // spoils the backlog for the next
	tenth    bool               // gets a backlog a tenth of the size
	counted  bool               // runs once, through proxies that count bytes, and its time is not used
}

var (
	wal2json = contender{name: "pg_recvlogical with wal2json", arrange: arrangeWal2json}
	pgoutput = contender{name: "pg_recvlogical with pgoutput", arrange: arrangePgoutput}
	capture  = contender{name: "pgcapture", arrange: arrangeCapture}

	subscription = contender{name: "subscription", workers: 1, arrange: arrangeSubscriptions}
	worker       = contender{name: "natssub and pgapply", workers: 1, arrange: arrangeWorker}
	allStages    = contender{name: "all four stages", workers: 1, arrange: arrangeAllStages}
	smallBacklog = contender{name: "all four stages at a tenth", workers: 1, arrange: arrangeAllStages, tenth: true}

	fourSubscriptions = contender{name: "four subscriptions", workers: 4, arrange: arrangeSubscriptions}
	fourWorkers       = contender{name: "four workers", workers: 4, arrange: arrangeAllStages}

	initialCopy = contender{name: "initial copy", workers: 1, arrange: arrangeSubscriptions, snapshot: true}
	snapshot    = contender{name: "snapshot", workers: 1, arrange: arrangeSnapshot, snapshot: true}

	following   = allStages.driven("following", follow)
	idling      = allStages.driven("idle", idle)
	ownLatency  = allStages.driven("latency", timeCommits)
	peerLatency = subscription.driven("latency", timeCommits)

	pgDump     = contender{name: "pg_dump", job: dumpAlone}
	ownDump    = contender{name: "schemactl snapshot", job: takeSnapshot}
	pgRestore  = contender{name: "pg_restore", workers: 1, job: restoreAlone}
	ownRestore = contender{name: "schemactl restore", workers: 1, job: restoreSnapshot}

	writingBack = contender{name: "writing back", workers: 2, job: writeBack}
	bothWays    = contender{name: "four pipelines", workers: 1, arrange: arrangeBothWays}
	upLatency   = bothWays.driven("latency", timeWorkerCommits)
	fleetIdling = bothWays.driven("idle", idle)

	withoutTriggers = contender{name: "pgbench without triggers", workers: 1, job: sellWithoutTriggers}
	withTriggers    = contender{name: "pgbench on a worker", workers: 1, job: sellWithTriggers}

	fileEvents    = contender{name: "natspub --events, from a file", job: eventsFromFile}
	slotEvents    = contender{name: "pgcapture and natspub --events", job: eventsFromSlot}
	barePublishes = contender{name: "bare asynchronous publishes", job: publishBare}

	distantWorker = contender{name: "one applier, far away", workers: 1, job: applyFromAfar(1)}
	distantGroup  = contender{name: "a group, far away", workers: 1, job: applyFromAfar(partitions)}

	oneReader   = contender{name: "one reader", job: followInCrowd(func(options) int { return 1 }), writes: true}
	manyReaders = contender{name: "a crowd of readers", job: followInCrowd(options.crowd), writes: true}
	manyOrigins = contender{name: "a crowd of origins", workers: 1, job: writeInCrowd, writes: true}

	checksumScan = contender{name: "checksum scan", job: scanAccounts}
	verifying    = contender{name: "schemactl verify", workers: 1, job: verifyFleet}
)

// tied says that it runs only on its leg's own workloads.
func (c contender) tied() bool { return c.drive != nil || c.job != nil }

func (c contender) driven(what string, drive func(*trial) error) contender {
	c.name, c.drive, c.writes = c.name+", "+what, drive, true
	return c
}

func (c contender) countingBytes() contender {
	c.name, c.counted = c.name+", counting bytes", true
	return c
}
