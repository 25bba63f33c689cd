package main

import (
	"errors"
	"sync/atomic"

	"github.com/nearcache/nearcache/tiered"
)

var (
	hotShare   = metric{"AdmitHot's local hits", "%"}
	allShare   = metric{"AdmitAll's local hits", "%"}
	pointsLost = metric{"AdmitHot loses", "points"}
	scanRate   = metric{Name: "keys scanned/s"}
)

func admissionTrials() []trial {
	return append(
		tenfold("Admission on Zipf, at equal memory", "admission/zipf/%s", 2000, admissionOnZipf),
		trial{"Hot keys through a scan", "admission/scan", two, admissionThroughScan},
	)
}

// A pair is two instances that differ only in Admit, and get the same reads at the same time. Rounds in turn would
// not do: what is hot depends on the pace of reads, and local copies expire in between.
type pair struct {
	origin *origin
	both   [2]*near
	hits   [2]atomic.Uint64
}

func (r *rig) pair() (*pair, error) {
	p := &pair{origin: r.origin(r.scaled(100_000), sized(200))}
	_, err := r.fill(p.origin)
	for i, admit := range []tiered.Admission{tiered.AdmitHot, tiered.AdmitAll} {
		var openErr error
		p.both[i], openErr = r.near(p.origin, tiered.Options{LocalBytes: r.scaledBytes(8 << 20)}, cacheOptions{Admit: admit})
		err = errors.Join(err, openErr)
	}
	return p, err
}

// readers each read their ids from both instances, and count local hits in hits.
func (p *pair) readers(n int, hits *[2]atomic.Uint64, ids func(worker int) []int) []worker {
	return workers(n, func(i int) worker {
		ids, at := ids(i), 0
		return func() (int, error) {
			key := p.origin.keys[ids[at%len(ids)]]
			at++
			for i, n := range p.both {
				entry, err := n.cache.GetEntry(ctx, key)
				if err != nil {
					return 0, err
				} else if entry.Source == tiered.SourceLocal {
					hits[i].Add(1)
				}
			}
			return 1, nil
		}
	})
}

// shares returns each instance's local hits since the last call, as a percentage of done.
func (p *pair) shares(done tally) (hot, all float64) {
	return percent(float64(p.hits[0].Swap(0)), done.ops), percent(float64(p.hits[1].Swap(0)), done.ops)
}

func admissionOnZipf(r *rig, perSecond int) error {
	p, err := r.pair()
	if err != nil {
		return err
	}
	ids := zipf(len(p.origin.keys), r.scaled(16_000)*many, 1)
	crew := p.readers(many, &p.hits, func(i int) []int { return ids[i*len(ids)/many:] })
	// With the round that warms up, this makes the 5 s of a new key's copy at the default -time.
	warming, err := paced(20*r.round, perSecond, crew)
	if p.shares(warming); err != nil {
		return err
	}
	return r.measure(func() ([]sample, error) {
		done, err := paced(5*r.round, perSecond, crew)
		hot, all := p.shares(done)
		return []sample{readRate.of(done.rate()), hotShare.of(hot), allShare.of(all), {pointsLost, all - hot, atMost(2)}}, err
	})
}

// admissionThroughScan reads 100 hot keys at a steady pace, while all the others are read as fast as they go.
func admissionThroughScan(r *rig) error {
	const perSecond, scanners = 10_000, 16
	p, err := r.pair()
	if err != nil {
		return err
	}
	rows := len(p.origin.keys)
	hotKeys := min(100, rows/2)
	hot := p.readers(scanners, &p.hits, func(i int) []int { return share(hotKeys, i, scanners) })
	scan := p.readers(scanners, new([2]atomic.Uint64), func(i int) []int {
		ids := share(rows-hotKeys, i, scanners)
		for i := range ids {
			ids[i] += hotKeys
		}
		return ids
	})
	return r.measure(func() ([]sample, error) {
		done, scanned, err := beside(5*r.round, perSecond, hot, func() (tally, error) { return flatOut(5*r.round, scan) })
		held, all := p.shares(done)
		return []sample{scanRate.of(scanned.rate()), {hotShare, held, atLeast(99)}, allShare.of(all)}, err
	})
}
