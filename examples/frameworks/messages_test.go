package frameworks_test

// These are not in tieredtest, or protobuf would be in the go.sum of everyone who imports that.

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/nearcache/nearcache/codec/protobuf"
	"github.com/nearcache/nearcache/internal/test/testpb"
	"github.com/nearcache/nearcache/tiered"
	"github.com/nearcache/nearcache/tieredtest"
)

// verdict is a test that keeps what tieredtest reports as it ends.
type verdict struct {
	testing.TB
	reports  []string
	cleanups []func()
}

func (v *verdict) Cleanup(f func()) { v.cleanups = append(v.cleanups, f) }

func (v *verdict) Errorf(format string, args ...any) {
	v.reports = append(v.reports, fmt.Sprintf(format, args...))
}

// reportsAfter hands use a message that callers share.
func reportsAfter[M proto.Message](t *testing.T, m M, use func(M)) []string {
	v := &verdict{TB: t}
	cache := must(tiered.NewCache(tieredtest.New(v, tiered.Options{MaxStaleness: time.Hour}), tiered.CacheOptions[int, M]{
		Name: "message", Codec: protobuf.Codec(), Admit: tiered.AdmitAll, LocalTTL: time.Minute, Shared: true,
		Load: func(context.Context, int) (M, error) { return m, nil },
	}))
	must(cache.Get(t.Context(), 1))
	entry := must(cache.GetEntry(t.Context(), 1))
	if entry.Source != tiered.SourceLocal {
		t.Errorf("the message came from %v, and is not shared", entry.Source)
	}
	use(entry.Value)
	for _, cleanup := range slices.Backward(v.cleanups) {
		cleanup()
	}
	return v.reports
}

func read[M proto.Message](m M) {
	must(proto.Marshal(m))
	must(protojson.Marshal(m))
	proto.Equal(m, proto.Clone(m))
}

// openMessage has maps, whose encoding differs from call to call.
func openMessage(price int64) *structpb.Struct {
	return must(structpb.NewStruct(map[string]any{"a": 1, "b": "two", "c": []any{3}, "d": nil, "e": map[string]any{"price": price, "f": true}}))
}

func opaqueMessage() *ProductMessage {
	return testpb.Opaque_builder{Name: "kettle", Parts: []*ProductMessage{testpb.Opaque_builder{Name: "lid"}.Build()}}.Build()
}

func TestTieredtestReportsOnlyMessagesThatWereChanged(t *testing.T) {
	if reports := append(reportsAfter(t, openMessage(1), read), reportsAfter(t, opaqueMessage(), read)...); len(reports) > 0 {
		t.Errorf("messages that were only read: %q", reports)
	}
	for change, reports := range map[string][]string{
		"a map":          reportsAfter(t, openMessage(1), func(m *structpb.Struct) { delete(m.Fields["e"].GetStructValue().Fields, "f") }),
		"a oneof":        reportsAfter(t, openMessage(1), func(m *structpb.Struct) { m.Fields["a"].Kind = structpb.NewBoolValue(true).Kind }),
		"a nested field": reportsAfter(t, opaqueMessage(), func(m *ProductMessage) { m.GetParts()[0].SetName("spout") }),
		"presence":       reportsAfter(t, opaqueMessage(), func(m *ProductMessage) { m.SetPrice(0) }),
	} {
		if len(reports) != 1 || !strings.Contains(reports[0], "was changed") {
			t.Errorf("a change to %s: got %q", change, reports)
		}
	}
}

func TestTheAuditorReportsOnlyMessagesThatDiffer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var price atomic.Int64
		client := tieredtest.New(t, tiered.Options{Logger: slog.New(slog.DiscardHandler)})
		cache := must(tiered.NewCache(client, tiered.CacheOptions[int, *structpb.Struct]{
			Name: "message", Codec: protobuf.Codec(), TTL: time.Hour, AuditRate: 1,
			Load: func(context.Context, int) (*structpb.Struct, error) { return openMessage(price.Load()), nil },
		}))
		for _, mismatches := range []uint64{0, 1} {
			price.Store(int64(mismatches))
			for range 5 {
				read(must(cache.Get(t.Context(), 1)))
				time.Sleep(2 * time.Second) // an audit's second look
			}
			if stats := cache.Stats(); stats.Audits == 0 || stats.AuditMismatches != mismatches {
				t.Errorf("%d audits found %d mismatches, want %d", stats.Audits, stats.AuditMismatches, mismatches)
			}
		}
	})
}
