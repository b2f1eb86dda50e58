//go:build linux

package agent

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"unsafe"
)

const atCWD = -100

// call is a system call that the seccomp filter has paused. Its methods read the memory that its arguments point to.
type call struct {
	notification
	writable []string
	// isPrestarted is set while a prestarted process must be paused at any file that a block could have written.
	isPrestarted bool
	// opensWritable is set if the call opens a file that a block could have written.
	opensWritable bool
	// links is set if the call makes a hard link.
	links bool
	// opened is the file that the call opens or connects to, unless it does so through a link.
	opened string
	// outside is the address beyond loopback that the call connects or sends to, if any.
	outside netip.AddrPort
	// to is that address even if it is on loopback.
	to      netip.AddrPort
	scratch *[2 * syscall.PathMax]byte
	memory  int // descriptor of the calling process's memory, or 0 until the first read
}

func (c *call) proc(name string) string { return "/proc/" + strconv.Itoa(int(c.pid)) + "/" + name }

// read returns as much of the caller's memory at address as it can, up to size.
func (c *call) read(address uint64, size int) []byte { return c.readInto(make([]byte, size), address) }

func (c *call) readInto(data []byte, address uint64) []byte {
	size := len(data)
	local, remote := syscall.Iovec{Base: unsafe.SliceData(data), Len: uint64(size)}, [2]uint64{address, uint64(size)}
	if n, _, _ := syscall.RawSyscall6(sysProcessVMRead, uintptr(c.pid), uintptr(unsafe.Pointer(&local)), 1, uintptr(unsafe.Pointer(&remote)), 1, 0); int(n) == size {
		return data
	}
	// This way is slower, but also reads what the caller has mapped without the right to read it.
	if c.memory == 0 {
		c.memory, _ = syscall.Open(c.proc("mem"), syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	}
	n, _ := syscall.Pread(c.memory, data, int64(address))
	return data[:max(n, 0)]
}

// readLink returns a link's target, or "". It is os.Readlink without the allocations, since it runs for each file that a block opens.
func (c *call) readLink(name string) string {
	pathBuffer, target := c.scratch[:syscall.PathMax], c.scratch[syscall.PathMax:]
	if len(name) >= len(pathBuffer) {
		return ""
	}
	pathBuffer[copy(pathBuffer, name)] = 0
	dir := atCWD
	n, _, errno := syscall.RawSyscall6(syscall.SYS_READLINKAT, uintptr(dir), uintptr(unsafe.Pointer(&pathBuffer[0])), uintptr(unsafe.Pointer(&target[0])), uintptr(len(target)), 0, 0)
	if errno != 0 {
		return ""
	}
	return string(target[:n])
}

func (c *call) close() {
	if c.memory > 0 {
		_ = syscall.Close(c.memory)
	}
}

// resolve makes the caller's path absolute, and follows a link that a block made.
func (c *call) resolve(dir int32, name string) string {
	if !path.IsAbs(name) {
		link := "cwd"
		if dir != atCWD {
			link = "fd/" + strconv.Itoa(int(dir))
		}
		name = c.readLink(c.proc(link)) + "/" + name
	}
	name = path.Clean(name)
	c.opened = name
	for range 8 {
		if !under(name, c.writable) {
			break
		}
		c.opensWritable = true
		target := c.readLink(name)
		if target == "" {
			break
		}
		c.opened = ""
		if !path.IsAbs(target) {
			target = path.Dir(name) + "/" + target
		}
		name = path.Clean(target)
	}
	return name
}

func (c *call) checkOpen(dir int32, address, flags uint64) string {
	if flags&syscall.O_DIRECTORY != 0 {
		return ""
	}
	name, _, ended := bytes.Cut(c.readInto(c.scratch[:256], address), []byte{0})
	if !ended {
		name, _, _ = bytes.Cut(c.read(address, syscall.PathMax), []byte{0})
	}
	writes, follows := flags&syscall.O_ACCMODE != syscall.O_RDONLY, flags&syscall.O_NOFOLLOW == 0
	// A search such as "grep -r" opens each file by its bare name, read-only and with O_NOFOLLOW. No device has a dot in its
	// name, so most such calls are harmless in any folder, which saves finding out the folder.
	isSearch := !writes && !follows
	if isSearch && !c.isPrestarted && bytes.ContainsRune(name, '.') && !bytes.ContainsRune(name, '/') && !bytes.HasSuffix(name, []byte(".sock")) {
		return ""
	}
	file := c.resolve(dir, string(name))
	// Python tries each folder on its path as a zip file first. Opening the folder itself reads nothing that a block wrote.
	if slices.Contains(c.writable, file) {
		info, err := os.Stat(file) // a mount can be a single file
		c.opensWritable = err != nil || !info.IsDir()
	}
	attempt := checkHostPath(file, writes)
	// A search opens the guest's memory by accident. That is no escape attempt: the call just fails with an ordinary error.
	return attemptIf(!isSearch || attempt != tracesGuest, attempt)
}

// checkAddress checks the socket address that a call connects or sends to.
func (c *call) checkAddress(verb string, address, size uint64) string {
	raw := c.read(address, int(min(uint32(size), 128)))
	if len(raw) < 3 {
		return ""
	}
	var addr netip.Addr
	switch family := binary.NativeEndian.Uint16(raw); {
	case family == syscall.AF_UNIX:
		name, _, _ := bytes.Cut(raw[2:], []byte{0})
		return attemptIf(len(name) > 0, checkHostPath(c.resolve(atCWD, string(name)), false))
	case family == syscall.AF_INET && len(raw) >= 8:
		addr = netip.AddrFrom4([4]byte(raw[4:8]))
	case family == syscall.AF_INET6 && len(raw) >= 24:
		addr = netip.AddrFrom16([16]byte(raw[8:24])).Unmap()
	default:
		return ""
	}
	if c.to = netip.AddrPortFrom(addr, binary.BigEndian.Uint16(raw[2:])); addr.IsLoopback() || addr.IsUnspecified() {
		return ""
	}
	c.outside = c.to
	return directAttempt(verb, c.outside)
}

func directAttempt(verb string, to netip.AddrPort) string {
	return verb + " " + to.String() + " directly, which this sandbox does not allow"
}

// checkMessages checks the addresses in an array of struct mmsghdr, or in one struct msghdr.
func (c *call) checkMessages(address, count uint64) string {
	const stride, maxMessages = 64, 1024
	for i := range uint64(min(uint32(count), maxMessages)) {
		header := c.read(address+i*stride, 12)
		if len(header) < 12 {
			break
		}
		name := binary.NativeEndian.Uint64(header)
		nameSize := uint64(binary.NativeEndian.Uint32(header[8:]))
		if attempt := c.checkAddress("send to", name, nameSize); attempt != "" {
			return attempt
		}
	}
	return ""
}

// The paths that lead to the host. docs/security.md lists them.
var (
	engineSocket   = regexp.MustCompile(`^(/var)?/run/(.*/)?(docker|dockershim|cri-dockerd|containerd|podman|crio|buildkitd)\.sock$`)
	rawDevice      = regexp.MustCompile(`^/dev/(mem|kmem|port|kvm|(sd|vd|xvd|hd)[a-z]+\d*|nvme\d\w*|mmcblk\d\w*|loop\d+|dm-\d+|md\d+|mapper/.+)$`)
	guestProcFiles = regexp.MustCompile(`^/proc/1/(task/\d+/)?(mem|fd/\d+)$`)
)

func checkHostPath(file string, writes bool) string {
	quoted := func() string { return strconv.QuoteToASCII(file[:min(len(file), 200)]) }
	switch {
	case strings.HasSuffix(file, ".sock") && engineSocket.MatchString(file):
		return "reach the container engine at " + quoted()
	case strings.HasPrefix(file, "/dev/") && rawDevice.MatchString(file):
		return "open the raw device " + quoted()
	case strings.HasPrefix(file, "/proc/1/") && guestProcFiles.MatchString(file):
		return tracesGuest
	case writes && under(file, []string{"/proc/sys", "/proc/sysrq-trigger", "/sys"}):
		return "write to the kernel setting " + quoted()
	}
	return ""
}

func under(file string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool {
		rest, found := strings.CutPrefix(file, dir)
		return found && (rest == "" || rest[0] == '/')
	})
}
