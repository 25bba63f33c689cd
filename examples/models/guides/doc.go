// Package guides holds the code of the manual's guides to GORM, pgx and MySQL, so that it compiles and is tested.
package guides
