package models_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"math/big"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	entsql "entgo.io/ent/dialect/sql"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/shopspring/decimal"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/apipb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/timestamppb"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/nearcache/nearcache/codec/fastjson"
	"github.com/nearcache/nearcache/codec/protobuf"
	"github.com/nearcache/nearcache/examples/models/internal/ent"
	"github.com/nearcache/nearcache/internal/test/pgtest"
	"github.com/nearcache/nearcache/internal/test/testpb"
	"github.com/nearcache/nearcache/tiered"
	"github.com/nearcache/nearcache/tieredtest"
)

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// cached loads a row on one instance, and reads it from Redis and from memory on another. Each must show as the loaded
// one does, although each caller changes the one that it gets.
func cached[V any](t *testing.T, opts tiered.CacheOptions[int, V], show func(V) string, change func(V)) {
	t.Helper()
	fleet := tieredtest.NewFleet(t, 2, tiered.Options{MaxStaleness: time.Hour})
	opts.Name, opts.Admit, opts.TTL, opts.LocalTTL = "row", tiered.AdmitAll, time.Hour, time.Hour
	a, b := must(tiered.NewCache(fleet.Clients[0], opts)), must(tiered.NewCache(fleet.Clients[1], opts))
	want := show(must(opts.Load(t.Context(), 1)))
	for i, from := range []tiered.Source{tiered.SourceOrigin, tiered.SourceLocal, tiered.SourceRedis, tiered.SourceLocal, tiered.SourceLocal} {
		got := must([]*tiered.Cache[int, V]{a, a, b, b, b}[i].GetEntry(t.Context(), 1))
		if got.Source != from || show(got.Value) != want {
			t.Fatalf("read %d:\n got from %v %s\nwant from %v %s", i, got.Source, show(got.Value), from, want)
		}
		change(got.Value)
	}
}

// cachedAsJSON is cached, with the default codec and with fastjson.
func cachedAsJSON[V any](t *testing.T, opts tiered.CacheOptions[int, V], show func(V) string, change func(V)) {
	t.Helper()
	for _, opts.Codec = range []tiered.Codec{nil, fastjson.Codec()} {
		cached(t, opts, show, change)
	}
}

func asJSON[V any](v V) string { return string(must(json.Marshal(v))) }

func constant[V any](build func() V) func(context.Context, int) (V, error) {
	return func(context.Context, int) (V, error) { return build(), nil }
}

type Customer struct {
	gorm.Model
	Name     string
	Nickname sql.NullString
	Token    uuid.UUID       `gorm:"type:uuid"`
	Settings json.RawMessage `gorm:"type:jsonb"`
	Notes    json.RawMessage `gorm:"type:jsonb"`
	Extra    map[string]any  `gorm:"serializer:json"`
	Orders   []Order
}

type Order struct {
	gorm.Model
	CustomerID uint
	Customer   *Customer
	Total      decimal.Decimal     `gorm:"type:numeric(12,2)"`
	Discount   decimal.NullDecimal `gorm:"type:numeric"`
	ShippedAt  *time.Time
}

func testGORM(t *testing.T, url string) {
	db := must(gorm.Open(postgres.Open(url)))
	defer must(db.DB()).Close()
	check(db.AutoMigrate(&Customer{}, &Order{}))
	created := &Customer{
		Name: "Anna", Token: uuid.New(), Settings: json.RawMessage(`{"team":"R&D"}`), Extra: map[string]any{"sizes": []any{1.5}},
		Orders: []Order{{Total: decimal.RequireFromString("12.50"), ShippedAt: new(time.Now())}, {}},
	}
	check(db.Create(created).Error)
	check(db.Delete(&created.Orders[1]).Error)
	cachedAsJSON(t, tiered.CacheOptions[int, *Customer]{
		Load: func(ctx context.Context, id int) (*Customer, error) {
			c, withDeleted := new(Customer), func(db *gorm.DB) *gorm.DB { return db.Unscoped().Order("id") }
			return c, db.WithContext(ctx).Preload("Orders", withDeleted).Preload("Orders.Customer").First(c, id).Error
		},
	}, func(c *Customer) string {
		return fmt.Sprint(asJSON(c), string(c.Settings), c.Notes == nil, c.Orders[1].DeletedAt.Valid)
	}, func(c *Customer) {
		c.Name, c.Settings[0], c.Orders[0].Customer.Name, *c.Orders[0].ShippedAt = "Bert", ' ', "Bert", time.Time{}
		clear(c.Extra)
	})

	// What Create leaves in a model has the monotonic clock, and nanoseconds that the database has not.
	check(must(tiered.NewCache(tieredtest.New(t, tiered.Options{}), tiered.CacheOptions[int, *Customer]{Name: "set"})).Set(t.Context(), 1, created))
}

