package codec_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/codec"
	"github.com/nearcache/nearcache/tiered"
)

// A cache of rendered pages has nothing to encode.
func ExampleBytes() {
	server, err := miniredis.Run()
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer rdb.Close()
	client, err := tiered.New(rdb, tiered.Options{Service: "site"})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	pages, err := tiered.NewCache(client, tiered.CacheOptions[string, []byte]{
		Name:  "page",
		Codec: codec.Bytes(),
		Load:  func(context.Context, string) ([]byte, error) { return []byte("<h1>About</h1>"), nil },
	})
	if err != nil {
		log.Fatal(err)
	}
	page, err := pages.Get(context.Background(), "/about")
	fmt.Println(string(page), err)
	// Output: <h1>About</h1> <nil>
}

func ExampleMessagePack() {
	type Price struct {
		Cents int `msgpack:"c"`
	}
	data, err := codec.MessagePack().Marshal(Price{Cents: 4900})
	fmt.Printf("% x %v\n", data, err)

	var price Price
	err = codec.MessagePack().Unmarshal(data, &price)
	fmt.Println(price.Cents, err)
	// Output:
	// 81 a1 63 cd 13 24 <nil>
	// 4900 <nil>
}

func ExampleZstd() {
	// Pass this as CacheOptions.Codec. No record can make it decompress more than 1 MiB.
	compressed, err := codec.Zstd(codec.MessagePack(), 1<<20)
	if err != nil {
		log.Fatal(err)
	}
	menu := strings.Fields(strings.Repeat("margherita marinara diavola ", 1000))
	data, err := compressed.Marshal(menu)
	fmt.Println(len(data) < 100, err)

	var decoded []string
	err = compressed.Unmarshal(data, &decoded)
	fmt.Println(len(decoded), err)
	// Output:
	// true <nil>
	// 3000 <nil>
}
