package egress

import (
	"iter"
	"regexp"
	"strings"
)

var (
	// token matches a string, a name, a quoted name, a line's comment, the start of a dollar quote or of another comment, or any other sign.
	token = regexp.MustCompile(`(?s)[Ee]'(?:[^'\\]|\\.|'')*'?|[A-Za-z_[:^ascii:]][\w$[:^ascii:]]*|'[^']*'?|"[^"]*"?|--[^\n\r]*|` +
		`\$(?:[A-Za-z_[:^ascii:]][\w[:^ascii:]]*)?\$|/\*|[^\s\v]`)
	commentEdge = regexp.MustCompile(`/\*|\*/`)
)

// tokens gives each token of some SQL with the offset of its end. It leaves out comments, and the contents of dollar quotes.
func tokens(sql string) iter.Seq2[string, int] {
	return func(yield func(string, int) bool) {
		rest := sql
		for at := token.FindStringIndex(rest); at != nil; at = token.FindStringIndex(rest) {
			found := rest[at[0]:at[1]]
			rest = rest[at[1]:]
			switch {
			case strings.HasPrefix(found, "--"):
				continue
			case found == "/*":
				var isClosed bool
				if rest, isClosed = afterComment(rest); isClosed {
					continue
				}
			case len(found) > 1 && found[0] == '$':
				_, rest, _ = strings.Cut(rest, found)
			}
			if !yield(found, len(sql)-len(rest)) {
				return
			}
		}
	}
}

// afterComment returns what follows a comment that has begun. Comments nest.
func afterComment(sql string) (rest string, isClosed bool) {
	for depth := 1; depth > 0; {
		edge := commentEdge.FindStringIndex(sql)
		switch {
		case edge == nil:
			return "", false
		case sql[edge[0]] == '/':
			depth++
		default:
			depth--
		}
		sql = sql[edge[1]:]
	}
	return sql, true
}

// firstWords returns the first two words of a statement, in capitals.
func firstWords(sql string) string {
	var words []string
	for word := range tokens(sql) {
		if word != ";" {
			words = append(words, word)
		}
		if len(words) == 2 {
			break
		}
	}
	return strings.ToUpper(strings.Join(words, " "))
}

// splitStatements returns the statements of a query that are not empty, or the query itself if it has none.
func splitStatements(sql string) (statements []string) {
	start, isEmpty := 0, true
	for word, end := range tokens(sql) {
		if word == ";" && !isEmpty {
			statements, start = append(statements, sql[start:end]), end
		}
		isEmpty = word == ";"
	}
	if !isEmpty || len(statements) == 0 {
		statements = append(statements, sql[start:])
	}
	return statements
}
