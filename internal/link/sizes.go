package link

import (
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
)

const (
	// slowestRate, in bytes a second, is the least that a connection to a healthy Redis is taken to carry.
	slowestRate = 1 << 20
	// slowestOp is the most that a healthy Redis is taken to need for one key of a script.
	slowestOp = 50 * time.Microsecond
	// A call of more bytes is bulky: it has lanes of its own, and more time.
	bulkyBytes = 128 << 10
	// A record of this size is remembered by its key, in a table of fixed size. Others are expected to be average.
	largeBytes  = 16 << 10
	largeKeys   = 4096
	averageOver = 64 // reads
)

func transfer(bytes int) time.Duration {
	return time.Duration(float64(bytes) / slowestRate * float64(time.Second))
}

// weight is the bytes that some ops send, and are expected to bring back.
type weight struct {
	bytes    int
	key      string // of the largest large record among them, if any
	keyBytes int
}

func (w weight) bulky() bool { return w.bytes > bulkyBytes }

func (w *weight) add(other weight) {
	w.bytes += other.bytes
	if other.keyBytes > w.keyBytes {
		w.key, w.keyBytes = other.key, other.keyBytes
	}
}

// overfilledBy lets small records, such as tokens, stay with one that alone is larger than a batch.
func (w weight) overfilledBy(other weight) bool {
	if w.key == "" || other.key == "" {
		return w.bytes-w.keyBytes > fullBatchBytes
	}
	return w.bytes+other.bytes > fullBatchBytes
}

func (op *Op) size() (n int) {
	for _, arg := range op.Args {
		n += len(arg)
	}
	return n
}

// sizes predicts replies from those that came before. A wrong guess only makes a batch larger or smaller than intended.
type sizes struct {
	ceilings ceilings
	average  atomic.Int64
	large    atomic.Pointer[[largeKeys]atomic.Uint64] // half of a key's hash, and its size; nil until there is one
}

func (z *sizes) weigh(class Class, ops []Op) (w weight) {
	average := int(z.average.Load())
	for i := range ops {
		op := &ops[i]
		w.bytes += len(op.Key) + op.size()
		if !class.reads() {
			continue
		}
		if size := max(z.of(op.Key), int(op.expect)); size > 0 && op.Verb == nil {
			w.add(weight{size, op.Key, size})
		} else {
			w.bytes += max(size, average)
		}
	}
	return w
}

// of is zero unless the record is known to be large.
func (z *sizes) of(key string) int {
	table := z.large.Load()
	if table == nil {
		return 0
	}
	hash := xxhash.Sum64String(key)
	if entry := table[hash%largeKeys].Load(); entry>>32 == hash>>32 {
		return int(uint32(entry))
	}
	return 0
}

// note reports whether the record was known to be large.
func (z *sizes) note(key string, size int) (known bool) {
	known = z.of(key) > 0
	if size < largeBytes {
		if !known {
			return false
		}
		size = 0
	}
	if z.large.Load() == nil {
		z.large.CompareAndSwap(nil, new([largeKeys]atomic.Uint64))
	}
	hash := xxhash.Sum64String(key)
	z.large.Load()[hash%largeKeys].Store(hash>>32<<32 | uint64(uint32(size)))
	return known
}

// learn takes in the sizes of what was read, or written and so will be read.
func (z *sizes) learn(class Class, ops []Op, replies []Reply) {
	var n, sum int64
	var last cacheCursor
	for i := range ops {
		op, size := &ops[i], len(replies[i].Text)
		if size > 0 && op.Verb == nil {
			z.ceilings.see(op.Key, size, &last)
		}
		switch {
		case replies[i].Err != nil:
		case !class.reads():
			if size := op.size(); size >= largeBytes {
				z.note(op.Key, size)
			}
		case !z.note(op.Key, size) && class == Read && op.Verb == nil:
			n, sum = n+1, sum+int64(min(size, 2*bulkyBytes)) // one huge record says little of the others
		}
	}
	average := z.average.Load()
	if change := (sum - n*average) / max(n, averageOver); change != 0 {
		z.average.Store(average + change)
	}
}
