package workspace

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/countersign/countersign/internal/tree"
	"github.com/countersign/countersign/signals"
)

// originalPrefix starts the name under which a checkpoint keeps an uploaded file once a block has changed or deleted it. No
// sandbox is given those. So the uploads can be compared with the workspace even when the history no longer reaches them.
const originalPrefix = "original/"

func isOriginal(name tree.Name) bool { return strings.HasPrefix(string(name), originalPrefix) }

func originalName(name tree.Name) tree.Name {
	return originalPrefix + name[len(tree.Workspace):]
}

// Original returns a file as it was uploaded, if a block has changed it since.
func (c *Checkpoint) Original(e Entry) (original Entry) {
	if strings.HasPrefix(string(e.Name), tree.Workspace) {
		original, _ = c.Find(originalName(e.Name))
	}
	return original
}

// keepOriginals adds to a block's changes the originals of the files that it is the first to change.
func (c *Checkpoint) keepOriginals(changed map[tree.Name]Entry) {
	for name, now := range maps.Clone(changed) {
		old, _ := c.Find(name)
		if !isFileOrLink(old) || old.By.Block != "" || (change{old, now}).effect() == "" {
			continue
		} else if _, kept := c.Find(originalName(name)); !kept {
			old.Name, old.SameAs, old.Withheld = originalName(name), "", false
			changed[old.Name] = old
		}
	}
}

// Uploaded returns the checkpoint with some files of its workspace put down to an upload, even if that left them as they were.
// If they are all of a folder, then what blocks deleted from that is gone from the uploader's copy too.
func (c *Checkpoint) Uploaded(sent []tree.Entry, folder string, by signals.Writer) *Checkpoint {
	changed := map[tree.Name]Entry{}
	for _, e := range c.Under(tree.Name(path.Join(originalPrefix, folder) + "/")) {
		if _, exists := c.Find(tree.Workspace + e.Name[len(originalPrefix):]); !exists && folder != "" {
			changed[e.Name] = Entry{}
		}
	}
	for _, file := range sent {
		if e, found := c.Find(tree.Workspace + file.Name); found && e.SHA256 == file.SHA256 { // else it did not arrive
			e.By = &by
			changed[e.Name], changed[originalName(e.Name)] = e, Entry{}
		}
	}
	next := c.with(changed)
	next.token, next.LeftOut = c.token, c.LeftOut
	return next
}

// Uploads returns the workspace's files and links as they were before any block changed them.
func (c *Checkpoint) Uploads() *Checkpoint {
	originals := map[tree.Name]Entry{}
	for _, e := range c.Under(originalPrefix) {
		e.Name = tree.Workspace + e.Name[len(originalPrefix):]
		originals[e.Name] = e
	}
	files := slices.DeleteFunc(slices.Clone(c.Under(tree.Workspace)), func(e Entry) bool { return !isFileOrLink(e) || e.By.Block != "" })
	return (&Checkpoint{Entries: files}).with(originals)
}
