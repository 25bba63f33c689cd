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
		fleetsOf("The bus, at 2,000 writes a second from all instances", "bus/paced/%d", pacedBus, 4, 200),
		fleetsOf("A strict write", "strict/write/%d", strictWrite, 8, 200),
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

func fleetsOf(table, name string, run func(r *rig, instances int) error, sizes ...int) (trials []trial) {
	for _, size := range sizes {
		trials = append(trials, trial{table, fmt.Sprintf(name, size), two, func(r *rig) error { return run(r, max(size/r.shrink, 4)) }})
	}
	return trials
}

// pacedBus has every instance write in turn. Redis's CPU includes their heartbeats.
func pacedBus(r *rig, instances int) error {
	const gap = time.Second / 2000
	o := r.origin(2000, sized(200))
	all, err := r.instances(o, instances)
	if err != nil {
		return err
	}
	return r.measure(func() ([]sample, error) {
		before, began, writes := r.usage(), time.Now(), max(int(5*r.round/gap), instances)
		err := parallel(instances, func(i int) error {
			write := writers(&all[i].instance, o, i*len(o.keys)/instances, (i+1)*len(o.keys)/instances, 1)[0]
			for n := i; n < writes; n += instances {
				time.Sleep(time.Until(began.Add(time.Duration(n) * gap)))
				if _, err := write(); err != nil {
					return err
				}
			}
			return nil
		})
		used, seconds := r.usage().since(before), time.Since(began).Seconds()
		return []sample{
			deliveryRate.of(used.publishes * float64(instances) / seconds),
			writeRate.of(float64(writes) / seconds),
			redisCPUPerWrite.of(used.cpuMicros / float64(writes)),
		}, err
	})
}

// strictWrite times one writer, whose every write all instances acknowledge.
func strictWrite(r *rig, instances int) error {
	o := r.origin(1000, sized(200))
	var writer *near
	for range instances {
		var err error
		if writer, err = r.near(o, tiered.Options{LocalBytes: 1 << 20}, cacheOptions{Strict: true}); err != nil {
			return err
		}
	}
	crew := writers(&writer.instance, o, 0, len(o.keys), 1)
	if _, err := crew[0](); err != nil { // a new registry is in doubt for a lease
		return err
	}
	return r.measure(func() ([]sample, error) {
		before, waits := r.usage(), writer.client.Stats().LeaseWaits
		done, err := flatOut(2*r.round, crew)
		return []sample{
			metric{"time per write", "µs"}.of(1e6 / done.rate()),
			redisCPUPerWrite.of(r.usage().since(before).cpuMicros / done.ops),
			metric{Name: "leases waited out"}.of(float64(writer.client.Stats().LeaseWaits - waits)),
		}, err
	})
}
