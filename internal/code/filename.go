package code

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"
	"unicode"

	"github.com/countersign/countersign/internal/display"
)

const maxFilename = 255

var filenameLine = regexp.MustCompile(`(?i)^(?:#|//)[ \t]*filename[ \t]*:(.*)$`)

// Filename returns the workspace path that the code's first line names, as in
// "# filename: pkg/a.py", or "" if it names none. An absolute name must lie under workspace.
func Filename(code, workspace string) (string, error) {
	first, _, _ := strings.Cut(strings.TrimLeft(code, " \t\n"), "\n")
	match := filenameLine.FindStringSubmatch(first)
	if match == nil {
		return "", nil
	}
	given := strings.TrimSpace(match[1])
	name := path.Clean(given)
	if workspace != "" {
		name = strings.TrimPrefix(name, path.Clean(workspace)+"/")
	}
	switch {
	case path.IsAbs(name), name == "..", strings.HasPrefix(name, "../"), strings.HasPrefix(name, "~"):
		return "", fmt.Errorf("Filename is not in the workspace: replace %.80q with a relative path", given) //nolint:staticcheck // AutoGen's users match these words
	case name == "." || strings.HasSuffix(given, "/"):
		return "", errors.New(`the "# filename:" line names no file: add a name, or remove the line`)
	case len(name) > maxFilename:
		return "", fmt.Errorf("the file name is longer than %d bytes: shorten it", maxFilename)
	}
	for _, r := range name {
		if display.Hidden(r) || !unicode.In(r, unicode.Letter, unicode.Digit, unicode.Mn, unicode.Mc) && !strings.ContainsRune("._-+/", r) {
			return "", fmt.Errorf(`the file name %.80q holds %+q: put only a path of letters, digits and "._-+/" after "# filename:"`, given, r)
		}
	}
	return name, nil
}
