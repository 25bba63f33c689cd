package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nearcache/nearcache/internal/doctor"
	"github.com/nearcache/nearcache/tiered"
)

type doctorCmd struct {
	RedisTimeout time.Duration `default:"100ms" help:"The service's RedisTimeout, to compare a round trip with."`
	Strict       bool          `help:"Exit with 3 on a warning too."`
}

func (doctorCmd) Help() string {
	return "Run it as the service's ACL user, from where the service runs, to check its rights and its round trip. " +
		"Run it as an administrator to see the settings. It changes nothing."
}

type finding struct {
	Severity string   `json:"severity"`
	Server   string   `json:"server"`
	Problem  string   `json:"problem"`
	Commands []string `json:"commands"`
}

func (c doctorCmd) Run(s *session) error {
	if c.RedisTimeout <= 0 {
		return badInput("--redis-timeout is %v: want a positive duration", c.RedisTimeout)
	}
	// This is Client.Check without the Client, which would join the service as an instance.
	found, unreached := doctor.Examine(s.ctx, doctor.Patient{Redis: s.rdb, Link: s.link, Keys: s.keys, Timeout: c.RedisTimeout})

	findings, lines, grave := []finding{}, []string(nil), 0
	for _, d := range found {
		f := tiered.Finding{Severity: tiered.Severity(d.Severity), Server: d.Server, Problem: d.Problem, Commands: d.Commands}
		findings = append(findings, finding{f.Severity.String(), f.Server, f.Problem, append([]string{}, f.Commands...)})
		lines = append(lines, strings.Split(f.String(), "\n")...)
		if f.Severity == tiered.SeverityError || c.Strict && f.Severity == tiered.SeverityWarning {
			grave++
		}
	}
	if found == nil && unreached == nil {
		lines = []string{"Nothing is wrong."}
	}
	if err := errors.Join(emit(s, findings, lines...), unreached); err != nil || grave == 0 {
		return err
	}
	return exitError{fmt.Errorf("%s to mend", count(grave, "finding")), exitFindings}
}
