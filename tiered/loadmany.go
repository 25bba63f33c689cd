package tiered

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/nearcache/nearcache/internal/keys"
)

// callMany calls LoadMany. A key that the answer leaves out is not found, unless the answer gives cause to doubt that.
func (ld *loader[K, V]) callMany(ctx context.Context, tenant string, targets []*target[K]) ([]loaded[V], error) {
	asked := make([]K, len(targets))
	for i, t := range targets {
		asked[i] = t.key
	}
	values, err := ld.opts.LoadMany(ctx, asked)
	if err != nil && !ld.notFound.means(err) {
		return nil, err
	}
	results := make([]loaded[V], len(targets))
	var spelled map[string]V
	var missing []int
	for i, t := range targets {
		value, found := values[t.key]
		if !found {
			if spelled == nil {
				spelled = ld.bySpelling(tenant, values)
			}
			value, found = spelled[t.query.Key]
		}
		switch {
		case found:
			results[i] = ld.digest(ctx, t.key, value, true)
		case err != nil && len(targets) > 1:
			// It may have stopped at the first key that is missing, so this says nothing of the others.
			results[i].err = ld.keys.Errorf("LoadMany must leave missing keys out, not fail with %q", err)
		default:
			results[i], missing = ld.digest(ctx, t.key, value, false), append(missing, i)
		}
	}
	if len(missing) == 0 || len(spelled) == 0 {
		return results, nil
	}
	answer := sortAnswer(slices.Sorted(maps.Keys(spelled)), namesOf(targets))
	return results, ld.askAgain(ctx, tenant, targets, results, ld.refuseMisspelled(answer, targets, results, missing))
}

// bySpelling finds the rows that LoadMany returned under another key of the same record, such as "anna" for "Anna".
func (ld *loader[K, V]) bySpelling(tenant string, values map[K]V) map[string]V {
	spelled := make(map[string]V, len(values))
	for key, value := range values {
		if redisKey, err := ld.keys.redisKey(tenant, key); err == nil {
			spelled[redisKey] = value
		}
	}
	return spelled
}

// answerKeys is the Redis keys of what LoadMany returned, each under its folded spelling.
type answerKeys struct {
	asked, unasked map[string]string
}

// fold spells alike the keys that many databases take for one.
func fold(redisKey string) string { return strings.ToLower(strings.TrimRight(redisKey, " ")) }

func sortAnswer(answered, asked []string) answerKeys {
	slices.Sort(asked)
	answer := answerKeys{asked: map[string]string{}, unasked: map[string]string{}}
	for _, key := range answered {
		if _, wasAsked := slices.BinarySearch(asked, key); wasAsked {
			answer.asked[fold(key)] = key
		} else {
			answer.unasked[fold(key)] = key
		}
	}
	return answer
}

// refuseMisspelled gives an error to each missing key whose row may be in the answer under another spelling, as "DEF"
// for "def". To take that row would not do: it would be cached under two keys, of which a write drops one.
//
// It returns the missing keys that only a call without the other keys can judge, of which there is at least one.
func (ld *loader[K, V]) refuseMisspelled(answer answerKeys, targets []*target[K], results []loaded[V], missing []int) (unsure []int) {
	refuse := func(i int, answered string) {
		results[i] = loaded[V]{err: ld.keys.Errorf("LoadMany left out %q, and answered %q, which it was not asked for; "+
			"if the origin takes those for one key, set CacheOptions.Key to spell them alike", targets[i].query.Key, answered)}
	}
	unexplained := maps.Clone(answer.unasked)
	var rest []int
	for _, i := range missing {
		folded := fold(targets[i].query.Key)
		switch {
		case answer.unasked[folded] != "":
			refuse(i, answer.unasked[folded])
			delete(unexplained, folded)
		case answer.asked[folded] != "":
			unsure = append(unsure, i)
		default:
			rest = append(rest, i)
		}
	}
	// A collation may also ignore accents, or more. It gives at most one row for each key, whereas a loader that
	// returns more than it was asked for, such as a whole small table, mostly gives more.
	if n := len(unexplained); n == 0 || n > len(rest) || !ld.keysHoldText() {
		return unsure
	}
	if len(unsure)+len(rest) < len(targets) {
		return append(unsure, rest...) // asked for alone, they show which of the two it is
	}
	example := slices.Min(slices.Collect(maps.Values(unexplained)))
	for _, i := range rest {
		refuse(i, example)
	}
	return unsure
}

func (ld *loader[K, V]) keysHoldText() bool {
	return slices.ContainsFunc(keys.ShapeOf(ld.opts.Key), func(part keys.Part) bool {
		return part.Kind != keys.KindInt && part.Kind != keys.KindBool && part.Kind != keys.KindHex
	})
}

// askAgain loads some of the targets without the others. So each call has fewer keys than the last.
func (ld *loader[K, V]) askAgain(ctx context.Context, tenant string, targets []*target[K], results []loaded[V], some []int) error {
	if len(some) == 0 {
		return nil
	}
	fewer := make([]*target[K], len(some))
	for n, i := range some {
		fewer[n] = targets[i]
	}
	again, err := ld.callMany(ctx, tenant, fewer)
	for n := range again {
		results[some[n]] = again[n]
	}
	return err
}
