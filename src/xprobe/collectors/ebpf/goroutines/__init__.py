"""Records `go:task`, with probes in Go's scheduler that run native/bpf/goroutines/.

`runtime` finds where those probes go, and `programs` says which processes get them. `follower`
keeps them there for as long as `budget` allows, and `stacks` writes where goroutines waited.
"""
