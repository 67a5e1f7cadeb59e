package format

import "strconv"

// A SlotAnswer is the answer to TakeSlot. The zero value says that the token does not hold the key.
type SlotAnswer struct {
	Granted bool
	Slot    int
	Crowded bool // the semaphore has more holds than one script may read
}

// TakeSlot returns the slot of token's hold on a semaphore, and gives it one if it has none.
func TakeSlot(key, token string) *Query[SlotAnswer] {
	return newQuery(key, "slot.lua", []string{key}, []string{token}, func(answers [][]string) (SlotAnswer, bool) {
		fields := answers[0] // a Redlock has no semaphores
		if len(fields) == 0 || fields[0] == "crowded" {
			return SlotAnswer{Crowded: len(fields) > 0}, true
		}
		slot, err := strconv.Atoi(fields[0])
		return SlotAnswer{Granted: true, Slot: slot}, err == nil
	})
}
