package egress

import (
	"cmp"
	"regexp"
	"strings"
)

// Whatever its rights, PostgreSQL lets a role change its own password and settings, and make temporary and large objects.
// That is all that a read-only service reads statements for.
var (
	// A statement's first word can only follow the start, a semicolon or a comment.
	firstWord   = regexp.MustCompile(`(?i)(?:^|;|\*/|--[^\n\r]*[\n\r])[\s\v]*(alter|call|create|do|drop|grant|revoke)\b`)
	largeObject = regexp.MustCompile(`(?i)\b(?:lo_(?:create?|from_bytea|put|unlink|truncate(?:64)?)|lowrite)\b|\bu&"`)
	// token matches a name, a string, a quoted name, a line's comment, or the start of a dollar quote or another comment.
	token       = regexp.MustCompile(`[A-Za-z_[:^ascii:]][\w$[:^ascii:]]*|'[^']*'|"[^"]*"|--[^\n\r]*|\$(?:[A-Za-z_[:^ascii:]][\w[:^ascii:]]*)?\$|/\*`)
	commentEdge = regexp.MustCompile(`/\*|\*/`)
)

// beyondRights returns the word for which a read-only service refuses some statements, or "".
func beyondRights(sql string) string {
	word := ""
	// Where a string with \' ends depends on the session's settings, so then no part is passed over.
	if match := firstWord.FindStringSubmatch(sql); match != nil && strings.Contains(sql, `\'`) {
		word = match[1]
	} else if match != nil {
		if match = firstWord.FindStringSubmatch(withoutQuotes(sql)); match != nil {
			word = match[1]
		}
	}
	return strings.ToUpper(cmp.Or(word, strings.Trim(largeObject.FindString(sql), `"`)))
}

// withoutQuotes puts a space in place of each string, quoted name and comment.
func withoutQuotes(sql string) string {
	var rest strings.Builder
	for at := token.FindStringIndex(sql); at != nil; at = token.FindStringIndex(sql) {
		found := sql[at[0]:at[1]]
		rest.WriteString(sql[:at[0]])
		switch sql = sql[at[1]:]; found[0] {
		case '$':
			_, sql, _ = strings.Cut(sql, found)
		case '/':
			for depth := 1; depth > 0; { // they nest
				edge := commentEdge.FindStringIndex(sql)
				if edge == nil {
					return rest.String()
				} else if depth--; sql[edge[0]] == '/' {
					depth += 2
				}
				sql = sql[edge[1]:]
			}
		case '\'', '"', '-':
		default:
			rest.WriteString(found)
			continue
		}
		rest.WriteByte(' ')
	}
	return rest.String() + sql
}
