//go:build linux

package agent

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"syscall"

	"github.com/countersign/countersign/internal/tree"
)

func roomOf(info fs.FileInfo) int64 { return info.Sys().(*syscall.Stat_t).Blocks * 512 }

// tally adds up files, each once however many names it has.
type tally struct {
	usage
	seen map[uint64]bool
	// partial is set if a block may have files that could not be seen.
	partial bool
}

func (t *tally) add(info fs.FileInfo) {
	stat := info.Sys().(*syscall.Stat_t)
	t.files++
	if stat.Nlink == 1 || info.IsDir() {
		t.bytes += roomOf(info)
	} else if !t.seen[stat.Ino] {
		t.seen[stat.Ino], t.bytes = true, t.bytes+roomOf(info)
	}
}

// countFiles returns what some folders hold, with the files that have been removed from them and are still open. It reports
// whether it could see everything. With mayOpen it changes the mode of a closed folder for a moment.
func countFiles(folders []string, mayOpen bool) (usage, bool) {
	t := tally{seen: map[uint64]bool{}}
	for _, folder := range folders {
		if slices.ContainsFunc(folders, func(other string) bool { return other != folder && under(folder, []string{other}) }) {
			continue // it is counted with the one that holds it
		}
		root, err := os.OpenRoot(folder)
		if err != nil && mayOpen && os.Chmod(folder, 0o755) == nil {
			root, err = os.OpenRoot(folder)
		}
		if t.partial = t.partial || err != nil; err == nil {
			t.addFolder(root, mayOpen)
			root.Close()
		}
	}
	for _, p := range descendants() {
		if p.state != 'Z' {
			t.addRemoved(p.pid, folders)
		}
	}
	return t.usage, !t.partial
}

func (t *tally) addFolder(root *os.Root, mayOpen bool) {
	var closeAgain []func()
	err := tree.Walk(root, ".", func(name string, info fs.FileInfo) {
		t.add(info)
		// A folder of the image's that this user cannot read, it cannot fill either.
		if mode := info.Mode(); !mode.IsDir() || mode&0o500 == 0o500 || int(info.Sys().(*syscall.Stat_t).Uid) != os.Getuid() {
			return
		} else if mayOpen && root.Chmod(name, mode|0o500) == nil {
			closeAgain = append(closeAgain, func() { _ = root.Chmod(name, mode) })
		} else {
			t.partial = true
		}
	})
	for _, do := range slices.Backward(closeAgain) {
		do()
	}
	t.partial = t.partial || errors.Is(err, tree.ErrTooDeep)
}

// addRemoved adds the files that a process holds open, and that have no name any more.
func (t *tally) addRemoved(pid int, folders []string) {
	dir := "/proc/" + strconv.Itoa(pid) + "/fd/"
	descriptors, err := os.ReadDir(dir)
	for _, fd := range descriptors {
		if target, _ := os.Readlink(dir + fd.Name()); !under(target, folders) {
			continue
		} else if info, err := os.Stat(dir + fd.Name()); err == nil && info.Sys().(*syscall.Stat_t).Nlink == 0 {
			t.add(info)
		}
	}
	mapped, _ := mappings(pid) // it fails as the above does
	t.partial = t.partial || errors.Is(err, fs.ErrPermission) ||
		slices.ContainsFunc(mapped, func(m mapping) bool { return m.deleted && under(m.path, folders) && !t.seen[m.inode] })
}
