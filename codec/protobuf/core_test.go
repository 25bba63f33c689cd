package protobuf_test

// The core knows messages by their shape alone. Its tests with real ones are here, or protobuf would be in the go.sum
// of everyone who imports tiered.

import (
	"math"
	"runtime"
	"strings"
	"sync"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/gofeaturespb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/nearcache/nearcache/internal/test/testpb"
	"github.com/nearcache/nearcache/internal/value"
)

func TestSameTellsMessagesApart(t *testing.T) {
	for name, build := range map[string]func(n int) any{
		"a oneof":           func(n int) any { return structpb.NewNumberValue([]float64{math.NaN(), 1}[n]) },
		"an opaque message": func(n int) any { return testpb.Opaque_builder{Name: "ab"[n:]}.Build() },
		"presence":          func(n int) any { return testpb.Opaque_builder{Price: []*int64{nil, new(int64)}[n]}.Build() },
		"presence of bytes": func(n int) any { return &descriptorpb.UninterpretedOption{StringValue: [][]byte{nil, {}}[n]} },
		"unknown fields": func(n int) any {
			m := new(wrapperspb.StringValue)
			m.ProtoReflect().SetUnknown([]byte{0x10, byte(n)})
			return struct{ inner any }{[]proto.Message{m}}
		},
		"an extension": func(n int) any {
			m := new(descriptorpb.FeatureSet)
			proto.SetExtension(m, gofeaturespb.E_Go, &gofeaturespb.GoFeatures{LegacyUnmarshalJsonEnum: new(n == 0)})
			return m
		},
	} {
		if !value.Same(build(0), build(0)) || !value.Same(build(1), build(1)) {
			t.Errorf("%s: a value differs from its like", name)
		}
		if value.Same(build(0), build(1)) || value.Same(build(1), build(0)) {
			t.Errorf("%s: the difference was missed", name)
		}
	}
}

func TestSameTakesAnEmptyListOfAMessageForNone(t *testing.T) {
	if !value.Same(&structpb.ListValue{}, &structpb.ListValue{Values: []*structpb.Value{}}) || !value.Same(wrapperspb.Bytes(nil), wrapperspb.Bytes([]byte{})) {
		t.Error("messages that protobuf calls equal differ")
	}
}

func TestUsingAMessageDoesNotChangeIt(t *testing.T) {
	used, fresh := map[int]*wrapperspb.StringValue{1: {Value: "a"}}, map[int]*wrapperspb.StringValue{1: {Value: "a"}}
	var user sync.WaitGroup
	user.Go(func() { proto.Size(used[1]) })
	during := value.Same(used, fresh)
	if user.Wait(); !during || !value.Same(used, fresh) {
		t.Error("its state or its size cache was compared")
	}
}

func liveHeap() int64 {
	runtime.GC()
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func messagesTakeTheirOwnSize[M proto.Message](t *testing.T, m M) {
	t.Helper()
	data, err := proto.Marshal(m)
	if err != nil {
		t.Fatal(err)
	}
	value.Size(&m) // its type's plan is made once, and is no part of a message
	messages, before, estimate := make([]proto.Message, 1000), liveHeap(), int64(0)
	var user sync.WaitGroup
	for i := range messages {
		decoded := m.ProtoReflect().New().Interface().(M)
		if err := proto.Unmarshal(data, decoded); err != nil {
			t.Fatal(err)
		}
		messages[i] = decoded
		user.Go(func() { proto.Size(decoded) }) // writes to its size cache
		estimate += value.Size(&decoded)
		user.Wait()
	}
	if ratio := float64(estimate) / float64(liveHeap()-before); ratio < 0.9 || ratio > 1.3 {
		t.Errorf("a %T is estimated at %.2f times its size", m, ratio)
	}
	runtime.KeepAlive(messages)
}

func TestMessagesTakeTheirOwnSize(t *testing.T) {
	text := strings.Repeat("x", 250)
	fields, err := structpb.NewStruct(map[string]any{"a": text, "b": []any{1, text}})
	if err != nil {
		t.Fatal(err)
	}
	unknown := &descriptorpb.FileDescriptorProto{Name: &text}
	unknown.ProtoReflect().SetUnknown([]byte(strings.Repeat("\xf8\x01\x01", 80)))
	messagesTakeTheirOwnSize(t, fields)
	messagesTakeTheirOwnSize(t, unknown)
	messagesTakeTheirOwnSize(t, testpb.Opaque_builder{Name: text, Parts: []*testpb.Opaque{testpb.Opaque_builder{Name: text}.Build()}}.Build())
}
