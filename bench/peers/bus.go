package main

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nearcache/nearcache/tiered"
)

var (
	idleCommands   = metric{Name: "Redis commands/s per instance"}
	idleCPU        = metric{"Redis CPU/s per instance", "µs"}
	deliveryRate   = metric{Name: "deliveries/s"}
	deliveryLimit  = metric{Name: "deliveries per Redis CPU second"}
	keysPerMessage = metric{Name: "keys per message"}
	messageBytes   = metric{"sent per delivery", "B"}
)

func busTrials() []trial {
	const table = "The bus, as fast as it goes"
	return slices.Concat(
		tenfold("Idle instances", "idle/%s", 10, idle),
		tenfold(table, "bus/1writer/%s", 10, func(r *rig, instances int) error { return bus(r, instances, 1) }),
		tenfold(table, "bus/64writers/%s", 10, func(r *rig, instances int) error { return bus(r, instances, many) }),
	)
}

func (r *rig) instances(o *origin, n int) ([]*near, error) {
	all := make([]*near, n)
	for i := range all {
		var err error
		if all[i], err = r.near(o, tiered.Options{LocalBytes: r.scaledBytes(64 << 20)}, cacheOptions{}); err != nil {
			return nil, err
		}
	}
	return all, nil
}

func idle(r *rig, instances int) error {
	o := r.origin(1, sized(200))
	before := liveHeap()
	if _, err := r.instances(o, instances); err != nil {
		return err
	}
	heap := instanceHeap.of((liveHeap() - before) / float64(instances) / (1 << 20))
	return r.measure(func() ([]sample, error) {
		before, began := r.usage(), time.Now()
		time.Sleep(5 * r.round)
		used, instanceSeconds := r.usage().since(before), float64(instances)*time.Since(began).Seconds()
		return []sample{{idleCommands, used.commands / instanceSeconds, atMost(5)}, idleCPU.of(used.cpuMicros / instanceSeconds), heap}, nil
	})
}

// bus has one instance write, and stops the clock when all have heard. The listeners take cores from Redis here, as
// they would not in a fleet, so what one Redis can sustain is reckoned from its CPU time, that of the writes included.
func bus(r *rig, instances, goroutines int) error {
	o := r.origin(r.scaled(hitKeys), sized(200))
	all, err := r.instances(o, instances)
	if err != nil {
		return err
	}
	var heard atomic.Int64
	for _, n := range all {
		n.client.Observe(tiered.Hooks{Heard: func(time.Duration) { heard.Add(1) }})
	}
	crew := writers(&all[0].instance, o, 0, len(o.keys), goroutines)
	return r.measure(func() ([]sample, error) {
		before, began := r.usage(), time.Now()
		done, err := flatOut(2*r.round, crew)
		err = errors.Join(err, parallel(instances, func(i int) error { return all[i].settle() }))
		used, seconds := r.usage().since(before), time.Since(began).Seconds()
		deliveries := used.publishes * float64(instances)
		// The writer does not report its own messages, and a listener may yet report the one that settled it.
		if others := instances - 1; err == nil && float64(heard.Swap(0)+int64(others)) < used.publishes*float64(others) {
			err = fmt.Errorf("not all of %v deliveries were heard", deliveries)
		}
		return []sample{
			deliveryRate.of(deliveries / seconds),
			deliveryLimit.of(1e6 * deliveries / used.cpuMicros),
			writeRate.of(done.ops / seconds),
			redisCPUPerWrite.of(used.cpuMicros / done.ops),
			keysPerMessage.of(done.ops / used.publishes),
			messageBytes.of(used.bytesOut / deliveries),
		}, err
	})
}
