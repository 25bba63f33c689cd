package main

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"unsafe"

	gojson "github.com/goccy/go-json"

	"github.com/nearcache/nearcache/internal/value"
)

// product is the value that everyone caches.
type product struct {
	Version     int64               `json:"version"`
	Name        string              `json:"name"`
	Cents       int                 `json:"cents"`
	InStock     bool                `json:"in_stock"`
	Description string              `json:"description"`
	Variants    []variant           `json:"variants,omitempty"`
	Labels      []map[string]string `json:"labels,omitempty"`
}

type variant struct {
	SKU   string `json:"sku"`
	Color string `json:"color"`
	Cents int    `json:"cents"`
}

// sized returns a product whose JSON takes about size bytes: a quarter in variants, and the rest mostly text.
func sized(size int) product {
	const variantBytes = 50
	p := product{Version: 1000, Name: "Enamel kettle", Cents: 4900, InStock: true}
	for i := range size / 4 / variantBytes {
		p.Variants = append(p.Variants, variant{SKU: fmt.Sprintf("KET-%05d", i), Color: "cream", Cents: 4900 + i})
	}
	p.Description = strings.Repeat("Boils fast. ", size)[:size-len(encode(&p))]
	return p
}

// fragmented returns a product of about 5 KB that decodes to a thousand small objects.
func fragmented() product {
	return product{Labels: slices.Repeat([]map[string]string{{"tag": "sale"}}, 330)}
}

func encode(p *product) []byte {
	data, _ := json.Marshal(p) // every field is one that JSON can hold
	return data
}

// decode is the decode that nearcache's default codec does.
func decode(data string) (*product, error) {
	p := new(product)
	return p, value.JSON{}.Unmarshal(unsafe.Slice(unsafe.StringData(data), len(data)), p)
}

func decodeStandard(data string) (*product, error) {
	p := new(product)
	return p, json.Unmarshal(unsafe.Slice(unsafe.StringData(data), len(data)), p)
}

// decodeFast spares the peers the copy of the input that nearcache makes for a codec.
func decodeFast(data string) (*product, error) {
	p := new(product)
	return p, gojson.Unmarshal(unsafe.Slice(unsafe.StringData(data), len(data)), p)
}

// An origin is one contender's database, which answers at once. Row i starts at version i+1, so a sum of versions
// shows whether the right rows were read.
type origin struct {
	template product
	keys     []string
	versions []atomic.Int64
	loads    atomic.Uint64
}

// origin returns rows whose keys no other origin of this rig has.
func (r *rig) origin(rows int, template product) *origin {
	o := &origin{template: template, keys: make([]string, rows), versions: make([]atomic.Int64, rows)}
	for i := range rows {
		o.keys[i] = fmt.Sprintf("item-%c-%06d", 'a'+r.origins, i)
		o.versions[i].Store(int64(i + 1))
	}
	r.origins++
	return o
}

func (o *origin) row(id int) *product {
	p := o.template
	p.Version = o.versions[id].Load()
	return &p
}

func (o *origin) load(_ context.Context, key string) (*product, error) {
	id, err := strconv.Atoi(key[strings.LastIndexByte(key, '-')+1:])
	if err != nil {
		return nil, err
	}
	o.loads.Add(1)
	return o.row(id), nil
}

// commit changes a row, and returns its new version.
func (o *origin) commit(id int) int64 { return o.versions[id].Add(1) }

// zipf draws n ids below rows with YCSB's exponent, which math/rand cannot: it needs one above 1.
func zipf(rows, n int, seed uint64) []int {
	const exponent = 0.99
	cumulative, total := make([]float64, rows), 0.0
	for i := range rows {
		total += math.Pow(float64(i+1), -exponent)
		cumulative[i] = total
	}
	random, ids := rand.New(rand.NewPCG(seed, 0)), make([]int, n)
	for i := range ids {
		ids[i], _ = slices.BinarySearch(cumulative, random.Float64()*total)
	}
	return ids
}

// share returns the ids below rows that are one worker's alone.
func share(rows, worker, workers int) (ids []int) {
	for id := worker; id < rows; id += workers {
		ids = append(ids, id)
	}
	return ids
}
