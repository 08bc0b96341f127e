package main

import (
	"bufio"
	"fmt"
	"os"
	"runtime"
	"sync"
)

// Deep enough to move the stack several times, and yielding so as to change threads.
//
//go:noinline
func descend(depth int) int {
	var ballast [64]int
	if depth == 0 {
		runtime.Gosched()
		return 0
	}
	ballast[depth%64] = 1
	return descend(depth-1) + ballast[depth%64]
}

//go:noinline
func leaf(value int) int {
	return value + 1
}

func main() {
	fmt.Println("ready")
	bufio.NewReader(os.Stdin).ReadString('\n')
	var group sync.WaitGroup
	sums := make([]int, 13)
	for index := range sums {
		group.Add(1)
		go func(index int) {
			defer group.Done()
			for round := 0; round < 3; round++ {
				sums[index] += leaf(descend(100))
			}
		}(index)
	}
	group.Wait()
	total := 0
	for _, sum := range sums {
		total += sum
	}
	fmt.Println("done", total)
}
