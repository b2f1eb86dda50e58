//go:build linux

package agent

import (
	"cmp"
	"context"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/countersign/countersign/internal/guest/protocol"
	"github.com/countersign/countersign/internal/outcome"
)

const (
	pollInterval = 50 * time.Millisecond
	// hostReserve is the free space that blocks must leave on the engine's disk, or a tenth of a small one.
	hostReserve = 2 << 30
	// smallGrowth is what a block may add to files that are over a limit already, so that it can still tidy up.
	smallGrowth = 1 << 20
	// maxHashable bounds a file's size where no limit does.
	maxHashable = 64 << 30
)

// usage is room on a disk.
type usage struct{ bytes, files int64 }

func (u usage) plus(other usage) usage { return usage{u.bytes + other.bytes, u.files + other.files} }

// quota is a limit, with what its folders hold.
type quota struct {
	protocol.Limit
	// counted is what they held at the last count, and atStart what they held, at most, when the block started.
	counted, atStart usage
}

// disk holds a sandbox's volumes to their limits. The disk's free space is cheap to read, but others share it. So a fall in
// that only says that the files may have grown, and a count of them decides.
type disk struct {
	mu     sync.Mutex
	quotas []*quota
	// free is the disk's at the last look. fallen is how far it has fallen since the last count, and fallenInBlock since the block started.
	free, fallen  usage
	fallenInBlock int64
	reserve       int64
	nextCount     time.Time
	// unsure counts the latest counts in a row that could not see everything.
	unsure int
	// met is the limit that the block has met, if any.
	met string
}

func newDisk(limits []protocol.Limit) *disk {
	d := &disk{}
	for _, limit := range limits {
		d.quotas = append(d.quotas, &quota{Limit: limit})
	}
	if d.look(); len(limits) > 0 {
		d.count(true) // an image's volume may have files
	}
	return d
}

// largest is the size of the largest file that could be put back in a sandbox like this.
func (d *disk) largest() int64 {
	if len(d.quotas) == 0 {
		return maxHashable
	}
	return max(d.quotas[0].Bytes*2, 10<<30)
}

func (d *disk) look() {
	var now syscall.Statfs_t
	if len(d.quotas) == 0 || syscall.Statfs(d.quotas[0].Folders[0], &now) != nil {
		return
	}
	free := usage{int64(now.Bavail) * now.Bsize, int64(now.Ffree)}
	fall := usage{max(d.free.bytes-free.bytes, 0), max(d.free.files-free.files, 0)}
	d.free, d.fallen, d.fallenInBlock = free, d.fallen.plus(fall), d.fallenInBlock+fall.bytes
	d.reserve = min(hostReserve, int64(now.Blocks)*now.Bsize/10)
}

// count counts each quota's files. Where it cannot see them all twice in a row, it takes them to have grown by the whole fall.
// While idle, which is when no block runs, it opens closed folders.
func (d *disk) count(idle bool) {
	began, sure := time.Now(), true
	counts := make([]usage, len(d.quotas))
	for i, q := range d.quotas {
		var complete bool
		counts[i], complete = countFiles(q.Folders, idle)
		sure = sure && complete
	}
	if d.unsure++; sure || idle {
		d.unsure = 0
	} else if d.unsure == 1 {
		for i, q := range d.quotas {
			q.counted = usage{max(counts[i].bytes, q.counted.bytes), max(counts[i].files, q.counted.files)}
		}
		return
	}
	for i, q := range d.quotas {
		if estimate := q.counted.plus(d.fallen); d.unsure > 0 {
			counts[i] = usage{max(counts[i].bytes, estimate.bytes), max(counts[i].files, estimate.files)}
		}
		q.counted = counts[i]
	}
	// Others may free room as fast as a block takes it, so it is also counted from time to time.
	d.fallen, d.nextCount = usage{}, time.Now().Add(max(2*time.Second, 50*time.Since(began)))
}

// exceeded names the limit that the files would be over if they held that much more than was counted, or returns "".
func (d *disk) exceeded(q *quota, more usage) string {
	ceiling := usage{q.Bytes, q.Files}
	if q.atStart.bytes > q.Bytes || q.atStart.files > q.Files {
		ceiling = usage{max(q.Bytes, q.atStart.bytes+smallGrowth), max(q.Files, q.atStart.files+10)}
	}
	switch now := q.counted.plus(more); {
	case now.bytes > ceiling.bytes:
		return q.Setting
	case now.files > ceiling.files:
		return "max_files"
	case d.free.bytes < d.reserve && now.bytes > q.atStart.bytes+smallGrowth:
		return outcome.HostReserve
	}
	return ""
}

