package audit

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/countersign/countersign/internal/temporal"
)

// An auditor reads a record with other tools than this one. It must therefore
// mean the same to every JSON reader, whichever of two like keys that prefers.

// canonical is JSON in a form that does not depend on its spacing, order or escapes.
func canonical(data []byte) []byte {
	var value any
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	_ = decoder.Decode(&value) // it was read as JSON before
	return temporal.Payload(value).GetData()
}

// checkKeys refuses valid JSON in which an object has two keys that are the same, or differ only in case.
func checkKeys(data []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return checkValue(decoder)
}

func checkValue(decoder *json.Decoder) error {
	token, err := decoder.Token()
	opening, nested := token.(json.Delim)
	if err != nil || !nested {
		return err
	}
	for seen := map[string]bool{}; decoder.More(); {
		if opening == '{' {
			token, _ := decoder.Token()
			key := strings.ToLower(strings.ToUpper(fmt.Sprint(token)))
			if seen[key] {
				return fmt.Errorf("the key %.40q stands twice, so it was edited", token)
			}
			seen[key] = true
		}
		if err := checkValue(decoder); err != nil {
			return err
		}
	}
	_, err = decoder.Token()
	return err
}
