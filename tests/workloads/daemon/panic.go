// Dies of a nil pointer in culprit, after recovering from as many in another function as it is told.
package main

import (
	"os"
	"strconv"
)

//go:noinline
func harmless(p *int) {
	defer func() { recover() }()
	*p = 1
}

//go:noinline
func culprit(p *int) { *p = 1 }

func main() {
	count, _ := strconv.Atoi(os.Args[1])
	for i := 0; i < count; i++ {
		harmless(nil)
	}
	culprit(nil)
}