// Payment is a row as sqlc writes one, for pgx and for database/sql.
type Payment struct {
	ID       pgtype.UUID
	Ref      uuid.NullUUID
	Amount   pgtype.Numeric
	Round    pgtype.Numeric
	Zero     pgtype.Numeric
	Fee      decimal.Decimal
	Note     pgtype.Text
	Count    pgtype.Int8
	Rate     pgtype.Float8
	Paid     pgtype.Bool
	At       pgtype.Timestamptz
	Local    pgtype.Timestamp
	Day      pgtype.Date
	Until    pgtype.Timestamptz
	Clock    pgtype.Time
	Delay    pgtype.Interval
	Span     pgtype.Range[pgtype.Int4]
	Spot     pgtype.Point
	From     netip.Addr
	Network  *netip.Prefix
	Device   net.HardwareAddr
	Tags     []string
	Body     []byte
	Meta     map[string]any
	OldNote  sql.NullString
	OldCount sql.NullInt64
	OldAt    sql.NullTime
}

const payments = `SELECT '6ba7b810-9dad-11d1-80b4-00c04fd430c8'::uuid, '6ba7b811-9dad-11d1-80b4-00c04fd430c8'::uuid,
	12.50::numeric(12,2), 1200000::numeric, 0.00::numeric(12,2), 0.10::numeric, 'R&D'::text, 9007199254740993::int8, 0.1::float8, true,
	'2026-01-02 03:04:05.678901+05:30'::timestamptz, '2026-01-02 03:04:05.678901'::timestamp, '2026-01-02'::date, 'infinity'::timestamptz,
	'03:04'::time, '1 month 2 hours'::interval, '[1,5)'::int4range, '(1.5,2)'::point, '10.0.0.1'::inet, '10.0.0.0/8'::cidr,
	'08:00:2b:01:02:03'::macaddr, ARRAY['a'], '{"a": 1}'::jsonb, '{"a": [1, 0.1, null]}'::jsonb, 'x'::text, 7::int8, '2026-01-02 03:04+00'::timestamptz
	UNION ALL SELECT NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '::1', NULL,
	NULL, '{}', NULL, NULL, NULL, NULL, NULL`

func testSQLC(t *testing.T, url string) {
	conn := must(pgx.Connect(t.Context(), url))
	defer conn.Close(t.Context())
	cachedAsJSON(t, tiered.CacheOptions[int, []Payment]{
		Load: func(ctx context.Context, _ int) ([]Payment, error) {
			return pgx.CollectRows(must(conn.Query(ctx, payments)), pgx.RowToStructByPos[Payment])
		},
	}, asJSON, func(rows []Payment) {
		rows[0].Amount.Int.SetInt64(1)
		rows[0].Tags[0], rows[0].Body[0], *rows[0].Network, rows[0].Meta["a"].([]any)[0] = "b", 0, netip.Prefix{}, nil
	})
}

