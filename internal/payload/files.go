package payload

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"

	"github.com/countersign/countersign/signals"
)

// FileView is what an overseer is shown of the files in a block's session, and of what its code would do to them.
type FileView struct {
	Uploads []signals.File `json:"uploads,omitempty"`
	// OnlyChanges means that Uploads are to be added to the list that the workflow has, once it has dropped those named in
	// UploadsGone. A block that waits through many uploads would otherwise have the whole list in its history for each.
	OnlyChanges bool     `json:"only_changes,omitempty"`
	UploadsGone []string `json:"uploads_gone,omitempty"`
	// UploadCount goes up at the start and at the end of each upload.
	UploadCount int              `json:"upload_count,omitempty"`
	Uses        []signals.Use    `json:"uses,omitempty"`
	UsesDropped int              `json:"uses_dropped,omitempty"`
	Effects     []signals.Effect `json:"effects,omitzero"`
	CodeHints   []string         `json:"code_hints,omitempty"`
	Undoable    bool             `json:"undoable,omitempty"`
	// Notice says what the session has lost since its last block, and Untracked why Uses may be short.
	Notice    string `json:"notice,omitempty"`
	Untracked string `json:"untracked,omitempty"`
}

// HashUploads identifies a list of uploads.
func HashUploads(uploads []signals.File) string {
	data, _ := json.Marshal(append([]signals.File{}, uploads...)) // it holds only plain values
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:16])
}

// Since returns the view with only the changes to a list of uploads.
func (v FileView) Since(known []signals.File) FileView {
	for _, f := range known {
		if len(v.Uploads) > 0 && v.Uploads[0] == f {
			v.Uploads = v.Uploads[1:]
		} else {
			v.UploadsGone = append(v.UploadsGone, f.Name)
		}
	}
	v.OnlyChanges = true
	return v
}

// Whole undoes Since.
func (v FileView) Whole(known []signals.File) FileView {
	if v.OnlyChanges {
		kept := slices.DeleteFunc(slices.Clone(known), func(f signals.File) bool { return slices.Contains(v.UploadsGone, f.Name) })
		v.Uploads, v.OnlyChanges, v.UploadsGone = append(kept, v.Uploads...), false, nil
	}
	return v
}
