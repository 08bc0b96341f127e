// Calls a function with a struct, a string and more numbers than Go has registers for.
package main

type Order struct {
	ID   int32
	Item string
}

//go:noinline
func place(order *Order, note string, count int16) int32 {
	return order.ID + int32(len(note)) + int32(count)
}

func main() {
	println(place(&Order{7, "tea"}, "hot", -3))
}
