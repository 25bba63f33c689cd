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

// stream is the replication connection. Only read uses it, until close.
type stream struct {
	conn      *pgconn.PgConn
	decoder   *decoder
	steps     chan *step
	confirmed atomic.Uint64

	held  *step // decoded, and waiting for room in steps
	heard time.Time
}

func openStream(ctx context.Context, postgres *pgxpool.Config, opts Options, from pglogrepl.LSN, d *decoder) (*stream, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	config := postgres.ConnConfig.Config.Copy()
	config.RuntimeParams["replication"] = "database"
	conn, err := pgconn.ConnectConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	publication := strings.ReplaceAll(quote(opts.Publication), "'", "''")
	// Position 0 means where the slot is. The name is quoted because it may begin with a digit.
	err = pglogrepl.StartReplication(ctx, conn, quote(opts.Slot), 0, pglogrepl.StartReplicationOptions{
		Mode: pglogrepl.LogicalReplication, PluginArgs: []string{"proto_version '1'", "publication_names '" + publication + "'"},
	})
	if err != nil {
		conn.Close(ctx)
		return nil, fmt.Errorf("start replication: %w", err)
	}
	s := &stream{conn: conn, decoder: d, steps: make(chan *step, batchSteps), heard: time.Now()}
	s.advance(from)
	return s, nil
}

// advance lets the slot move up to position. One goroutine calls it.
func (s *stream) advance(position pglogrepl.LSN) {
	s.confirmed.Store(max(s.confirmed.Load(), uint64(position)))
}

// report tells the server how far the slot may move. It goes on while Redis is down, so that the slot stays held.
func (s *stream) report() error {
	if err := s.conn.Conn().SetWriteDeadline(time.Now().Add(queryTimeout)); err != nil {
		return err
	}
	return pglogrepl.SendStandbyStatusUpdate(context.Background(), s.conn, pglogrepl.StandbyStatusUpdate{
		WALWritePosition: pglogrepl.LSN(s.confirmed.Load()), ReplyRequested: s.held == nil,
	})
}

func (s *stream) close() {
	_ = s.report() // it only saves the next follower some repeats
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
		return nil, pgconn.ErrorResponseToPgError(m)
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
