package pgcdc

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	reportEvery = 250 * time.Millisecond
	// A server that is busy with a large transaction still answers within half of wal_sender_timeout.
	longestSilence = 2 * time.Minute
)

// stream is the replication connection. Once it has started, only read uses it, until close.
type stream struct {
	conn    *pgconn.PgConn
	history string        // names the log that positions belong to: the cluster and its timeline
	end     pglogrepl.LSN // of the log, when the connection was made
	decoder *decoder
	steps   chan *step

	applied  position // the writes up to here are confirmed, or set aside
	released position // the slot may move up to here

	held    *step // decoded, and waiting for room in steps
	heard   time.Time
	refusal *pgconn.PgError // with which the server ended the stream
}

// position only grows. One goroutine at a time advances it.
type position struct{ lsn atomic.Uint64 }

func (p *position) get() pglogrepl.LSN       { return pglogrepl.LSN(p.lsn.Load()) }
func (p *position) advance(to pglogrepl.LSN) { p.lsn.Store(uint64(max(p.get(), to))) }

// dialStream connects. With a recoder, text comes as the database stores it.
func dialStream(ctx context.Context, postgres *pgxpool.Config, d *decoder) (*stream, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	config := postgres.ConnConfig.Config.Copy()
	config.RuntimeParams["replication"] = "database"
	if d.recoder != nil {
		config.RuntimeParams["client_encoding"] = d.recoder.encoding
	}
	conn, err := pgconn.ConnectConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	system, err := pglogrepl.IdentifySystem(ctx, conn)
	if err != nil {
		conn.Close(ctx)
		return nil, fmt.Errorf("identify the server: %w", err)
	}
	return &stream{conn: conn, history: fmt.Sprintf("%s.%d", system.SystemID, system.Timeline), end: system.XLogPos, decoder: d}, nil
}

// start takes the slot.
func (s *stream) start(ctx context.Context, opts Options) (err error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	publication := strings.ReplaceAll(quote(opts.Publication), "'", "''")
	if s.decoder.recoder != nil {
		if publication, err = s.decoder.recoder.stored(ctx, publication); err != nil {
			return err
		}
	}
	// Position 0 means where the slot is. The name is quoted because it may begin with a digit.
	err = pglogrepl.StartReplication(ctx, s.conn, quote(opts.Slot), 0, pglogrepl.StartReplicationOptions{
		Mode: pglogrepl.LogicalReplication, PluginArgs: []string{"proto_version '1'", "publication_names '" + publication + "'"},
	})
	if err != nil {
		return fmt.Errorf("start replication: %w", err)
	}
	var from pglogrepl.LSN // only now can no other follower move it
	err = s.decoder.db.get(ctx, &from, `SELECT confirmed_flush_lsn::text FROM pg_replication_slots WHERE slot_name = $1`, opts.Slot)
	s.applied.advance(from)
	s.released.advance(from)
	s.steps, s.heard = make(chan *step, batchSteps), time.Now()
	return err
}

// report tells the server how far the slot may move. It goes on while Redis is down, so that the slot stays held.
func (s *stream) report() error {
	if err := s.conn.Conn().SetWriteDeadline(time.Now().Add(queryTimeout)); err != nil {
		return err
	}
	return pglogrepl.SendStandbyStatusUpdate(context.Background(), s.conn, pglogrepl.StandbyStatusUpdate{
		WALWritePosition: s.applied.get(), WALFlushPosition: s.released.get(), ReplyRequested: s.held == nil,
	})
}

func (s *stream) close() {
	if s.released.get() != 0 {
		_ = s.report() // it only saves the next follower some repeats
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	s.conn.Close(ctx)
}

// read fills steps. While that is full it reads nothing, and the rest waits on the server.
func (s *stream) read(ctx context.Context) error {
	for ctx.Err() == nil {
		if err := s.report(); err != nil {
			return err
		}
		if err := s.readUntilReport(ctx); err != nil {
			return err
		}
		if s.held != nil {
			s.heard = time.Now()
		} else if time.Since(s.heard) > longestSilence {
			return fmt.Errorf("the server has sent nothing for %v", longestSilence)
		}
	}
	return ctx.Err()
}

func (s *stream) readUntilReport(ctx context.Context) error {
	turn, cancel := context.WithTimeout(ctx, reportEvery)
	defer cancel()
	// A context would be watched anew for each message, which costs more than decoding it.
	until, _ := turn.Deadline()
	if err := s.conn.Conn().SetReadDeadline(until); err != nil {
		return err
	}
	for {
		if s.held != nil {
			select {
			case s.steps <- s.held:
				s.held = nil
			case <-turn.Done():
				return nil
			}
		}
		message, err := s.conn.ReceiveMessage(context.Background())
		if errors.Is(err, os.ErrDeadlineExceeded) && !s.conn.IsClosed() {
			return nil
		} else if err != nil {
			return err
		}
		s.heard = time.Now()
		if s.held, err = s.handle(ctx, message); err != nil {
			return err
		}
	}
}

func (s *stream) handle(ctx context.Context, message pgproto3.BackendMessage) (*step, error) {
	switch m := message.(type) {
	case *pgproto3.ErrorResponse:
		s.refusal = pgconn.ErrorResponseToPgError(m)
		return nil, s.refusal
	case *pgproto3.NoticeResponse:
		// Where earlier versions fail, PostgreSQL 18 warns that the publication is missing, and skips the changes.
		if m.Code == wrongState {
			s.refusal = pgconn.ErrorResponseToPgError((*pgproto3.ErrorResponse)(m))
			return nil, s.refusal
		}
	case *pgproto3.CopyDone, *pgproto3.CommandComplete:
		return nil, errors.New("the server ended the stream")
	case *pgproto3.CopyData:
		switch m.Data[0] {
		case pglogrepl.PrimaryKeepaliveMessageByteID:
			// This is what moves the slot while the published tables are idle and others are not.
			keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(m.Data[1:])
			return s.decoder.reached(keepalive.ServerWALEnd), err
		case pglogrepl.XLogDataByteID:
			data, err := pglogrepl.ParseXLogData(m.Data[1:])
			if err != nil {
				return nil, err
			}
			return s.decoder.decode(ctx, data.WALData)
		}
	}
	return nil, nil
}
