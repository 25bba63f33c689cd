package pgcdc

import (
	"context"
	"fmt"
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
	db      database
	rules   []*rule
	status  *status
	recoder *recoder // nil while the server sends UTF-8

	types  map[uint32]string // base types, of those that spell treats specially
	tables map[uint32]boundTable
	begun  *pglogrepl.BeginMessage // nil between transactions
}

type boundTable struct {
	bindings []*binding
	spelled  []int // the columns that any of them spells
}

func newDecoder(db database, rules []*rule, status *status, recoder *recoder) *decoder {
	return &decoder{
		db: db, rules: rules, status: status, recoder: recoder, tables: map[uint32]boundTable{},
		types: map[uint32]string{pgtype.BoolOID: "bool", pgtype.ByteaOID: "bytea", pgtype.BPCharOID: "bpchar", pgtype.NumericOID: "numeric"},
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
		return d.changed(ctx, m.RelationID, nil, m.Tuple)
	case *pglogrepl.UpdateMessage:
		if m.OldTuple == nil { // no column of the replica identity changed, and no other's old value is read
			m.OldTuple = m.NewTuple
		}
		return d.changed(ctx, m.RelationID, m.OldTuple, m.NewTuple)
	case *pglogrepl.DeleteMessage:
		return d.changed(ctx, m.RelationID, m.OldTuple, nil)
	case *pglogrepl.TruncateMessage:
		return d.truncated(m.RelationIDs), nil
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

func (d *decoder) changed(ctx context.Context, id uint32, before, after *pglogrepl.TupleData) (*step, error) {
	table := d.tables[id]
	if d.recoder != nil {
		if err := d.recoder.rows(ctx, table.spelled, before, after); err != nil {
			return nil, err
		}
	}
	var all []write
	for _, b := range table.bindings {
		writes, err := b.changed(before, after)
		if err != nil {
			d.status.unmapped(b.rule, err)
			writes = b.clear()
		}
		all = append(all, writes...)
	}
	return d.step(all), nil
}

func (d *decoder) truncated(ids []uint32) *step {
	var writes []write
	for _, id := range ids {
		for _, b := range d.tables[id].bindings {
			writes = append(writes, b.clear()...)
		}
	}
	return d.step(writes)
}

func (d *decoder) step(writes []write) *step {
	if len(writes) == 0 {
		return nil
	}
	return &step{writes: writes, xid: d.begun.Xid, committed: d.begun.CommitTime}
}

// describe binds the rules to a table. The log describes it before its first change, and after each change of schema.
func (d *decoder) describe(ctx context.Context, table *pglogrepl.RelationMessage) error {
	if d.recoder != nil {
		if err := d.recoder.names(ctx, table); err != nil {
			return err
		}
	}
	names, err := d.db.lineage(ctx, table.RelationID)
	if err != nil {
		return err
	}
	names = append(names, table.Namespace+"."+table.RelationName) // it may have been renamed or dropped since
	var bound boundTable
	for _, r := range d.rules {
		if !slices.Contains(names, r.tableName()) {
			continue
		}
		b := bind(r, table, d.types)
		bound.bindings = append(bound.bindings, b)
		for _, name := range r.spelled {
			if at, logged := b.places[name]; logged && !slices.Contains(bound.spelled, at.index) {
				bound.spelled = append(bound.spelled, at.index)
			}
		}
	}
	d.tables[table.RelationID] = bound
	return nil
}
