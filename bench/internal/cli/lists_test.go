package cli

import "testing"

// One worker makes the same requests in both ways, and the long bound keeps expiry out of the counts. DependsOn may load a page
// twice, if the first load began too soon after the write to be proved later than it.
func TestDependsOnSavesLoadsOverBump(t *testing.T) {
	t.Parallel()
	out := decode(t, succeed(t, small+"-json -scenario lists -ways nearcache,depends-on -instances 1 -workers 1 -keys 20 -groups 2 "+
		"-skew 0 -writes 0.03 -write-rate 0 -requests 400 -warmup 0 -max-staleness 10m").stdout)
	withBump := out.Ways["nearcache"]["loads_per_write"]
	check(t, out, "depends-on", figures{"loads_per_write": {0.5, withBump / 2}, "named_per_write": exactly(1), "stale_reads": exactly(0)})
}
