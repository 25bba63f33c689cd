// Command pace times this tree beside another commit, the base. scripts/pace gives it a worker built from each.
//
// Each build runs in a process of its own, with its own heap, and they take short turns on one Redis. A figure is the
// median of the ratios of neighbouring turns, which a machine whose speed drifts disturbs far less than whole runs.
package main

import (
	"bufio"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
)

func main() {
	base, head := flag.String("base", "", "the worker of the commit to compare with"), flag.String("head", "", "this tree's worker")
	only, turns := flag.String("only", "", "a regular expression for the work to time"), flag.Int("turns", 101, "turns of each build at each work")
	length := flag.Duration("time", 100*time.Millisecond, "length of a turn")
	flag.Parse()
	chosen, err := regexp.Compile(*only)
	switch {
	case err != nil:
	case *base == "" || *head == "" || *turns < 1 || *length <= 0:
		err = errors.New("it needs -base and -head, and -turns and -time above zero")
	default:
		err = compare([2]string{*base, *head}, chosen, *turns, *length)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "pace:", err)
		os.Exit(1)
	}
}

func compare(workers [2]string, chosen *regexp.Regexp, turns int, length time.Duration) error {
	works, err := exec.Command(workers[1]).Output()
	if err != nil {
		return err
	}
	server, err := testbed.StartServer()
	if err != nil {
		return err
	}
	defer server.Close()
	fmt.Println("| work | the base's rate | this tree's | ratio | its middle half |\n|---|---|---|---|---|")
	for work := range strings.SplitSeq(string(works), "\n") {
		if !chosen.MatchString(work) {
			continue
		}
		rates, err := alternate(workers, turns, "-redis", server.Addr(), "-work", work, "-time", length.String())
		if err != nil {
			return fmt.Errorf("%s: %w", work, err)
		}
		ratios := make([]float64, turns)
		for i := range ratios {
			ratios[i] = rates[1][i] / rates[0][i]
		}
		fmt.Printf("| %s | %.0f | %.0f | %.2f× | %.2f to %.2f |\n", work, quantile(rates[0], 0.5), quantile(rates[1], 0.5),
			quantile(ratios, 0.5), quantile(ratios, 0.25), quantile(ratios, 0.75))
	}
	return nil
}

// alternate starts both programs afresh, and does not count their first turns.
func alternate(programs [2]string, turns int, args ...string) (rates [2][]float64, err error) {
	const warmUp = 4
	var ask [2]io.Writer
	var hear [2]io.Reader
	for i, program := range programs {
		cmd := exec.Command(program, args...)
		cmd.Stderr = os.Stderr
		in, errIn := cmd.StdinPipe()
		out, errOut := cmd.StdoutPipe()
		if err := errors.Join(errIn, errOut, cmd.Start()); err != nil {
			return rates, err
		}
		defer func() { err = errors.Join(err, in.Close(), cmd.Wait()) }()
		ask[i], hear[i] = in, bufio.NewReader(out)
	}
	for n := range 2 * (warmUp + turns) {
		i, rate := (n+n/2)%2, 0.0 // each goes first every other time
		_, errAsk := fmt.Fprintln(ask[i])
		_, errHear := fmt.Fscanln(hear[i], &rate)
		if err := errors.Join(errAsk, errHear); err != nil {
			return rates, err
		}
		if n >= 2*warmUp {
			rates[i] = append(rates[i], rate)
		}
	}
	return rates, nil
}

func quantile(values []float64, q float64) float64 {
	return slices.Sorted(slices.Values(values))[int(q*float64(len(values)-1))]
}
