package protocol

// ClaimSlot runs a script that writes a slot into the lease's one hold. Replicas acknowledge it as
// they do a renewal. The answer counts only if Check then says that the lease is held.
func (l *Lease) ClaimSlot(call *Call, script *Query) {
	g := l.newCall(call)
	if g == nil {
		return
	}
	h := l.holds[0]
	cmd := h.command(OpQuery, Normal)
	cmd.Query, g.waits = script, true
	g.start(h, cmd)
}

// KeepSlot records the lease's slot, unless it has one. From now on a renewal fails if the hold
// lacks that slot: a replica that takes over may have the hold, and not the later claim.
func (l *Lease) KeepSlot(slot int) {
	if l.spec.Slot == nil {
		spec := *l.spec
		spec.Slot = &slot
		l.spec, l.holds[0].spec = &spec, &spec
	}
}

// Slot returns what KeepSlot has recorded, or nil.
func (l *Lease) Slot() *int { return l.spec.Slot }
