package load

import (
	"math"
	"math/rand/v2"
)

// Zipf draws rank k, from 0, in proportion to 1/(k+1)^skew. Unlike rand.Zipf it takes a skew of 1 or less, which
// is what most traffic has. It is an alias table, so a draw costs far less than a local hit.
type Zipf []bucket

type bucket struct {
	keep  float64 // the chance of this bucket's own rank
	alias int
}

// NewZipf prepares draws from n ranks.
func NewZipf(n int, skew float64) Zipf {
	z, sum := make(Zipf, n), 0.0
	for k := range z {
		z[k] = bucket{math.Pow(float64(k+1), -skew), k}
		sum += z[k].keep
	}
	var short, tall []int
	place := func(k int) {
		if z[k].keep < 1 {
			short = append(short, k)
		} else {
			tall = append(tall, k)
		}
	}
	for k := range z {
		z[k].keep *= float64(n) / sum
		place(k)
	}
	for len(short) > 0 && len(tall) > 0 {
		taker, giver := short[len(short)-1], tall[len(tall)-1]
		short, tall = short[:len(short)-1], tall[:len(tall)-1]
		z[taker].alias = giver
		z[giver].keep -= 1 - z[taker].keep
		place(giver)
	}
	return z
}

// Draw returns a rank.
func (z Zipf) Draw(r *rand.Rand) int {
	x := r.Float64() * float64(len(z))
	k := min(int(x), len(z)-1)
	if x-float64(k) < z[k].keep {
		return k
	}
	return z[k].alias
}
