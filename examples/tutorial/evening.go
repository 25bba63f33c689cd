package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/nearcache/nearcache/tiered"
)

const (
	luigis, saigon = 1, 2
	customers      = 1000
)

// evening is the tutorial's steps, and what they share.
type evening struct {
	out       io.Writer
	connect   func() *redis.Client
	stopRedis func()

	db      *Database
	a, b    *Service
	closers []io.Closer
	err     error // the first that a step met
}

func (e *evening) play(ctx context.Context) error {
	e.db = newDatabase()
	for i, step := range []struct {
		title string
		play  func(context.Context)
	}{
		{"No cache", e.noCache},
		{"A cache", e.aCache},
		{"A write", e.aWrite},
		{"A second instance", e.aSecondInstance},
		{"A home screen built from menus", e.aHomeScreen},
		{"Permissions", e.permissions},
		{"Redis fails", e.redisFails},
	} {
		e.say("## %d. %s", i+1, step.title)
		step.play(ctx)
		e.say("database queries: %d\n", e.db.queries.Swap(0))
		if e.err != nil {
			break
		}
	}
	for _, c := range e.closers {
		e.check(c.Close())
	}
	return e.err
}

func (e *evening) noCache(ctx context.Context) {
	e.rush(func() (Menu, error) { return e.db.Menu(ctx, luigis) })
}

func (e *evening) aCache(ctx context.Context) {
	e.a = e.start(ctx)
	if e.err != nil {
		return
	}
	e.rush(func() (Menu, error) { return e.a.menus.Get(ctx, luigis) })
	e.showMenu(ctx, "A", e.a)
}

func (e *evening) aWrite(ctx context.Context) {
	e.setPrice(ctx, luigis, 10)
	e.showMenu(ctx, "A", e.a)
	e.showMenu(ctx, "A", e.a)
}

func (e *evening) aSecondInstance(ctx context.Context) {
	e.b = e.start(ctx)
	if e.err != nil {
		return
	}
	e.showMenu(ctx, "B", e.b)
	e.showMenu(ctx, "B", e.b)
	e.setPrice(ctx, luigis, 12)
	e.waitASecond()
	e.showMenu(ctx, "B", e.b)
	e.showMenu(ctx, "A", e.a)
}

func (e *evening) aHomeScreen(ctx context.Context) {
	e.showHome(ctx, "A", e.a)
	e.showHome(ctx, "B", e.b)
	e.setPrice(ctx, saigon, 7)
	e.waitASecond()
	e.showHome(ctx, "B", e.b)
}

func (e *evening) permissions(ctx context.Context) {
	e.showEditor(ctx)
	e.showEditor(ctx)
	e.check(e.a.Revoke(ctx, sam))
	e.say("A revokes Sam's access")
	e.showEditor(ctx)
}

func (e *evening) redisFails(ctx context.Context) {
	e.stopRedis()
	e.say("Redis stops")
	e.waitASecond()
	e.showMenu(ctx, "B", e.b)
	e.rush(func() (Menu, error) { return e.b.menus.Get(ctx, luigis) })
	e.showEditor(ctx)
	e.showEditor(ctx)
}

// start runs an instance, with connections of its own.
func (e *evening) start(ctx context.Context) *Service {
	rdb := e.connect()
	s, err := NewService(rdb, e.db)
	if err != nil {
		e.check(errors.Join(err, rdb.Close()))
		return nil
	}
	e.closers = append(e.closers, s, rdb)
	// A service need not wait. This program does, so that it prints the same each time.
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	e.check(s.client.WaitConnected(ctx))
	return s
}

// rush has all customers read at once.
func (e *evening) rush(read func() (Menu, error)) {
	var crowd errgroup.Group
	for range customers {
		crowd.Go(func() error {
			_, err := read()
			return err
		})
	}
	e.check(crowd.Wait())
	e.say("%d customers get Luigi's menu", customers)
}

func (e *evening) setPrice(ctx context.Context, restaurant int64, price int) {
	e.check(e.a.SetPrice(ctx, restaurant, price))
	e.say("A sets restaurant %d's price to £%d", restaurant, price)
}

// waitASecond waits for the default MaxStaleness.
func (e *evening) waitASecond() {
	time.Sleep(time.Second)
	e.say("one second passes")
}

func (e *evening) showMenu(ctx context.Context, name string, s *Service) {
	entry, err := s.menus.GetEntry(ctx, luigis)
	e.check(err)
	e.show(name, fmt.Sprintf("%s £%d", entry.Value.Dish, entry.Value.Price), entry.Source)
}

func (e *evening) showHome(ctx context.Context, name string, s *Service) {
	entry, err := s.homes.GetEntry(ctx, "Leeds")
	e.check(err)
	e.show(name, strings.Join(entry.Value, ", "), entry.Source)
}

var sam = Editor{User: "sam", Restaurant: luigis}

func (e *evening) showEditor(ctx context.Context) {
	entry, err := e.b.editors.GetEntry(ctx, sam)
	e.check(err)
	e.show("B", fmt.Sprint("Sam may edit: ", entry.Value), entry.Source)
}

func (e *evening) show(name, value string, source tiered.Source) {
	e.say("%s reads %s (%s)", name, value, source)
}

// say is silent after an error, so that nothing is reported that did not happen.
func (e *evening) say(format string, args ...any) {
	if e.err == nil {
		fmt.Fprintf(e.out, format+"\n", args...)
	}
}

func (e *evening) check(err error) {
	if e.err == nil {
		e.err = err
	}
}
