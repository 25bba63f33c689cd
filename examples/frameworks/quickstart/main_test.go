package main

import (
	"os"

	"github.com/alicebob/miniredis/v2"
)

func Example() {
	server, err := miniredis.Run()
	check(err)
	defer server.Close()
	check(os.Setenv("REDIS_ADDR", server.Addr()))

	main()
	// Output:
	// {4900 1} <nil>
	// {5900 2} <nil>
}
