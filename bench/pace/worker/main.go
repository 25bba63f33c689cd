// Command worker is one side of a comparison by bench/pace. For each line of its input it does one work for a turn, and
// prints its rate. With no -work it lists the works.
//
// scripts/pace builds it in both commits, so it imports nothing internal, and uses only names that both have.
package main

import (
	"bufio"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"slices"
	"strings"
	"time"
)

func main() {
	addr := flag.String("redis", "", "the address of Redis")
	name := flag.String("work", "", "the work to do")
	length := flag.Duration("time", 0, "length of a turn")
	flag.Parse()
	if *name == "" {
		fmt.Print(strings.Join(slices.Sorted(maps.Keys(works)), "\n"))
		return
	}
	if err := serve(*addr, *name, *length); err != nil {
		log.Fatal(err)
	}
}

func serve(addr, name string, length time.Duration) error {
	prepare, ok := works[name]
	if !ok {
		return fmt.Errorf("no such work: %q", name)
	}
	p := &process{addr: addr, timeout: 200 * time.Millisecond}
	defer p.close()
	work, err := prepare(p)
	if err != nil {
		return err
	}
	for turns := bufio.NewScanner(os.Stdin); turns.Scan(); {
		rate, err := work(length)
		if err != nil {
			return err
		}
		fmt.Println(rate)
	}
	return nil
}
