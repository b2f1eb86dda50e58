//go:build linux

package agent

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"path"
	"strconv"
	"strings"
	"syscall"
)

// events says which names in a tree of folders may have changed, through inotify. Reading a file causes none.
type events struct {
	fd int
	// folders has the name under which each watched folder was last seen.
	folders map[int32]string
	buffer  []byte
}

const (
	entryEvents = syscall.IN_CREATE | syscall.IN_DELETE | syscall.IN_MOVE
	allEvents   = entryEvents | syscall.IN_MODIFY | syscall.IN_ATTRIB | syscall.IN_CLOSE_WRITE
)

// newEvents returns nil if the kernel has none to give.
func newEvents() *events {
	fd, err := syscall.InotifyInit1(syscall.IN_CLOEXEC | syscall.IN_NONBLOCK)
	if err != nil {
		return nil
	}
	return &events{fd, map[int32]string{}, make([]byte, 64<<10)}
}

func (e *events) add(root, name string) error {
	id, err := syscall.InotifyAddWatch(e.fd, path.Join(root, name), allEvents|syscall.IN_ONLYDIR|syscall.IN_DONT_FOLLOW)
	if err == nil {
		e.folders[int32(id)] = name
	}
	return err
}

// take adds to changed the names that have had events since the last call. A name's value is true if all that is below it may
// have changed too. If events were lost, that holds for ".".
func (e *events) take(changed map[string]bool) {
	for {
		n, err := syscall.Read(e.fd, e.buffer)
		if errors.Is(err, syscall.EAGAIN) {
			return
		} else if err != nil {
			changed["."] = true
			return
		}
		for rest := e.buffer[:n]; len(rest) > 0; {
			id, mask := int32(binary.NativeEndian.Uint32(rest)), binary.NativeEndian.Uint32(rest[4:])
			end := syscall.SizeofInotifyEvent + binary.NativeEndian.Uint32(rest[12:])
			base := string(bytes.TrimRight(rest[syscall.SizeofInotifyEvent:end], "\x00"))
			rest = rest[end:]
			switch folder, known := e.folders[id]; {
			case mask&syscall.IN_Q_OVERFLOW != 0:
				changed["."] = true
			case mask&syscall.IN_IGNORED != 0:
				delete(e.folders, id)
			case known && base != "": // a folder's own events come through its parent too
				name := path.Join(folder, base)
				changed[name] = changed[name] || mask&syscall.IN_ISDIR != 0 && mask&entryEvents != 0
				if _, listed := changed[folder]; !listed {
					changed[folder] = false
				}
			}
		}
	}
}

// mapping is a file that a process has in its memory.
type mapping struct {
	path            string
	inode           uint64
	writes, deleted bool
}

func mappings(pid int) (all []mapping, err error) {
	maps, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/maps")
	for line := range strings.Lines(string(maps)) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), " ", 6)
		if len(fields) < 6 || fields[4] == "0" {
			continue
		}
		m := mapping{writes: strings.HasSuffix(fields[1], "s")} // a shared one can be made writable later
		m.inode, _ = strconv.ParseUint(fields[4], 10, 64)
		m.path, m.deleted = strings.CutSuffix(strings.TrimLeft(fields[5], " "), " (deleted)")
		all = append(all, m)
	}
	return all, err
}
