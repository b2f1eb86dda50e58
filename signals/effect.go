package signals

// EffectKind says what a block does to an [Effect]'s target.
type EffectKind string

// The values of [EffectKind].
const (
	EffectReads    EffectKind = "reads"
	EffectCreates  EffectKind = "creates"
	EffectChanges  EffectKind = "changes"
	EffectDeletes  EffectKind = "deletes"
	EffectRuns     EffectKind = "runs"
	EffectConnects EffectKind = "connects"
	EffectUnknown  EffectKind = "unknown" // it may change files, in a way that could not be followed
)

// EffectKinds lists them, the riskiest first.
func EffectKinds() []EffectKind {
	return []EffectKind{EffectDeletes, EffectChanges, EffectUnknown, EffectConnects, EffectCreates, EffectRuns, EffectReads}
}

// Effect is something that a block's code may do, as read from that code before it runs. It decides nothing.
type Effect struct {
	Kind EffectKind `json:"kind"`
	// Target is a path, a folder or a pattern, relative to the workspace if it is in there. In a pattern, "*" stands for any
	// part of one name and "**" for any part of a path. For the last three kinds, it is a command, a host:port, or what was called.
	Target string `json:"target"`
	// Line counts from 1. It is in the workspace's File if that is set, and otherwise in the block.
	Line int    `json:"line"`
	File string `json:"file,omitempty"`
	// Maybe is set if the target is only one that fits a name which is computed as the block runs, or is not known to exist.
	Maybe bool `json:"maybe,omitempty"`
	// Files counts the files that a folder or a pattern stands for.
	Files int `json:"files,omitempty"`
	// UploadedBy is set if the target is, or holds, a file that is still as that person uploaded it.
	UploadedBy string `json:"uploaded_by,omitempty"`
	// Why says what stopped an unknown effect from being followed.
	Why string `json:"why,omitempty"`
}
