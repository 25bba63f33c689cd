package protobuf_test

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/gofeaturespb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/nearcache/nearcache/codec"
	"github.com/nearcache/nearcache/codec/protobuf"
	"github.com/nearcache/nearcache/internal/test/leaktest"
	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/internal/test/testpb"
	"github.com/nearcache/nearcache/tiered"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func ExampleCodec() {
	// Pass this as CacheOptions.Codec, in a cache whose values are pointers to a generated message.
	c := protobuf.Codec()
	data, err := c.Marshal(wrapperspb.String("mug"))
	fmt.Printf("% x %v\n", data, err)

	var name *wrapperspb.StringValue
	err = c.Unmarshal(data, &name)
	fmt.Println(name.GetValue(), err)
	// Output:
	// 0a 03 6d 75 67 <nil>
	// mug <nil>
}

// survives reads m from every tier, with the codec alone and inside Zstd.
func survives[M proto.Message](t *testing.T, name string, m M) {
	for suffix, c := range map[string]tiered.Codec{"": protobuf.Codec(), " in zstd": must(codec.Zstd(protobuf.Codec(), 0))} {
		t.Run(name+suffix, func(t *testing.T) {
			server := testbed.RunEmbedded(t)
			for _, first := range []tiered.Source{tiered.SourceOrigin, tiered.SourceRedis} {
				client := must(tiered.New(testbed.Connect(t, server, testbed.ClientOptions{}),
					tiered.Options{Service: "test", RedisTimeout: time.Minute, MaxStaleness: time.Hour, Logger: slog.New(slog.DiscardHandler)}))
				defer client.Close()
				if err := client.WaitConnected(t.Context()); err != nil {
					t.Fatal(err)
				}
				cache := must(tiered.NewCache(client, tiered.CacheOptions[int, M]{
					Name: "message", Codec: c, Admit: tiered.AdmitAll, TTL: time.Hour, LocalTTL: time.Hour,
					Load: func(context.Context, int) (M, error) { return m, nil },
				}))
				read := func() tiered.Source {
					got := must(cache.GetEntry(t.Context(), 1))
					if !proto.Equal(got.Value, m) { // which tells nil from empty
						t.Fatalf("got %v from %v", got.Value, got.Source)
					}
					return got.Source
				}
				if got := read(); got != first {
					t.Fatalf("read from %v, not %v", got, first)
				}
				testbed.Eventually(t, "a local copy", func() bool { return read() == tiered.SourceLocal })
				if info := must(client.Inspect(t.Context(), "message", "", "1")); info.Local.Bytes > 2000 {
					t.Errorf("a message of %d bytes is charged %d", proto.Size(m), info.Local.Bytes)
				}
			}
		})
	}
}

func TestMessagesSurviveEveryTier(t *testing.T) {
	extended := new(descriptorpb.FeatureSet)
	proto.SetExtension(extended, gofeaturespb.E_Go, &gofeaturespb.GoFeatures{LegacyUnmarshalJsonEnum: new(true)})
	extended.ProtoReflect().SetUnknown([]byte{0xf8, 0x01, 0x01})
	survives(t, "nil", (*structpb.Value)(nil))
	survives(t, "empty", new(structpb.Value))
	survives(t, "oneofs", must(structpb.NewValue(map[string]any{"text": strings.Repeat("x", 500), "rate": math.NaN()})))
	survives(t, "opaque", testpb.Opaque_builder{Name: "mug", Price: new(int64)}.Build())
	survives(t, "extensions and unknown fields", extended)
}

func wantError(t *testing.T, err error, cause string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) {
		t.Errorf("got %v, want an error about %q", err, cause)
	}
}

func TestOtherTypesAreRefused(t *testing.T) {
	type wrapper struct{ *wrapperspb.StringValue }
	c, dynamic := protobuf.Codec(), dynamicpb.NewMessage(wrapperspb.String("").ProtoReflect().Descriptor())
	for _, v := range []any{nil, 7, new(int), wrapperspb.StringValue{}, []*structpb.Value{}, &wrapper{}, dynamic} {
		_, err := c.Marshal(v)
		wantError(t, err, "pointer to a generated message")
	}
	for _, v := range []any{nil, 7, new(int), new(proto.Message), new(wrapperspb.StringValue), (**structpb.Value)(nil), new(&wrapper{}), &dynamic} {
		wantError(t, c.Unmarshal(nil, v), "pointer to a generated message")
	}
	wantError(t, c.Unmarshal([]byte(`{"a":1}`), new(*structpb.Value)), "wire-format")
}

func TestEndlessMessagesAreErrors(t *testing.T) {
	ring := &structpb.Struct{Fields: map[string]*structpb.Value{}}
	ring.Fields["self"] = structpb.NewStructValue(ring)
	_, err := protobuf.Codec().Marshal(ring)
	wantError(t, err, "cycle")

	long := new(testpb.Opaque)
	for range 10_000 {
		long = testpb.Opaque_builder{Parts: []*testpb.Opaque{long}}.Build()
	}
	_, err = protobuf.Codec().Marshal(long)
	wantError(t, err, "deep")
	if err := protobuf.Codec().Unmarshal(must(protobuf.Codec().Marshal(long.GetParts()[0])), &long); err != nil {
		t.Errorf("at the limit: %v", err)
	}
}

func TestOtherCodecsRefuseAMessageThatTheyWouldLose(t *testing.T) {
	type reply struct{ Items []*testpb.Opaque }
	for name, c := range map[string]tiered.Codec{"json": must(codec.Zstd(nil, 0)), "msgpack": codec.MessagePack()} {
		_, err := c.Marshal(reply{[]*testpb.Opaque{testpb.Opaque_builder{Name: "mug"}.Build()}})
		wantError(t, err, "use codec/protobuf")

		want, got := &descriptorpb.FileDescriptorProto{Name: new("a"), Dependency: []string{"b"}}, new(descriptorpb.FileDescriptorProto)
		if err := c.Unmarshal(must(c.Marshal(want)), &got); err != nil || !proto.Equal(got, want) {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
	_, err := codec.MessagePack().Marshal(structpb.NewBoolValue(true))
	wantError(t, err, "use codec/protobuf")
}
