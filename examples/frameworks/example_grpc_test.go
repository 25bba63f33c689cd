package frameworks_test

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/nearcache/nearcache/codec/protobuf"
	"github.com/nearcache/nearcache/tiered"
)

type catalogServer struct {
	products *tiered.Cache[string, *ProductMessage]
}

func (s *catalogServer) GetProduct(ctx context.Context, sku *wrapperspb.StringValue) (*ProductMessage, error) {
	p, err := s.products.Get(ctx, sku.GetValue())
	switch {
	case errors.Is(err, tiered.ErrNotFound):
		return nil, status.Error(codes.NotFound, "no such product")
	case errors.Is(err, tiered.ErrNoTenant):
		return nil, status.Error(codes.Unauthenticated, "no shop")
	case errors.Is(err, tiered.ErrOverloaded):
		return nil, status.Error(codes.Unavailable, "try again")
	}
	return p, err
}

func Example_grpc() {
	rdb, stop := startRedis()
	defer stop()
	db := newDatabase()

	client, err := tiered.New(rdb, tiered.Options{
		Service: "shop",
		Tenant: func(ctx context.Context) string { // as your gateway has set it
			return strings.Join(metadata.ValueFromIncomingContext(ctx, "shop"), ",")
		},
	})
	check(err)
	defer client.Close()

	products, err := tiered.NewCache(client, tiered.CacheOptions[string, *ProductMessage]{
		Name:  "product",
		Scope: tiered.ScopeTenant,
		Codec: protobuf.Codec(),
		Load: func(ctx context.Context, sku string) (*ProductMessage, error) {
			return db.ProductMessage(ctx, tiered.TenantOf(ctx), sku)
		},
	})
	check(err)

	getProduct, stopServer := serveCatalog(&catalogServer{products})
	defer stopServer()
	for _, ask := range [][2]string{{"acme", "kettle"}, {"zeta", "kettle"}, {"zeta", "anvil"}, {"", "kettle"}} {
		p, err := getProduct(metadata.AppendToOutgoingContext(context.Background(), "shop", ask[0]), ask[1])
		fmt.Println(status.Code(err), p.GetPrice())
	}
	// Output:
	// OK 4900
	// OK 5200
	// NotFound 0
	// Unauthenticated 0
}
