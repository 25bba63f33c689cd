package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"time"

	"google.golang.org/protobuf/types/known/anypb"

	"github.com/nearcache/nearcache/codec"
	"github.com/nearcache/nearcache/codec/fastjson"
	"github.com/nearcache/nearcache/codec/protobuf"
	"github.com/nearcache/nearcache/tiered"
)

// session is a Row among the kinds of field that codecs treat differently.
type session struct {
	Row
	Started time.Time
	Idle    time.Duration
	From    netip.Addr
	Secret  []byte
	Digest  [2]byte
	Cart    map[int]float64
	Roles   []string
	Parent  *Row            `json:"parent,omitempty"`
	Admin   bool            `json:"admin,omitempty"`
	Account int64           `json:"account,string"`
	Claims  json.RawMessage `json:"claims"`
}

func newSession(r Row) session {
	return session{
		Row: r, Started: time.Unix(1_800_000_000, 123_456_789).UTC(), Idle: time.Minute, From: netip.IPv6Loopback(),
		Secret: []byte{0, 0xff, ';'}, Digest: [2]byte{0xab, 1}, Cart: map[int]float64{-7: 0.1}, Roles: []string{"<R&D>", awkward},
		Parent: &r, Account: 1<<53 + 1, Claims: json.RawMessage(`{"sub":[1,2]}`),
	}
}

// sessionForm fails for a session that has lost anything.
var sessionForm = form[session]{newSession, func(s session) (Row, error) {
	s.Started = s.Started.UTC() // MessagePack keeps the instant alone
	if !reflect.DeepEqual(s, newSession(s.Row)) {
		return s.Row, fmt.Errorf("the session is not whole: %+v", s)
	}
	return s.Row, nil
}}

var bytesForm = form[[]byte]{
	func(r Row) []byte { return fmt.Appendf(nil, "%q %d %d", r.Name, r.Price, r.Version) },
	func(b []byte) (r Row, err error) {
		_, err = fmt.Sscanf(string(b), "%q %d %d", &r.Name, &r.Price, &r.Version)
		return r, err
	},
}

var messageForm = form[*anypb.Any]{
	func(r Row) *anypb.Any { return &anypb.Any{TypeUrl: "row", Value: bytesForm.wrap(r)} },
	func(m *anypb.Any) (Row, error) { return bytesForm.unwrap(m.GetValue()) },
}

// addSessions makes the caches that have no loader, and so hold the only copy of what was Set.
func (p *Peer) addSessions() error {
	zstd, err := codec.Zstd(codec.MessagePack(), 1<<20)
	if err != nil {
		return err
	}
	type options = tiered.CacheOptions[int, session]
	version := func(s session) int64 { return s.Version }
	return errors.Join(
		add(p, options{Name: "session", Namespaces: parity}, same, sessionForm),
		add(p, options{Name: "session-tenant", Namespaces: parity, Scope: tiered.ScopeTenant}, same, sessionForm),
		add(p, options{Name: "session-version", Namespaces: parity, Version: version}, same, sessionForm),
		add(p, options{Name: "session-schema", Schema: 7}, same, sessionForm),
		add(p, options{Name: "session-fastjson", Codec: fastjson.Codec()}, same, sessionForm),
		add(p, options{Name: "session-msgpack", Codec: codec.MessagePack()}, same, sessionForm),
		add(p, options{Name: "session-zstd", Codec: zstd}, same, sessionForm),
		add(p, tiered.CacheOptions[int, []byte]{Name: "session-bytes", Codec: codec.Bytes()}, same, bytesForm),
		add(p, tiered.CacheOptions[int, *anypb.Any]{Name: "session-protobuf", Codec: protobuf.Codec()}, same, messageForm),
		add(p, tiered.CacheOptions[structKey, session]{Name: "session-struct"}, newStructKey, sessionForm),
	)
}
