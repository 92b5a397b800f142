package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"time"
)

func restartPostgres(mode string) func(*fleet, *rand.Rand, time.Duration) injection {
	return func(f *fleet, r *rand.Rand, _ time.Duration) injection {
		n := pick(r, f.nodes)
		return injection{target: n.name + " postgres", inject: func() error {
			return inOrder(func() error { return n.server.Stop(mode) }, n.server.Start)
		}}
	}
}

// withBrokerDown ends the broker with stop, and starts it again after work.
func (f *fleet) withBrokerDown(stop func(), work func() error) error {
	f.brokerProcess.Lock()
	defer f.brokerProcess.Unlock()
	stop()
	return errors.Join(work(), f.broker.Start())
}

func (f *fleet) restartBroker(r *rand.Rand, length time.Duration) injection {
	stop, detail := f.broker.Stop, "clean"
	if r.IntN(2) == 0 {
		stop, detail = f.broker.Kill, "kill -9"
	}
	return injection{target: "broker", detail: detail, inject: func() error {
		return f.withBrokerDown(stop, func() error {
			f.sleep(length / 4)
			return nil
		})
	}}
}

// rollBrokerBack takes from the broker all that it has acknowledged for a while, as a power cut can.
func (f *fleet) rollBrokerBack(_ *rand.Rand, length time.Duration) injection {
	store := f.broker.StoreDir
	earlier := store + ".earlier"
	return injection{target: "broker's store", inject: func() error {
		var copied time.Time
		if err := f.withBrokerDown(f.broker.Kill, func() error {
			copied = time.Now()
			return os.CopyFS(earlier, os.DirFS(store))
		}); err != nil {
			return err
		}
		f.sleep(length)
		return f.withBrokerDown(f.broker.Kill, func() error {
			if age := time.Since(copied); age >= f.hold() {
				return fmt.Errorf("the copy of the broker's store is %s old, which --hold does not cover: raise --long on so busy a machine", age)
			}
			return errors.Join(os.RemoveAll(store), os.Rename(earlier, store))
		})
	}}
}
