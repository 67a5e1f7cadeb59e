package protocol

// Every majority in the library is counted here. One server is a quorum of one.

func quorum(nodes int) int { return nodes/2 + 1 }

// IsMajority reports whether some of the nodes are a majority.
func IsMajority(some, nodes int) bool { return some >= quorum(nodes) }

// Blocks reports whether some of the nodes leave the rest short of a majority. Every majority
// then includes one of them.
func Blocks(some, nodes int) bool { return !IsMajority(nodes-some, nodes) }

// reachedByMajority returns the least time that is no sooner than those of a majority of nodes.
func reachedByMajority(nodes int, timeOf func(node int) Time) Time {
	least := Never
	for i := range nodes {
		at, reached := timeOf(i), 0
		for j := range nodes {
			if timeOf(j) <= at {
				reached++
			}
		}
		if IsMajority(reached, nodes) {
			least = min(least, at)
		}
	}
	return least
}

// OnMajority returns the items that a majority of the nodes has. Each node has one list, in which
// id names no item twice.
func OnMajority[T any](lists [][]T, id func(T) string) (agreed []T) {
	copies := map[string]int{}
	for _, list := range lists {
		for _, item := range list {
			if copies[id(item)]++; copies[id(item)] == quorum(len(lists)) {
				agreed = append(agreed, item)
			}
		}
	}
	return agreed
}
