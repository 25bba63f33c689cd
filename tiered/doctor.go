package tiered

import (
	"context"
	"fmt"
	"strings"

	"github.com/nearcache/nearcache/internal/doctor"
)

// Severity says how much a [Finding] matters.
type Severity int

const (
	SeverityNote    = Severity(doctor.Note)    // something that could not be seen, or that only costs speed
	SeverityWarning = Severity(doctor.Warning) // the cache works, but a fault will do more harm than it must
	SeverityError   = Severity(doctor.Error)   // the cache does not work, or not in full
)

func (s Severity) String() string { return enumName(int(s), "none", "note", "warning", "error") }

// Finding is one thing that is wrong with a Redis.
type Finding struct {
	Severity Severity
	Server   string // its address
	Problem  string // with what to do, where no command does it
	// Commands mend it. An administrator types them at redis-cli's prompt on that server.
	Commands []string
}

// String gives the problem on one line, and each command on a line of its own.
func (f Finding) String() string {
	return strings.Join(append([]string{fmt.Sprintf("%v: %s: %s", f.Severity, f.Server, f.Problem)}, f.Commands...), "\n    ")
}

// Check reports what is wrong with this Redis, the worst first. On every primary it tries each command that the library
// needs, reads the settings, and times a round trip. With Options.Replicas it says which of those are read.
// It leaves nothing behind, and needs no more than the least ACL; a note says what it could not see.
// The error is for servers that it could not reach, and comes with the others' findings.
func (c *Client) Check(ctx context.Context) ([]Finding, error) {
	if c.mode.closed.Load() {
		return nil, ErrClosed
	}
	s := c.service
	patient := doctor.Patient{Redis: c.rdb, Link: s.link, Keys: s.keys, Timeout: s.opts.RedisTimeout}
	patient.Strict = s.hasStrictCache()
	if c.replicas != nil {
		patient.Replicas = c.replicas.Examine(ctx)
	}
	found, err := doctor.Examine(ctx, patient)
	var findings []Finding
	for _, f := range found {
		findings = append(findings, Finding{Severity(f.Severity), f.Server, f.Problem, f.Commands})
	}
	if err != nil {
		err = fmt.Errorf("tiered: cannot check Redis: %w", err)
	}
	return findings, err
}
