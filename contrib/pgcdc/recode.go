package pgcdc

import (
	"context"
	"slices"
	"unicode/utf8"

	"github.com/jackc/pglogrepl"
)

// notText is the DataType of a value that has no spelling in UTF-8. The protocol does not use it.
const notText = '?'

// recoder converts to UTF-8 only the text that rules need. The server would convert whole rows, and cannot get past
// one byte that has no equivalent, in whichever column.
type recoder struct {
	db       database
	encoding string // the database's
}

// text reports false if there is no equivalent.
func (r *recoder) text(ctx context.Context, raw []byte) (text []byte, ok bool, err error) {
	if r.encoding == "SQL_ASCII" || !slices.ContainsFunc(raw, func(b byte) bool { return b >= utf8.RuneSelf }) {
		return raw, utf8.Valid(raw), nil
	}
	err = r.db.get(ctx, &text, `SELECT convert($1, $2, 'UTF8')`, raw, r.encoding)
	if hasCode(err, badBytes, untranslatable) {
		return raw, false, nil
	}
	return text, err == nil, err
}

// stored converts the other way.
func (r *recoder) stored(ctx context.Context, text string) (string, error) {
	var raw []byte
	err := r.db.get(ctx, &raw, `SELECT convert_to($1, $2)`, text, r.encoding)
	return string(raw), err
}

// rows converts some columns of each row, in place.
func (r *recoder) rows(ctx context.Context, columns []int, rows ...*pglogrepl.TupleData) error {
	for _, row := range slices.Compact(rows) {
		for _, i := range columns {
			if row == nil || row.Columns[i].DataType != pglogrepl.TupleDataTypeText {
				continue
			}
			c := row.Columns[i]
			text, ok, err := r.text(ctx, c.Data)
			if err != nil {
				return err
			}
			if c.Data = text; !ok {
				c.DataType = notText
			}
		}
	}
	return nil
}

// names converts the names of a table and its columns, in place. One that has no equivalent is in no rule.
func (r *recoder) names(ctx context.Context, table *pglogrepl.RelationMessage) error {
	names := []*string{&table.Namespace, &table.RelationName}
	for _, c := range table.Columns {
		names = append(names, &c.Name)
	}
	for _, name := range names {
		text, _, err := r.text(ctx, []byte(*name))
		if err != nil {
			return err
		}
		*name = string(text)
	}
	return nil
}
