package writes

import (
	"log/slog"
	"testing"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/run/logs"
	"github.com/nearcache/nearcache/internal/writes/repair"
	"github.com/nearcache/nearcache/remote"
)

// Until the Clear is in the outbox, a read trusts Redis, and may keep a copy of what the write has yet to replace.
func TestAWidenedWriteDropsLocalCopiesOnceItsClearIsDeferred(t *testing.T) {
	service := keys.NewService("shop")
	cache := service.Cache("product")
	record := &remote.Ref{Key: cache.Record("", "1"), Tokens: []string{cache.Token}}
	p := &Path{outbox: newOutbox()}
	dropped := false
	p.opts = Options{Log: logs.New(slog.New(slog.DiscardHandler)), Repair: repair.Options{Keys: service}, Drop: func(mark keys.Mark) {
		_, covered := p.Covers(record, record.Tokens)
		dropped = dropped || covered && mark == cache.Mark
	}}
	if !p.widen([]remote.Write{{Key: record.Key}}) {
		t.Fatal("the outbox has closed")
	}
	if !dropped {
		t.Error("the cache's local copies were not dropped after its Clear was deferred")
	}
}
