// Package guides holds the code of the manual's guides that needs no framework or driver, so that it compiles.
package guides
