package client

import (
	"context"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strconv"

	"google.golang.org/grpc/codes"

	"github.com/countersign/countersign/internal/guest/tree"
	"github.com/countersign/countersign/signals"
)

func filePath(session, name string) (string, error) {
	if err := signals.CheckName("session name", session); err != nil {
		return "", errorf(codes.InvalidArgument, "%v", err)
	} else if !fs.ValidPath(name) || name == "." {
		return "", errorf(codes.InvalidArgument, "%.100q is not a name in the workspace: give a relative path, in UTF-8, without \"..\"", name)
	}
	return "/v1/sessions/" + session + "/files/" + name, nil
}

// Files lists a session's workspace.
func (c *Client) Files(ctx context.Context, session string) ([]signals.File, error) {
	if err := signals.CheckName("session name", session); err != nil {
		return nil, errorf(codes.InvalidArgument, "%v", err)
	}
	list, err := Fetch[struct{ Files []signals.File }](ctx, c, http.MethodGet, "/v1/sessions/"+session+"/files", nil)
	return list.Files, err
}

// PutFile streams size bytes into a session's workspace. It keeps the [tree.Attributes] that contents has.
func (c *Client) PutFile(ctx context.Context, session, name string, size int64, contents io.Reader) (signals.File, error) {
	path, err := filePath(session, name)
	if err != nil {
		return signals.File{}, err
	}
	query := url.Values{}
	tree.AttributesOf(contents).Encode(query, "")
	return decoded[signals.File](c.do(ctx, http.MethodPut, path, query.Encode(), contents, size)) //nolint:bodyclose // decoded closes it
}

// GetFile streams a file out of a session's workspace, with its [tree.Attributes]. A transfer that breaks off ends in an error, never in EOF.
func (c *Client) GetFile(ctx context.Context, session, name string) (contents io.ReadCloser, size int64, err error) {
	path, err := filePath(session, name)
	if err != nil {
		return nil, 0, err
	}
	return c.download(ctx, path)
}

func (c *Client) download(ctx context.Context, path string) (contents io.ReadCloser, size int64, err error) {
	response, err := c.do(ctx, http.MethodGet, path, "", nil, 0) //nolint:bodyclose // the caller closes it
	if err != nil {
		return nil, 0, err
	}
	attributes, _ := tree.DecodeAttributes(response.Header, tree.HeaderPrefix) // the contents are of use without them
	return attributes.Attach(response.Body), response.ContentLength, nil
}

// GetOutput is GetFile for a file that was kept for a block.
func (c *Client) GetOutput(ctx context.Context, block, name string) (contents io.ReadCloser, size int64, err error) {
	if _, err := filePath(block, name); err != nil {
		return nil, 0, err
	}
	return c.download(ctx, "/v1/blocks/"+block+"/files/"+name)
}

// GetDisplay is GetFile for a figure that a block showed.
func (c *Client) GetDisplay(ctx context.Context, block, name string) (contents io.ReadCloser, size int64, err error) {
	if _, err := filePath(block, name); err != nil {
		return nil, 0, err
	}
	return c.download(ctx, "/v1/blocks/"+block+"/displays/"+name)
}

// checkFolder is filePath's check, for a name that may also be ".".
func checkFolder(session, name string) error {
	if name == "." {
		name = "workspace"
	}
	_, err := filePath(session, name)
	return err
}

// PutFolder streams a tar archive into a folder of a session's workspace. Its size and number of entries are checked first.
func (c *Client) PutFolder(ctx context.Context, session, name string, size int64, entries int, archive io.Reader) ([]signals.File, error) {
	if err := checkFolder(session, name); err != nil {
		return nil, err
	}
	query := url.Values{"path": {name}, "size": {strconv.FormatInt(size, 10)}, "entries": {strconv.Itoa(entries)}}
	list, err := decoded[struct{ Files []signals.File }](c.do(ctx, http.MethodPut, "/v1/sessions/"+session+"/archive", query.Encode(), archive, -1)) //nolint:bodyclose // decoded closes it
	return list.Files, err
}

// GetFolder streams a folder of a session's workspace, or "." for all of it, as a tar archive.
func (c *Client) GetFolder(ctx context.Context, session, name string) (archive io.ReadCloser, err error) {
	if err := checkFolder(session, name); err != nil {
		return nil, err
	}
	response, err := c.do(ctx, http.MethodGet, "/v1/sessions/"+session+"/archive", url.Values{"path": {name}}.Encode(), nil, 0)
	if err != nil {
		return nil, err
	}
	return response.Body, nil
}
