package redislock

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"math/rand/v2"
	"slices"
)

// assign returns the keys that each member of a Spread works on. Both lists are sorted, and
// there is at least one member. Members compute this separately, so it must not change
// between releases: a key that each of them left to another would not be worked on.
//
// It is rendezvous hashing with bounded loads. Each pair of a key and a member has a score, and
// pairs are matched from the highest score down, as long as the member has room. So the keys
// that a full member turns away are those that a new member is most likely to win anyway.
func assign(keys, members []string) map[string][]string {
	type candidate struct {
		name string
		hash uint64
		room int
	}
	type pair struct {
		key    string
		member *candidate
		score  uint64
	}
	var open []*candidate
	for i, name := range members {
		if room := (len(keys) + i) / len(members); room > 0 { // these add up to len(keys)
			open = append(open, &candidate{name, hashOf(name), room})
		}
	}
	bestFor := func(key string) (best pair) {
		hash := hashOf(key)
		for _, member := range open {
			if score := rand.NewPCG(hash, member.hash).Uint64(); score >= best.score {
				best = pair{key, member, score}
			}
		}
		return best
	}
	byScore := func(a, b pair) int { return cmp.Compare(a.score, b.score) }

	var pairs []pair
	for _, key := range keys {
		pairs = append(pairs, bestFor(key))
	}
	slices.SortStableFunc(pairs, byScore)
	shares := map[string][]string{}
	for len(pairs) > 0 {
		p := pairs[len(pairs)-1]
		if pairs = pairs[:len(pairs)-1]; p.member.room == 0 {
			p = bestFor(p.key)
			at, _ := slices.BinarySearchFunc(pairs, p, byScore)
			pairs = slices.Insert(pairs, at, p)
			continue
		}
		shares[p.member.name] = append(shares[p.member.name], p.key)
		if p.member.room--; p.member.room == 0 {
			open = slices.DeleteFunc(open, func(member *candidate) bool { return member == p.member })
		}
	}
	return shares
}

func hashOf(text string) uint64 {
	sum := sha256.Sum256([]byte(text))
	return binary.BigEndian.Uint64(sum[:])
}
