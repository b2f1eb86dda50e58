package agent

const auditArch = 0xc00000b7

// Calls that package syscall has no number for on every architecture.
const (
	sysSeccomp        = 277
	sysSendmmsg       = 269
	sysSetns          = 268
	sysProcessVMRead  = 270
	sysProcessVMWrite = 271
	sysFinitModule    = 273
	sysKexecFileLoad  = 294
	sysBPF            = 280
)

var (
	legacyCalls map[int32]callCheck
	legacyRules map[int32]rule
)
