package client

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"github.com/countersign/countersign/internal/tree"
	"github.com/countersign/countersign/signals"
)

type fileList struct{ Files []signals.File }

// Files lists a session's workspace.
func (c *Client) Files(ctx context.Context, session string) ([]signals.File, error) {
	return c.FilesAt(ctx, session, Version{})
}

// FilesAt lists a version of a session's workspace.
func (c *Client) FilesAt(ctx context.Context, session string, v Version) ([]signals.File, error) {
	list, err := ask[fileList](ctx, c, request{path: "/files", query: v.query()}.ofSession(session))
	return list.Files, err
}

// PutFile streams size bytes into a session's workspace. It keeps the [tree.Attributes] that contents has.
func (c *Client) PutFile(ctx context.Context, session, name string, size int64, contents io.Reader) (signals.File, error) {
	query := url.Values{}
	tree.AttributesOf(contents).Encode(query, "")
	return ask[signals.File](ctx, c, request{method: http.MethodPut, path: "/files", query: query, upload: contents, size: size}.ofSession(session).forFile(name))
}

// PutFolder streams a tar archive into a folder of a session's workspace. Its size and number of entries are checked first.
func (c *Client) PutFolder(ctx context.Context, session, name string, size int64, entries int, archive io.Reader) ([]signals.File, error) {
	query := url.Values{"path": {name}, "size": {strconv.FormatInt(size, 10)}, "entries": {strconv.Itoa(entries)}}
	list, err := ask[fileList](ctx, c, request{method: http.MethodPut, path: "/archive", query: query, upload: archive, size: -1}.ofSession(session))
	return list.Files, err
}

// download streams a file, with its [tree.Attributes]. A transfer that breaks off ends in an error, never in EOF.
func (c *Client) download(ctx context.Context, r request) (contents io.ReadCloser, size int64, err error) {
	response, err := c.do(ctx, r) //nolint:bodyclose // the caller closes it
	if err != nil {
		return nil, 0, err
	}
	attributes, _ := tree.DecodeAttributes(response.Header, tree.HeaderPrefix) // the contents are of use without them
	return attributes.Attach(response.Body), response.ContentLength, nil
}

// stream is download for what has no size to tell.
func (c *Client) stream(ctx context.Context, r request) (io.ReadCloser, error) {
	contents, _, err := c.download(ctx, r)
	return contents, err
}

// GetFile downloads a file from a session's workspace.
func (c *Client) GetFile(ctx context.Context, session, name string) (contents io.ReadCloser, size int64, err error) {
	return c.GetFileAt(ctx, session, name, Version{})
}

// GetFileAt downloads a version of a file.
func (c *Client) GetFileAt(ctx context.Context, session, name string, v Version) (contents io.ReadCloser, size int64, err error) {
	return c.download(ctx, request{path: "/files", query: v.query()}.ofSession(session).forFile(name))
}

// GetFolder downloads a folder of a session's workspace, or "." for all of it, as a tar archive.
func (c *Client) GetFolder(ctx context.Context, session, name string, v Version) (archive io.ReadCloser, err error) {
	return c.stream(ctx, request{path: "/archive", query: v.query("path", name)}.ofSession(session))
}

// GetOutput downloads a file that was kept for a block.
func (c *Client) GetOutput(ctx context.Context, block, name string) (contents io.ReadCloser, size int64, err error) {
	return c.download(ctx, request{path: "/files"}.ofBlock(block).forFile(name))
}

// GetDisplay downloads a figure that a block showed.
func (c *Client) GetDisplay(ctx context.Context, block, name string) (contents io.ReadCloser, size int64, err error) {
	return c.download(ctx, request{path: "/displays"}.ofBlock(block).forFile(name))
}
