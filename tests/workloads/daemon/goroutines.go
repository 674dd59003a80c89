// Serves one command from each line of its input, and prints "done" after it.
package main

import (
	"bufio"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

var sink, stop int32

//go:noinline
func recurse(depth int) int {
	var pad [200]int
	pad[depth%200] = depth
	if depth == 0 {
		return 0
	}
	return recurse(depth-1) + pad[depth%200]
}

func nap(ms int) { time.Sleep(time.Duration(ms) * time.Millisecond) } // inlined

//go:noinline
func backend(ms int) { nap(ms) } // calls nap

//go:noinline
func block(ms int) {
	length := syscall.NsecToTimespec(int64(ms) * 1e6)
	for syscall.Nanosleep(&length, &length) != nil {
	}
}

//go:noinline
func spin() {
	for atomic.LoadInt32(&stop) == 0 {
		sink++
	}
}

//go:noinline
func handle(kind string, n int) {
	switch kind {
	case "sleep":
		backend(n)
	case "grow":
		recurse(100)
		backend(n)
	case "deep":
		recurse(n)
	case "block":
		block(n)
	case "spin":
		stop = 0
		time.AfterFunc(time.Duration(n)*time.Millisecond, func() { atomic.StoreInt32(&stop, 1) })
		spin()
	case "panic":
		*(*int)(nil) = n
	case "exit":
		runtime.Goexit()
	}
}

//go:noinline
func serve(kind string, n int, group *sync.WaitGroup) {
	defer group.Done()
	defer func() {
		if recover() != nil {
			sink++
		}
	}()
	handle(kind, n)
}

//go:noinline
func pause() { runtime.Gosched() }

//go:noinline
func onlyRed() { sink++ }

//go:noinline
func onlyBlue() { sink-- }

//go:noinline
func red(n int, group *sync.WaitGroup) {
	for i := 0; i < n; i++ {
		pause()
		onlyRed()
	}
	group.Done()
}

//go:noinline
func blue(n int, group *sync.WaitGroup) {
	for i := 0; i < n; i++ {
		pause()
		onlyBlue()
	}
	group.Done()
}

// KIND N [COUNT]
func main() {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); os.Stdout.WriteString("done\n") {
		words := append(strings.Fields(lines.Text()), "1")
		n, _ := strconv.Atoi(words[1])
		count, _ := strconv.Atoi(words[2])
		var group sync.WaitGroup
		if words[0] == "colours" {
			group.Add(2)
			go red(n, &group)
			go blue(n, &group)
			count = 0
		}
		for ; count > 0; count-- {
			group.Add(1)
			go serve(words[0], n, &group)
		}
		group.Wait()
	}
}
