package main

import (
	"context"
	"database/sql"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const queryTime = 5 * time.Millisecond

// Database stands for a SQL database that all instances share.
type Database struct {
	queries atomic.Int64 // reads only

	mu      sync.Mutex // guards what follows
	menus   map[int64]Menu
	cities  map[string][]int64
	editors map[Editor]bool
}

func newDatabase() *Database {
	return &Database{
		menus: map[int64]Menu{
			1: {Restaurant: "Luigi's", Dish: "pizza", Price: 9, Version: 1},
			2: {Restaurant: "Saigon", Dish: "pho", Price: 11, Version: 1},
			3: {Restaurant: "Taj", Dish: "dal", Price: 8, Version: 1},
		},
		cities:  map[string][]int64{"Leeds": {1, 2, 3}},
		editors: map[Editor]bool{{User: "sam", Restaurant: 1}: true},
	}
}

// query counts a read and takes its time.
func (db *Database) query() {
	db.queries.Add(1)
	time.Sleep(queryTime)
}

// Menu is SELECT * FROM menus WHERE restaurant = $1.
func (db *Database) Menu(_ context.Context, restaurant int64) (Menu, error) {
	db.query()
	db.mu.Lock()
	defer db.mu.Unlock()
	menu, found := db.menus[restaurant]
	if !found {
		return Menu{}, sql.ErrNoRows
	}
	return menu, nil
}

// Restaurants is SELECT id FROM restaurants WHERE city = $1.
func (db *Database) Restaurants(_ context.Context, city string) ([]int64, error) {
	db.query()
	db.mu.Lock()
	defer db.mu.Unlock()
	return slices.Clone(db.cities[city]), nil
}

// IsEditor is SELECT EXISTS (SELECT FROM editors WHERE name = $1 AND restaurant = $2).
func (db *Database) IsEditor(_ context.Context, editor Editor) (bool, error) {
	db.query()
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.editors[editor], nil
}

// SetPrice is UPDATE menus SET price = $2, version = version + 1 WHERE restaurant = $1 RETURNING version.
func (db *Database) SetPrice(_ context.Context, restaurant int64, price int) (version int64, err error) {
	db.mu.Lock()
	defer db.mu.Unlock()
	menu, found := db.menus[restaurant]
	if !found {
		return 0, sql.ErrNoRows
	}
	menu.Price = price
	menu.Version++
	db.menus[restaurant] = menu
	return menu.Version, nil
}

// RemoveEditor is DELETE FROM editors WHERE name = $1 AND restaurant = $2.
func (db *Database) RemoveEditor(_ context.Context, editor Editor) error {
	db.mu.Lock()
	defer db.mu.Unlock()
	delete(db.editors, editor)
	return nil
}
