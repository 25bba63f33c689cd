package testbed

import (
	"slices"
	"sync"
	"time"
)

type faultKind int

const (
	delay faultKind = iota
	blackhole
	refuse
	deaf
	hold
	watch
	slowDial
)

type fault struct {
	kind    faultKind
	servers []string // empty for all
	delay   time.Duration
	catches func(direction, frame) bool
	healed  chan struct{}
	heal    func()
}

func (f *fault) covers(addr string) bool {
	return len(f.servers) == 0 || slices.Contains(f.servers, addr)
}

func (f *fault) refuses(addr string) bool { return f.kind == refuse && f.covers(addr) }

func everything(direction, frame) bool     { return true }
func nothing(direction, frame) bool        { return false }
func messages(dir direction, f frame) bool { return dir == toClient && f.isMessage() }

func (p *Proxy) currentFaults() []*fault {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.faults
}

func (p *Proxy) inject(f *fault) (heal func()) {
	f.healed = make(chan struct{})
	f.heal = sync.OnceFunc(func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.faults = slices.DeleteFunc(slices.Clone(p.faults), func(other *fault) bool { return other == f })
		close(f.healed)
	})
	p.mu.Lock()
	defer p.mu.Unlock()
	p.faults = append(slices.Clone(p.faults), f)
	return f.heal
}

// Heal ends every fault, hold and watch.
func (p *Proxy) Heal() {
	for _, f := range p.currentFaults() {
		f.heal()
	}
}

// Delay adds d to each round trip, half in each direction. Like the other faults, it applies to the servers
// named, or to all if none is, until heal is called.
func (p *Proxy) Delay(d time.Duration, servers ...string) (heal func()) {
	return p.inject(&fault{kind: delay, servers: servers, delay: d / 2, catches: everything})
}

// Blackhole lets connections open, and nothing pass. As with TCP, what was sent arrives after healing,
// unless the client has hung up by then.
func (p *Proxy) Blackhole(servers ...string) (heal func()) {
	return p.inject(&fault{kind: blackhole, servers: servers, catches: everything})
}

// Refuse cuts connections and refuses new ones, as a dead server's host does.
func (p *Proxy) Refuse(servers ...string) (heal func()) {
	heal = p.inject(&fault{kind: refuse, servers: servers, catches: nothing})
	p.Cut(servers...)
	return heal
}

// SlowDials makes each dial take d, as a lost SYN or a slow resolver does. Open connections are not touched.
func (p *Proxy) SlowDials(d time.Duration, servers ...string) (heal func()) {
	return p.inject(&fault{kind: slowDial, servers: servers, delay: d, catches: nothing})
}

// Deafen drops published messages. Subscriptions still look healthy: confirmations and pongs pass.
func (p *Proxy) Deafen(servers ...string) (heal func()) {
	return p.inject(&fault{kind: deaf, servers: servers, catches: messages})
}

// Cut closes the open connections, and loses what was on them. Clients may connect again.
func (p *Proxy) Cut(servers ...string) {
	scope := fault{servers: servers}
	p.cutIf(func(l *link) bool { return scope.covers(l.addr) })
}

// CloseIdle closes the connections that wait for no reply and have not subscribed, as a server's idle timeout does.
func (p *Proxy) CloseIdle() {
	p.cutIf(func(l *link) bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return len(l.unanswered) == 0 && !l.subscribed.Load()
	})
}

// CutSubscriptions closes only the connections that have subscribed.
func (p *Proxy) CutSubscriptions() { p.cutIf(func(l *link) bool { return l.subscribed.Load() }) }

func (p *Proxy) cutIf(chosen func(*link) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		if chosen(l) {
			l.cut()
		}
	}
}

// Watch calls see with each command on its way to a server, from many goroutines, until stop is called.
func (p *Proxy) Watch(see func(Command), servers ...string) (stop func()) {
	return p.inject(&fault{kind: watch, servers: servers, catches: func(dir direction, f frame) bool {
		if dir == toServer {
			see(f.command)
		}
		return false
	}})
}

// Hold keeps back chosen traffic, and whatever follows it on the same connection.
type Hold struct {
	// Reached is closed once something is being held.
	Reached <-chan struct{}
	// Release delivers what was held, even if its client has given up, and holds no more.
	Release func()
}

// HoldRequests holds each command that match chooses, before the server sees it. match is called from many goroutines.
func (p *Proxy) HoldRequests(match func(Command) bool) Hold {
	return p.hold(func(dir direction, f frame) bool { return dir == toServer && match(f.command) })
}

// HoldReplies holds the reply to each command that match chooses, after the server has run it.
// NOSCRIPT passes, since then nothing has run.
func (p *Proxy) HoldReplies(match func(Command) bool) Hold {
	return p.hold(func(dir direction, f frame) bool {
		return dir == toClient && f.command != nil && !f.isNoScript() && match(f.command)
	})
}

// HoldMessages holds published messages.
func (p *Proxy) HoldMessages() Hold { return p.hold(messages) }

func (p *Proxy) hold(catches func(direction, frame) bool) Hold {
	reached := make(chan struct{})
	reach := sync.OnceFunc(func() { close(reached) })
	return Hold{reached, p.inject(&fault{kind: hold, catches: func(dir direction, f frame) bool {
		caught := catches(dir, f)
		if caught {
			reach()
		}
		return caught
	}})}
}
