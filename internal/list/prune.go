package list

import "slices"

// AppendPruning is append that first drops the dead elements of a full slice. It then leaves room
// for as many again as survived, so the pruning costs each call a constant time on average.
func AppendPruning[E any](all []E, e E, dead func(E) bool) []E {
	if len(all) == cap(all) {
		all = slices.DeleteFunc(all, dead)
		all = slices.Grow(all, len(all))
	}
	return append(all, e)
}
