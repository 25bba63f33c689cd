// Package leaktest fails a package whose tests leave a goroutine running.
package leaktest

import (
	"time"

	"go.uber.org/goleak"
)

// grace is how long a goroutine may take to end. After failed dials go-redis starts a probe that sees Close only once a
// second, and goleak alone waits under half of that. Ignoring the probe would also hide a client that nobody closed.
const grace = 10 * time.Second

// Main is the body of a TestMain: it runs the tests, checks for leaks, and exits.
func Main(m goleak.TestingM) { goleak.VerifyTestMain(patient{m, grace}) }

// patient runs tests, and then waits for their goroutines to end.
type patient struct {
	tests goleak.TestingM
	grace time.Duration
}

func (p patient) Run() int {
	code := p.tests.Run()
	for end := time.Now().Add(p.grace); code == 0 && time.Now().Before(end); {
		if goleak.Find() == nil { // sleeps while it finds any
			break
		}
	}
	return code
}
