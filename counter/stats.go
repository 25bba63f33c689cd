package counter

import (
	"fmt"
	"log/slog"
	"sync/atomic"

	"github.com/nearcache/nearcache/internal/run/logs"
)

// Stats is what one instance knows of a counter. The numbers only grow, except for those of keys.
type Stats struct {
	Service, Name string

	UnsentKeys  int // keys with adds that Redis has not confirmed, as MaxKeys counts them
	UnsavedKeys int // keys that Redis held for the whole fleet when this instance last heard, likewise
	AsideKeys   int // those of them in batches that kept failing, and were set aside

	RefusedAdds uint64 // calls of Add that failed
	Sends       uint64 // commands with sums that Redis confirmed
	RedisErrors uint64 // commands that failed
	Saves       uint64 // calls of Save that returned nil
	SaveErrors  uint64 // calls that failed or panicked, and batches that could not be read

	// Losses counts the times that Redis was found without something that it had confirmed to this instance.
	Losses uint64
	// Repeats counts the times that Redis was found to have unsealed a batch that it had given to this instance, so
	// that its adds may be counted twice.
	Repeats uint64
}

// fewKeys is how many keys an error names.
const fewKeys = 5

// report is where the parts of a counter tell what happened.
type report struct {
	service, name string
	log           *logs.Logger

	unsaved, aside                                                  atomic.Int64
	refused, sends, redisErrors, saves, saveErrors, losses, repeats atomic.Uint64
}

func newReport(service, name string, log *slog.Logger) *report {
	return &report{service: service, name: name, log: logs.New(log.With("service", service))}
}

// warn is for a fault that goes on, and is not logged each time.
func (r *report) warn(message string, cause error) {
	r.log.Warn(message, slog.String("counter", r.name), cause)
}

// alarm is for what happens once to some counts: Redis has lost them, or they are set aside.
func (r *report) alarm(message string, attrs ...slog.Attr) {
	r.log.Always(slog.LevelError, message, append(attrs, slog.String("counter", r.name))...)
}

func (r *report) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("counter %q: %w", r.name, err)
}

func (r *report) stats(unsent int) Stats {
	return Stats{
		Service: r.service, Name: r.name, UnsentKeys: unsent, UnsavedKeys: int(r.unsaved.Load()), AsideKeys: int(r.aside.Load()),
		RefusedAdds: r.refused.Load(), Sends: r.sends.Load(), RedisErrors: r.redisErrors.Load(),
		Saves: r.saves.Load(), SaveErrors: r.saveErrors.Load(), Losses: r.losses.Load(), Repeats: r.repeats.Load(),
	}
}