func testEnt(t *testing.T, url string) {
	db := must(sql.Open("pgx", url))
	defer db.Close()
	must(db.Exec(`CREATE TABLE categories (id serial PRIMARY KEY, name text, created_at timestamptz, tags jsonb, category_children int)`))
	client := ent.NewClient(ent.Driver(entsql.OpenDB("postgres", db)))
	root := client.Category.Create().SetName("kitchen").SaveX(t.Context())
	client.Category.Create().SetName("kettles").SetTags([]string{"sale"}).SetParent(root).ExecX(t.Context())

	opts := tiered.CacheOptions[int, []*ent.Category]{
		Name: "categories",
		Load: func(ctx context.Context, _ int) ([]*ent.Category, error) {
			return client.Category.Query().WithParent().WithChildren().Order(ent.Asc("id")).All(ctx)
		},
	}
	_, err := tiered.NewCache(tieredtest.New(t, tiered.Options{}), opts)
	opts.Omit = []string{"Category.config", "Category.category_children", "Category.selectValues", "CategoryEdges.loadedTypes"}
	if err == nil || !strings.Contains(err.Error(), fmt.Sprintf("Omit: %#v", opts.Omit)) {
		t.Fatalf("without Omit: %v", err)
	}
	cachedAsJSON(t, opts, asJSON, func(all []*ent.Category) { all[0].Edges.Children[0].Tags[0], all[1].Edges.Parent.Name = "", "" })
}

func TestRowsFromPostgreSQL(t *testing.T) {
	url := pgtest.Run(t).URL()
	for name, test := range map[string]func(*testing.T, string){"GORM": testGORM, "sqlc": testSQLC, "ent": testEnt} {
		t.Run(name, func(t *testing.T) { test(t, url) })
	}
}

func TestNumbersWithSeveralForms(t *testing.T) {
	type numbers struct {
		Big     big.Int
		Pointer *big.Int
		Decimal []decimal.Decimal
		Numeric pgtype.Numeric
	}
	cachedAsJSON(t, tiered.CacheOptions[int, *numbers]{Load: constant(func() *numbers {
		return &numbers{
			*new(big.Int).Lsh(big.NewInt(1), 100), new(big.Int), []decimal.Decimal{{}, decimal.New(1250, -2), decimal.New(12, 3)},
			pgtype.Numeric{Int: big.NewInt(1200), Valid: true},
		}
	})}, asJSON, func(n *numbers) { n.Big.Rsh(&n.Big, 1); n.Pointer.SetInt64(7) })
}

func onTheWire[M proto.Message](m M) string {
	return string(must(proto.MarshalOptions{Deterministic: true}.Marshal(m)))
}

func TestMessages(t *testing.T) {
	api := tiered.CacheOptions[int, *apipb.Api]{Load: constant(func() *apipb.Api {
		return &apipb.Api{Name: "shop", Methods: []*apipb.Method{{Name: "Get"}}, Mixins: []*apipb.Mixin{}}
	})}
	for _, api.Codec = range []tiered.Codec{nil, fastjson.Codec(), protobuf.Codec()} {
		cached(t, api, onTheWire, func(m *apipb.Api) { m.Methods[0].Reset() })
	}
	now := time.Now()
	cachedAsJSON(t, tiered.CacheOptions[int, *timestamppb.Timestamp]{Load: constant(func() *timestamppb.Timestamp { return timestamppb.New(now) })},
		onTheWire, (*timestamppb.Timestamp).Reset)

	oneofs := tiered.CacheOptions[int, *structpb.Struct]{Load: constant(func() *structpb.Struct {
		return must(structpb.NewStruct(map[string]any{"a": []any{1, "b", nil}}))
	})}
	for _, oneofs.Codec = range []tiered.Codec{nil, protobuf.Codec()} {
		cached(t, oneofs, onTheWire, func(m *structpb.Struct) { m.Fields["a"].GetListValue().Values[0].Reset() })
	}

	opaque := tiered.CacheOptions[int, *testpb.Opaque]{Name: "opaque", Load: constant(func() *testpb.Opaque {
		m := testpb.Opaque_builder{Name: "a", Price: new(int64), Parts: []*testpb.Opaque{testpb.Opaque_builder{Name: "b"}.Build()}}.Build()
		m.ProtoReflect().SetUnknown([]byte{0xf8, 1, 1})
		return m
	})}
	if _, err := tiered.NewCache(tieredtest.New(t, tiered.Options{}), opaque); err == nil || !strings.Contains(err.Error(), "protobuf.Codec()") {
		t.Errorf("an opaque message as JSON: %v", err)
	}
	opaque.Codec = protobuf.Codec()
	cached(t, opaque, onTheWire, func(m *testpb.Opaque) { m.GetParts()[0].SetName("c"); m.ClearPrice() })
}
