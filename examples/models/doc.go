// Package models tests that the rows of common libraries are cached whole: GORM's, ent's, sqlc's and protobuf's. Its
// tests also show the options that each needs.
package models
