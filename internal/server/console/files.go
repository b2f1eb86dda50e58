package console

import (
	"cmp"
	"mime"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/runner/link"
	"github.com/countersign/countersign/internal/runner/session"
	"github.com/countersign/countersign/internal/service"
	"github.com/countersign/countersign/internal/tree"
	"github.com/countersign/countersign/signals"
)

// folder is one page of one folder of a workspace.
type folder struct {
	// Path is empty, or ends in a slash.
	Path           string
	Above, Entries []folderEntry
	// More and Archive are addresses, if there are more entries and if the caller may download.
	More, Archive string
}

// folderEntry is a folder if it has Files.
type folderEntry struct {
	Name, URL string
	Files     int
	Size      int64
}

// browse returns the folder in the "folder" parameter, from the entry with the number in "from".
func (c *Console) browse(r *http.Request, s signals.Session, files []signals.File) folder {
	const pageSize = 200
	at := func(folder string) string { return pathOf(s) + "&folder=" + url.QueryEscape(folder) }
	download := func(name string) string {
		return c.Logins.WithPass(r, "/console/sessions/"+s.Name+"/files/"+name)
	}
	f := folder{Path: strings.TrimPrefix(path.Clean("/"+r.FormValue("folder"))+"/", "/")}
	if f.Path = strings.TrimPrefix(f.Path, "/"); f.Path != "" {
		f.Above = []folderEntry{{Name: "workspace", URL: at("")}}
		for i, end := 0, 0; i < len(f.Path); i = end + 1 {
			end = i + strings.IndexByte(f.Path[i:], '/')
			f.Above = append(f.Above, folderEntry{Name: f.Path[i:end], URL: at(f.Path[:end])})
		}
	}
	places := map[string]int{}
	for _, file := range files {
		rest, isInside := strings.CutPrefix(file.Name, f.Path)
		name, _, isDeeper := strings.Cut(rest, "/")
		if _, listed := places[name]; !isInside {
			continue
		} else if !listed {
			places[name], f.Entries = len(f.Entries), append(f.Entries, folderEntry{Name: name})
		}
		if f.Entries[places[name]].Size += file.Size; isDeeper {
			f.Entries[places[name]].Files++
		}
	}
	rank := func(e folderEntry) int { return 2*strings.Count(e.Name[:1], ".") - min(e.Files, 1) }
	slices.SortFunc(f.Entries, func(a, b folderEntry) int { return cmp.Or(rank(a)-rank(b), cmp.Compare(a.Name, b.Name)) })
	from, _ := strconv.Atoi(r.FormValue("from"))
	if f.Entries = f.Entries[min(max(from, 0), len(f.Entries)):]; len(f.Entries) > pageSize {
		f.Entries, f.More = f.Entries[:pageSize], at(f.Path)+"&from="+strconv.Itoa(max(from, 0)+pageSize)
	}
	if c.Service.MayDownload(r.Context(), s) == nil {
		f.Archive = download(f.Path)
	}
	for i, e := range f.Entries {
		if e.Files > 0 {
			f.Entries[i].URL = at(f.Path + e.Name)
		} else if f.Archive != "" {
			f.Entries[i].URL = download(f.Path + e.Name)
		}
	}
	return f
}

// asAttachment marks what a block made, so that a script in it never runs with the console's rights.
func asAttachment(w http.ResponseWriter, name string) {
	w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": path.Base(name)}))
	w.Header().Set("Content-Security-Policy", "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:")
}

func send(w http.ResponseWriter, name string, d service.Download, err error) error {
	if err == nil {
		defer d.Contents.Close()
		asAttachment(w, name)
		link.Send(w, d.Contents, d.Size)
	}
	return err
}

// download sends a session's file or, for a path that ends in a slash, a folder.
func (c *Console) download(w http.ResponseWriter, r *http.Request) error {
	name := r.PathValue("path")
	from := session.Selection{Session: r.PathValue("name"), Name: path.Clean(name), IsFolder: name == "" || strings.HasSuffix(name, "/")}
	if from.IsFolder {
		name = path.Join(from.Session, name) + ".tar"
	}
	d, err := c.Service.SessionFile(r.Context(), from)
	return send(w, name, d, err)
}

func (c *Console) downloadBlockFile(w http.ResponseWriter, r *http.Request, b signals.Block) error {
	name := r.PathValue("name")
	d, err := c.blockFile(r, b, name)
	return send(w, name, d, err)
}

func (c *Console) upload(w http.ResponseWriter, r *http.Request) error {
	body := link.Receive(w, r)
	defer body.Close()
	r.Form = r.URL.Query() // so that the body is never read as a form
	s, err := c.shownSession(r)
	attributes, wrong := tree.DecodeAttributes(r.Form, "")
	if err != nil {
		return err
	} else if wrong != nil || r.ContentLength < 0 {
		return apierror.Invalid("an upload needs its length, and a valid time")
	}
	_, err = c.Service.Upload(r.Context(), session.Upload{Session: s.Name, Name: r.PathValue("path"), Size: r.ContentLength, Attributes: attributes}, body)
	return err
}
