package signals

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
)

// MinDigestPrefix is the fewest leading digits of a digest that an approval may give.
const MinDigestPrefix = 12

// Digest identifies exactly what an approval of b allows: its ID, host,
// language, file name, code, session, time limit, resolved profile and, unless that is zero, upload revision.
//
// It is the SHA-256 of those fields, each written as its length, a colon and
// its bytes, after a version tag. The tag must change whenever the encoding does.
func Digest(b Block) string {
	// A Sandbox holds only strings, finite numbers and booleans, so this cannot fail.
	sandbox, _ := json.Marshal(b.Sandbox)
	h := sha256.New()
	fields := []string{
		"countersign block 1", b.ID, b.Host, b.Language, b.Filename, b.Code, b.Session,
		strconv.FormatFloat(b.TimeoutSeconds, 'f', -1, 64), string(sandbox),
	}
	if b.UploadRevision != 0 {
		fields = append(fields, strconv.Itoa(b.UploadRevision))
	}
	for _, field := range fields {
		h.Write([]byte(strconv.Itoa(len(field)) + ":" + field))
	}
	return hex.EncodeToString(h.Sum(nil))
}

// Check reports why d does not approve the block with the given digest, or nil if it does.
func (d Decision) Check(digest string) error {
	given := strings.ToLower(strings.TrimSpace(d.Digest))
	if len(given) < MinDigestPrefix {
		return fmt.Errorf("an approval needs at least the first %d digits of the block's digest", MinDigestPrefix)
	}
	if !strings.HasPrefix(digest, given) {
		return fmt.Errorf("digest %.70q is not this block's: read the block again and approve the digest shown with it", given)
	}
	return nil
}
