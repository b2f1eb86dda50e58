package agent

import "syscall"

const auditArch = 0xc000003e

// Calls that package syscall has no number for.
const (
	sysSeccomp        = 317
	sysSendmmsg       = 307
	sysSetns          = 308
	sysProcessVMRead  = 310
	sysProcessVMWrite = 311
	sysFinitModule    = 313
	sysKexecFileLoad  = 320
	sysBPF            = 321
)

// legacyCalls are the watched calls that newer architectures do not have.
var legacyCalls = map[int32]callCheck{
	syscall.SYS_OPEN:  func(c *call) string { return c.checkOpen(atCWD, c.args[0], c.args[1]) },
	syscall.SYS_CREAT: func(c *call) string { return c.checkOpen(atCWD, c.args[0], syscall.O_WRONLY) },
	syscall.SYS_LINK:  noteLink,
	syscall.SYS_MKNOD: func(c *call) string { return checkMknod(c.args[1]) },
}

var legacyRules = map[int32]rule{syscall.SYS_OPEN: unlessFolder(1), syscall.SYS_MKNOD: ifDevice(1)}
