package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/tiered"
)

// Menu is a row of the database. A real one would have more than one dish.
type Menu struct {
	Restaurant, Dish string
	Price            int
	Version          int64 // grows with each change of the row
}

// Editor asks whether a user may edit a restaurant's menu.
type Editor struct {
	User       string
	Restaurant int64
}

// Service is one instance. A process normally has one.
type Service struct {
	db      *Database
	client  *tiered.Client
	menus   *tiered.Cache[int64, Menu]
	homes   *tiered.Cache[string, []string]
	editors *tiered.Cache[Editor, bool]
}

// NewService leaves rdb for its caller to close, after the service.
func NewService(rdb *redis.Client, db *Database) (*Service, error) {
	client, err := tiered.New(rdb, tiered.Options{Service: "delivery"})
	if err != nil {
		return nil, err
	}
	s := &Service{db: db, client: client}
	if err := errors.Join(s.cacheMenus(), s.cacheHomes(), s.cacheEditors()); err != nil {
		return nil, errors.Join(err, client.Close())
	}
	return s, nil
}

func (s *Service) Close() error { return s.client.Close() }

func (s *Service) cacheMenus() (err error) {
	s.menus, err = tiered.NewCache(s.client, tiered.CacheOptions[int64, Menu]{
		Name:    "menu",
		Load:    s.db.Menu, // func(context.Context, int64) (Menu, error)
		Version: func(m Menu) int64 { return m.Version },
	})
	return err
}

// SetPrice changes the database and every instance's view of it.
func (s *Service) SetPrice(ctx context.Context, restaurant int64, price int) error {
	return s.menus.Update(ctx, restaurant, func(ctx context.Context) (version int64, err error) {
		// UPDATE menus SET price = $2, version = version + 1 WHERE restaurant = $1 RETURNING version
		return s.db.SetPrice(ctx, restaurant, price)
	})
}

func (s *Service) cacheHomes() (err error) {
	s.homes, err = tiered.NewCache(s.client, tiered.CacheOptions[string, []string]{
		Name: "home",
		Load: s.buildHome,
	})
	return err
}

func (s *Service) buildHome(ctx context.Context, city string) (lines []string, err error) {
	restaurants, err := s.db.Restaurants(ctx, city)
	if err != nil {
		return nil, err
	}
	menus, err := s.menus.GetMany(ctx, restaurants) // pass on the loader's own ctx
	if err != nil {
		return nil, err
	}
	for _, id := range restaurants {
		if menu, found := menus[id]; found {
			lines = append(lines, fmt.Sprintf("%s £%d", menu.Dish, menu.Price))
		}
	}
	return lines, nil
}

func (s *Service) cacheEditors() (err error) {
	s.editors, err = tiered.NewCache(s.client, tiered.CacheOptions[Editor, bool]{
		Name:   "editor",
		Load:   s.db.IsEditor, // must read the primary database, not a replica
		Strict: true,
	})
	return err
}

// Revoke returns nil only once no instance will allow the editor.
func (s *Service) Revoke(ctx context.Context, editor Editor) error {
	return s.editors.Update(ctx, editor, func(ctx context.Context) (version int64, err error) {
		return 0, s.db.RemoveEditor(ctx, editor) // 0: this row has no version
	})
}