func (d *disk) anyExceeded(more usage) (limit string) {
	for _, q := range d.quotas {
		limit = cmp.Or(limit, d.exceeded(q, more))
	}
	return limit
}

// check returns the limit that the files are over, or "".
func (d *disk) check(idle bool) string {
	if d.look(); d.free.bytes < d.reserve/2 && d.fallenInBlock > 64<<20 && !idle {
		return outcome.HostReserve // whoever is writing, since a block may have hidden its files
	} else if d.anyExceeded(d.fallen) == "" && (idle || time.Now().Before(d.nextCount)) {
		return ""
	}
	d.count(idle)
	return d.anyExceeded(usage{})
}

// begin is called just before a block starts.
func (d *disk) begin() {
	d.mu.Lock()
	defer d.mu.Unlock()
	fallen := d.fallen
	d.look()
	d.fallen, d.fallenInBlock, d.met = fallen, 0, "" // what fell between blocks was not this sandbox's
	for _, q := range d.quotas {
		q.atStart = usage{}
	}
	if d.anyExceeded(d.fallen) != "" {
		d.count(true)
	}
	for _, q := range d.quotas {
		q.atStart = q.counted.plus(d.fallen)
	}
	d.nextCount = time.Now().Add(2 * time.Second)
}

// poll calls stop if the files pass a limit, until the returned function is called.
func (d *disk) poll(stop func()) (end func()) {
	ctx, end := context.WithCancel(context.Background())
	go func() {
		for ticks := time.Tick(pollInterval); len(d.quotas) > 0; {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
			}
			d.mu.Lock()
			met := ""
			if ctx.Err() == nil {
				met = d.check(false)
				d.met = cmp.Or(met, d.met)
			}
			if d.mu.Unlock(); met != "" {
				stop()
				return
			}
		}
	}()
	return end
}

// end returns the limit that a block which has ended met, or "".
func (d *disk) end() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return cmp.Or(d.met, d.check(true))
}

// admit takes room for a file in a folder, or names the limit that leaves none. Room is taken at once for what has not been
// written yet, so that many requests together cannot pass a limit.
func (d *disk) admit(q *quota, size, replaced int64, idle bool) (limit string) {
	more := usage{size - replaced, 1}
	if d.look(); size > 0 && d.free.bytes-size < d.reserve {
		return outcome.HostReserve
	} else if q != nil && d.exceeded(q, d.fallen.plus(more)) != "" {
		d.count(idle)
		limit = d.exceeded(q, more)
	}
	if limit == "" {
		d.fallen = d.fallen.plus(usage{size, 1})
		d.free = d.free.plus(usage{-size, -1})
	}
	return limit
}

func (d *disk) quotaOf(file string) *quota {
	for _, q := range d.quotas {
		if under(file, q.Folders) {
			return q
		}
	}
	return nil
}

// admitAllocation answers a block's fallocate, which takes gigabytes between two polls. Zero lets it go on.
func (d *disk) admitAllocation(file string, size int64) syscall.Errno {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.quotas) == 0 || size <= 0 {
		return 0
	}
	q := d.quotaOf(file)
	// A file that seems to be elsewhere is held to the limit too, since the block can swap it for another meanwhile.
	switch limit := d.admit(cmp.Or(q, d.quotas[0]), min(size, 1<<50), 0, false); {
	case limit == "":
		return 0
	case q == nil:
		return syscall.EOPNOTSUPP
	default:
		d.met = limit
		return syscall.ENOSPC
	}
}

// admitFile refuses a file from the worker for which there is no room. One from a checkpoint is held to no limit, since it was
// there before, and may be mostly holes.
func (d *disk) admitFile(root *os.Root, name string, size int64, fromCheckpoint bool) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	q := d.quotaOf(root.Name())
	if q == nil {
		return nil
	}
	var replaced int64
	if fromCheckpoint {
		d.fallen = d.fallen.plus(usage{size, 1})
		q, size = nil, min(size, 1)
	} else if old, err := root.Lstat(name); err == nil {
		replaced = roomOf(old)
	}
	for _, q := range d.quotas {
		q.atStart = usage{}
	}
	switch limit := d.admit(q, size, replaced, true); limit {
	case "":
		return nil
	case outcome.HostReserve:
		return &protocol.Error{Kind: protocol.NoSpace, Message: "the disk of the Docker engine is nearly full: an operator must free some room"}
	default:
		return &protocol.Error{Kind: protocol.NoSpace, Message: "the sandbox's files would pass the profile's " + limit}
	}
}
