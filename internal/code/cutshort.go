package code

import (
	"regexp"
	"slices"
	"strings"
)

// By CommonMark's rules, a fence inside a block's code closes the block unless the block's own fence is longer. Models often
// forget that. What is left is half a program, and the examples in its text then look like blocks of their own.

// endsEarly reports whether a fence was closed by a line that was meant as part of its code. Each of the three signs of
// that can have another cause, so it takes two. strayFollows is the third: a later fence that may be the intended end.
// Only code that would run is searched for an open string: in a file listing or a table, a quote or "/*" opens nothing.
func endsEarly(f Fence, marker string, runs, strayFollows bool) bool {
	inner := opensInnerFence(f.Code, marker)
	if inner == strayFollows {
		return inner
	}
	return runs && endsInsideText(f.Language, f.Code)
}

// opensInnerFence reports whether code opens a tagged fence that is at least as long as marker, and does not close it.
func opensInnerFence(code, marker string) (open bool) {
	for line := range strings.Lines(code) {
		if line = strings.TrimSpace(line); strings.HasPrefix(line, marker) {
			info := strings.TrimLeft(line, marker[:1])
			open = info != "" && !strings.Contains(info, "`")
		}
	}
	return open
}

// These match a language's comments and strings one after another. Their groups take part only in a string that is not closed.
var (
	pythonText = regexp.MustCompile(`(?s)#[^\n]*|"""(?:\\.|[^\\])*?(?:"""|(\z))|'''(?:\\.|[^\\])*?(?:'''|(\z))|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?`)
	pwshText   = regexp.MustCompile("(?s)#[^\n]*|@\"\n.*?(?:\n\"@|(\\z))|@'\n.*?(?:\n'@|(\\z))|\"(?:`.|[^\"`])*(?:\"|(\\z))|'[^']*(?:'|(\\z))")
	otherText  = regexp.MustCompile(`(?s)//[^\n]*|/\*.*?(?:\*/|(\z))|"""(?:\\.|[^\\])*?(?:"""|(\z))|` +
		"`(?:\\\\.|[^`\\\\])*(?:`|(\\z))|" + `"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?`)
)

// endsInsideText reports whether code ends in the middle of a string, a here-document or a comment.
func endsInsideText(language, code string) bool {
	text := otherText
	switch language {
	case "sh", "bash":
		return endsInsideShellText(code)
	case "python":
		text = pythonText
	case "pwsh":
		text = pwshText
	}
	for {
		match := text.FindStringSubmatchIndex(code)
		if match == nil {
			return false
		} else if slices.Max(match[2:]) >= 0 {
			return true
		}
		code = code[match[1]:]
	}
}

// shellToken matches one piece of a shell script. Its groups are a here-document's dash and its word, and a quote that is not closed.
var shellToken = regexp.MustCompile(`(?s)\A(?:#[^\n]*|<<<|<<(-?)[ \t]*((?:'[^'\n]*'|"[^"\n]*"|[^\s;&|<>()'"])+)|\$?\(\([^\n]*?(?:\)\)|(?m:$))|` +
	`(?:\\.|\$'(?:\\.|[^'\\])*'|'[^']*'|"(?:\\.|[^"\\])*"|[^\s;&|<>()'"\\])+|(['"])|.)`)

func endsInsideShellText(code string) bool {
	unquote := strings.NewReplacer(`'`, "", `"`, "", `\`, "")
	// These are the here-documents that start after the present line.
	var documents [][]string
	for code != "" {
		token := shellToken.FindStringSubmatch(code)
		code = code[len(token[0]):]
		switch {
		case token[3] != "":
			return true
		case token[2] != "":
			documents = append(documents, token)
		case token[0] == "\n":
			for _, document := range documents {
				for word, line := unquote.Replace(document[2]), "\n"; strings.TrimRight(line, " \t") != word; { // blanks after it are a slip, and no sign of a fence
					if code == "" {
						return true
					}
					if line, code, _ = strings.Cut(code, "\n"); document[1] == "-" {
						line = strings.TrimLeft(line, "\t")
					}
				}
			}
			documents = nil
		}
	}
	return false
}
