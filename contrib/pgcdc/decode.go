package pgcdc

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgtype"
)

// step is one item of work, in the log's order: the writes of one change, or a position between transactions.
type step struct {
	writes    []write
	xid       uint32
	committed time.Time
	position  pglogrepl.LSN
}

// decoder turns the messages of pgoutput into steps. Version 1 of its protocol sends a transaction only once it has
// committed, so a step may be acted on before the rest of its transaction has arrived.
type decoder struct {
	db    database
	rules []*rule
	log   *slog.Logger

	types    map[uint32]string // base types, of those that spell treats specially
	bindings map[uint32][]*binding
	begun    *pglogrepl.BeginMessage // nil between transactions
}

func newDecoder(db database, rules []*rule, log *slog.Logger) *decoder {
	return &decoder{
		db: db, rules: rules, log: log, bindings: map[uint32][]*binding{},
		types: map[uint32]string{pgtype.BoolOID: "bool", pgtype.ByteaOID: "bytea", pgtype.BPCharOID: "bpchar"},
	}
}

// decode returns nil for a message that calls for no work.
func (d *decoder) decode(ctx context.Context, data []byte) (*step, error) {
	message, err := pglogrepl.Parse(data)
	if err != nil {
		return nil, fmt.Errorf("decode the log: %w", err)
	}
	switch m := message.(type) {
	case *pglogrepl.BeginMessage:
		d.begun = m
	case *pglogrepl.CommitMessage:
		d.begun = nil
		return d.reached(m.TransactionEndLSN), nil
	case *pglogrepl.TypeMessage:
		d.types[m.DataType] = m.Name // for a domain, that of its base type
	case *pglogrepl.RelationMessage:
		return nil, d.describe(ctx, m)
	case *pglogrepl.InsertMessage:
		return d.changed(m.RelationID, nil, m.Tuple), nil
	case *pglogrepl.UpdateMessage:
		if m.OldTuple == nil { // no column of the replica identity changed, and rules use no others
			m.OldTuple = m.NewTuple
		}
		return d.changed(m.RelationID, m.OldTuple, m.NewTuple), nil
	case *pglogrepl.DeleteMessage:
		return d.changed(m.RelationID, m.OldTuple, nil), nil
	case *pglogrepl.TruncateMessage:
		return d.step((*binding).clear, m.RelationIDs...), nil
	}
	return nil, nil
}

// reached notes that the server has sent every transaction that committed before position.
func (d *decoder) reached(position pglogrepl.LSN) *step {
	if d.begun != nil || position == 0 {
		return nil
	}
	return &step{position: position}
}

func (d *decoder) changed(table uint32, before, after *pglogrepl.TupleData) *step {
	return d.step(func(b *binding) []write { return b.changed(before, after) }, table)
}

func (d *decoder) step(writesOf func(*binding) []write, tables ...uint32) *step {
	var writes []write
	for _, table := range tables {
		for _, b := range d.bindings[table] {
			writes = append(writes, writesOf(b)...)
		}
	}
	if len(writes) == 0 {
		return nil
	}
	return &step{writes: writes, xid: d.begun.Xid, committed: d.begun.CommitTime}
}

// describe binds the rules to a table. The log describes it before its first change, and after each change of schema.
func (d *decoder) describe(ctx context.Context, table *pglogrepl.RelationMessage) error {
	names, err := d.db.lineage(ctx, table.RelationID)
	if err != nil {
		return err
	}
	names = append(names, table.Namespace+"."+table.RelationName) // it may have been renamed or dropped since
	var bindings []*binding
	for _, r := range d.rules {
		if !slices.Contains(names, r.tableName()) {
			continue
		}
		b, err := bind(r, table, func(oid uint32) string { return d.types[oid] })
		if err != nil {
			d.log.Error("a rule no longer fits its table, so each change clears the cache",
				"table", r.tableName(), "cache", r.cache.name, "error", err)
		}
		bindings = append(bindings, b)
	}
	d.bindings[table.RelationID] = bindings
	return nil
}
