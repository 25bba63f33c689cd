package pgcdc_test

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"testing"

	"github.com/nearcache/nearcache/internal/test/testbed"
)

func TestMillionRowTransactionInBoundedMemory(t *testing.T) {
	// The Writer's journal fills its 16 MiB here, and the garbage collector doubles that.
	const rows, limit = 1_000_000, 128 << 20
	w := newWorld(t, products+"ALTER TABLE products DROP CONSTRAINT products_pkey")
	p := w.command().start().until("pgcdc_active 1")
	cached := watchKeys(w, "product", 1, 6, rows/2, rows+5)

	w.sql(fmt.Sprintf("INSERT INTO products (id) SELECT generate_series(6, %d)", rows+5))
	for id := rows / 20; id <= rows; id += rows / 20 { // each wait is bounded, so a slow machine needs several
		testbed.Eventually(t, "the next rows to be fenced", func() bool {
			info, err := w.client.Inspect(t.Context(), "product", "", strconv.Itoa(id))
			return err == nil && info.Floor == 1
		})
	}
	w.change("")
	cached.lost(6, rows/2, rows+5)
	p.until("pgcdc_changes_total 1e+06")

	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Process.Pid))
	check(t, err)
	peak, err := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(status)[1]))
	check(t, err)
	t.Logf("peak resident memory: %d KiB", peak)
	if peak<<10 > limit {
		t.Fatalf("that is above %d KiB", limit>>10)
	}
}
