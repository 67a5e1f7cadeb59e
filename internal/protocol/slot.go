package protocol

import "time"

// TakeSlot runs a script that writes a slot into the lease's one hold. Replicas acknowledge it as
// they do a renewal. The answer counts only if Check then says that the lease is held.
func (l *Lease) TakeSlot(call *Call, script *Query) {
	g := l.newCall(call)
	if g == nil {
		return
	}
	h := l.holds[0]
	cmd := h.command(OpQuery, Normal)
	cmd.Query, cmd.Identify, g.waits = script, l.client.identification(), true
	g.start(h, cmd)
}

// KeepSlot records the slot that was taken, unless the lease has one. From now on a renewal fails
// if the hold lacks that slot: a replica that takes over may have the hold, and not its slot.
//
// Such a server would give the slot out again, so a slot waits out its pause as a grant does.
// During the pause KeepSlot records nothing, and returns how long to wait before taking one again.
func (l *Lease) KeepSlot(slot int) (pause time.Duration) {
	h := l.holds[0]
	if s := h.nodes[0].server; s != nil {
		if pause = max(0, s.pauseEnd()-l.client.now); pause > 0 || s.replaced {
			return pause
		}
	}
	if l.spec.Slot == nil {
		spec := *l.spec
		spec.Slot = &slot
		l.spec, h.spec = &spec, &spec
	}
	return 0
}

// Slot returns what KeepSlot has recorded, or nil.
func (l *Lease) Slot() *int { return l.spec.Slot }
