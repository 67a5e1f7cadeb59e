package format

import "strconv"

// A Claim is the answer to ClaimSlot. The zero value says that the token does not hold the key.
type Claim struct {
	Granted bool
	Slot    int
	Crowded bool // the semaphore has more holds than one script may read
}

// ClaimSlot asks for the slot of token's hold on a semaphore, and gives it one if it has none.
func ClaimSlot(key, token string) *Query[Claim] {
	return newQuery(key, "slot.lua", []string{key}, []string{token}, func(answers [][]string) (Claim, bool) {
		fields := answers[0] // a Redlock has no semaphores
		if len(fields) == 0 || fields[0] == "crowded" {
			return Claim{Crowded: len(fields) > 0}, true
		}
		slot, err := strconv.Atoi(fields[0])
		return Claim{Granted: true, Slot: slot}, err == nil
	})
}
