package observer

import "time"

const (
	// pollShare is for how long in each Interval polls may keep the link or the server busy, while
	// the Locker is acquiring locks.
	pollShare = Interval / 5
	// minQuota is how many keys are polled in each Interval, whatever that costs.
	minQuota = 100
)

// A pace limits the keys in a round of polls, so that on a narrow link they leave room for acquires.
// The keys then take turns. The zero value sets no limit.
type pace struct {
	quota    int           // 0 for no limit
	quickest time.Duration // about how long a round trip takes when nothing is in its way
}

// next returns how many of that many keys the next round may have.
func (p *pace) next(keys int, roundTrip time.Duration) int {
	// It creeps up, in case the server has moved further away.
	if p.quickest += p.quickest / 64; p.quickest == 0 || roundTrip < p.quickest {
		p.quickest = roundTrip
	}
	if p.quota += p.quota / 8; p.quota == 0 || p.quota >= keys {
		p.quota = 0
		return keys
	}
	return p.quota
}

// giveWay is told how long a poll took, in a round of that many keys, while an acquire was in progress.
func (p *pace) giveWay(round int, took time.Duration) {
	if busy := took - p.quickest; busy > pollShare {
		if quota := max(minQuota, int(time.Duration(round)*pollShare/busy)); p.quota == 0 || quota < p.quota {
			p.quota = quota
		}
	}
}
