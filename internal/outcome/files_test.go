package outcome

import (
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestBulkyFoldersTakeOneLine(t *testing.T) {
	in := func(folder string, count int) (files []File) {
		for n := range count {
			files = append(files, File{Name: folder + strconv.Itoa(n), Size: 2})
		}
		return files
	}
	var o Outcome
	o.ListFiles(slices.Concat(in("app/node_modules/x/", 30), in("frames/", 700), in("plots/", 100), in("report", 1)))
	assert.Equal(t, []Folder{{"app/node_modules", 30, 60}, {"frames", 700, 1400}}, o.Folders)
	assert.Equal(t, []int{101, 730}, []int{len(o.Files), o.FilesDropped})

	o = Outcome{}
	o.ListFiles(slices.Concat(in("a/b/", 10), in("top", 600)))
	assert.Equal(t, []int{MaxFiles, 110, 0}, []int{len(o.Files), o.FilesDropped, len(o.Folders)})
	assert.Equal(t, "top0", o.Files[0].Name, "the deepest are dropped first")
}
