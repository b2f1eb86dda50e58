package client

import (
	"cmp"
	"context"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strconv"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/tree"
	"github.com/countersign/countersign/signals"
)

func checkFileName(name string) error {
	if !fs.ValidPath(name) || name == "." {
		return apierror.Invalid("%.100q is not a name in the workspace: give a relative path, in UTF-8, without \"..\"", name)
	}
	return nil
}

type fileList struct{ Files []signals.File }

// Files lists a session's workspace.
func (c *Client) Files(ctx context.Context, session string) ([]signals.File, error) {
	return c.FilesAt(ctx, session, Version{})
}

// FilesAt lists a version of a session's workspace.
func (c *Client) FilesAt(ctx context.Context, session string, v Version) ([]signals.File, error) {
	list, err := askOfSession[fileList](ctx, c, session, request{method: http.MethodGet, path: "/files", query: v.query()})
	return list.Files, err
}

// PutFile streams size bytes into a session's workspace. It keeps the [tree.Attributes] that contents has.
func (c *Client) PutFile(ctx context.Context, session, name string, size int64, contents io.Reader) (signals.File, error) {
	if err := checkFileName(name); err != nil {
		return signals.File{}, err
	}
	query := url.Values{}
	tree.AttributesOf(contents).Encode(query, "")
	return askOfSession[signals.File](ctx, c, session, request{method: http.MethodPut, path: "/files/" + name, query: query, upload: contents, size: size})
}

// PutFolder streams a tar archive into a folder of a session's workspace. Its size and number of entries are checked first.
func (c *Client) PutFolder(ctx context.Context, session, name string, size int64, entries int, archive io.Reader) ([]signals.File, error) {
	query := url.Values{"path": {name}, "size": {strconv.FormatInt(size, 10)}, "entries": {strconv.Itoa(entries)}}
	list, err := askOfSession[fileList](ctx, c, session, request{method: http.MethodPut, path: "/archive", query: query, upload: archive, size: -1})
	return list.Files, err
}

// download streams a file, with its [tree.Attributes]. A transfer that breaks off ends in an error, never in EOF.
func (c *Client) download(ctx context.Context, path string, query url.Values, refusal error) (contents io.ReadCloser, size int64, err error) {
	if refusal != nil {
		return nil, 0, refusal
	}
	response, err := c.do(ctx, request{method: http.MethodGet, path: path, query: query}) //nolint:bodyclose // the caller closes it
	if err != nil {
		return nil, 0, err
	}
	attributes, _ := tree.DecodeAttributes(response.Header, tree.HeaderPrefix) // the contents are of use without them
	return attributes.Attach(response.Body), response.ContentLength, nil
}

// GetFile downloads a file from a session's workspace.
func (c *Client) GetFile(ctx context.Context, session, name string) (contents io.ReadCloser, size int64, err error) {
	return c.GetFileAt(ctx, session, name, Version{})
}

// GetFileAt downloads a version of a file.
func (c *Client) GetFileAt(ctx context.Context, session, name string, v Version) (contents io.ReadCloser, size int64, err error) {
	path, err := sessionPath(session, "/files/"+name)
	return c.download(ctx, path, v.query(), cmp.Or(err, checkFileName(name)))
}

// GetFolder downloads a folder of a session's workspace, or "." for all of it, as a tar archive.
func (c *Client) GetFolder(ctx context.Context, session, name string, v Version) (archive io.ReadCloser, err error) {
	path, err := sessionPath(session, "/archive")
	archive, _, err = c.download(ctx, path, v.query("path", name), err)
	return archive, err
}

// GetOutput downloads a file that was kept for a block.
func (c *Client) GetOutput(ctx context.Context, block, name string) (contents io.ReadCloser, size int64, err error) {
	path, err := blockPath(block, "/files/"+name)
	return c.download(ctx, path, nil, cmp.Or(err, checkFileName(name)))
}

// GetDisplay downloads a figure that a block showed.
func (c *Client) GetDisplay(ctx context.Context, block, name string) (contents io.ReadCloser, size int64, err error) {
	path, err := blockPath(block, "/displays/"+name)
	return c.download(ctx, path, nil, cmp.Or(err, checkFileName(name)))
}
