package azuretest

import (
	"cmp"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
)

var validName = regexp.MustCompile(`^[\pL\d _.@$&=;,#%^()-]+$`)

// path returns where a file belongs. If it returns "", it has answered the request.
func (c *call) path(name string) string {
	if !validName.MatchString(name) || name == ".." || c.r.URL.Query().Get("path") != "" {
		c.refuse(http.StatusBadRequest, "FileNameInvalid", "only plain names at the top level are taken")
	} else if s := c.session(true); s != nil {
		return filepath.Join(s.root, "data", name)
	}
	return ""
}

// existing is like path, for a file that must be there.
func (c *call) existing(name string) (string, fs.FileInfo) {
	path := c.path(name)
	if path == "" {
		return "", nil
	}
	info, err := os.Lstat(path)
	if err != nil || !info.Mode().IsRegular() {
		c.refuse(http.StatusNotFound, "FileNotFound", "no such file")
		return "", nil
	}
	return path, info
}

func (c *call) describeFile(info fs.FileInfo) object {
	file := object{"name": info.Name(), "type": c.FileType, "sizeInBytes": info.Size(), "lastModifiedAt": info.ModTime()}
	if c.Directory != nil {
		file["directory"] = *c.Directory
	}
	return file
}

// upload writes in place, so that a broken one leaves a partial file, as the service might.
func (c *call) upload() {
	form, err := c.r.MultipartReader()
	if err != nil {
		c.refuse(http.StatusBadRequest, "SessionRequestValidationFailed", "not a multipart form")
		return
	}
	part, err := form.NextPart()
	if err != nil || part.FormName() != "file" {
		c.refuse(http.StatusBadRequest, "SessionRequestValidationFailed", "no part named file")
		return
	}
	path := c.path(part.FileName())
	if path == "" {
		return
	}
	file, err := os.Create(path)
	if err != nil {
		c.refuse(http.StatusBadRequest, "FileNameInvalid", "the file cannot be made")
		return
	}
	defer file.Close()
	limit := cmp.Or(c.MaxUpload, 128_000_000)
	n, err := io.Copy(file, io.LimitReader(part, limit+1))
	info, statErr := file.Stat()
	switch {
	case n > limit:
		_ = os.Remove(path)
		c.refuse(http.StatusRequestEntityTooLarge, "", "the file is too large")
	case err != nil || statErr != nil:
		c.refuse(http.StatusBadRequest, "SessionRequestValidationFailed", "the upload broke off")
	default:
		c.answer(http.StatusOK, c.describeFile(info))
	}
}

func (c *call) listFiles() {
	path := c.path(".")
	if path == "" {
		return
	}
	files := []object{}
	entries, _ := os.ReadDir(path)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			files = append(files, c.describeFile(info))
		}
	}
	c.page("value", files)
}

func (c *call) fileInfo(name string) {
	if _, info := c.existing(name); info != nil {
		c.answer(http.StatusOK, c.describeFile(info))
	}
}

func (c *call) download(name string) {
	path, info := c.existing(name)
	if info == nil {
		return
	}
	file, err := os.Open(path)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	defer file.Close()
	c.w.Header().Set("Content-Type", "application/octet-stream")
	c.w.Header().Set("Content-Length", strconv.FormatInt(info.Size(), 10))
	_, _ = io.Copy(c.w, file)
}

func (c *call) deleteFile(name string) {
	if path, info := c.existing(name); info != nil {
		_ = os.Remove(path)
		c.w.WriteHeader(http.StatusNoContent)
	}
}
