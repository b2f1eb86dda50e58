package secret

import (
	"net/url"
	"regexp"
	"strings"
)

var (
	// credentialName matches the upper-case names of variables that hold credentials, such as API_KEY and PGPASSWORD.
	credentialName = regexp.MustCompile(`(PASSWORD|PASSWD|PASSPHRASE|SECRET|TOKEN|(^|_|API|ACCESS|PRIVATE|SECRET)KEY|CREDENTIALS?|(^|_)(PASS|PWD|PAT|AUTH|AUTHORIZATION|BEARER|COOKIE))\d*(_|$)`)
	// harmlessName matches those that only say something about a credential, or use "key" in another sense.
	harmlessName = regexp.MustCompile(`_(FILE|PATH|DIR|ID|NAME|USER|USERNAME|TYPE|MODE|METHOD|HEADER|URL|URI|ENDPOINT|HOST|PREFIX|LIMIT|LENGTH|TTL|SOCK)$|` +
		`(^|_)(SORT|PRIMARY|FOREIGN|PARTITION|CACHE|JOIN|PUBLIC)_KEY|^(OLD)?PWD$`)
	// harmlessValue matches a switch, or the path of a file.
	harmlessValue = regexp.MustCompile(`^(?i:enabled|disabled|required|optional)$|^[~.]?(/[a-z0-9._-]+)+$`)

	userInfo = regexp.MustCompile(`(?:([A-Za-z][\w+.-]*)://)([^\s/:@]*)(?::([^\s]*))?@`)
	// parameter matches a credential in a query or a connection string.
	parameter = regexp.MustCompile(`(?i)(?:^|[\s;?&])(?:[\w-]*(?:password|secret|token|api_?key|accountkey|accesskey)|pwd|sig|key)=([^\s;&]+)`)
	scheme    = regexp.MustCompile(`^(?i:bearer|basic|token) +`)
)

// AddEnv holds those values in a profile's environment that are credentials, by their names or as part of a URL or connection string.
func (s *Set) AddEnv(env map[string]string) {
	for name, value := range env {
		if name = strings.ToUpper(name); credentialName.MatchString(name) && !harmlessName.MatchString(name) && !harmlessValue.MatchString(value) {
			// Line by line, since printing a key of several lines often changes its line ends.
			for line := range strings.Lines(value) {
				if line = strings.TrimSpace(line); !strings.HasPrefix(line, "-----") {
					s.Add(scheme.ReplaceAllString(line, ""))
				}
			}
		}
		for _, match := range parameter.FindAllStringSubmatch(value, -1) {
			s.addEscaped(strings.Trim(match[1], `'"`))
		}
		for _, match := range userInfo.FindAllStringSubmatch(value, -1) {
			const longestUser = 19 // a longer one that stands alone is a token
			switch scheme, user, password := match[1], match[2], match[3]; {
			case password == "" && len(user) > longestUser:
				s.addEscaped(user)
			case password == "":
			case len(password) < MinLength || password == user || strings.HasPrefix(scheme, password):
				s.Add("//" + user + ":" + password + "@") // alone, it would mask an ordinary word everywhere
			default:
				s.addEscaped(password)
			}
		}
	}
}

// addEscaped holds a secret from a URL, both as it is written there and as a program would read it.
func (s *Set) addEscaped(value string) {
	s.Add(value)
	if plain, err := url.PathUnescape(value); err == nil {
		s.Add(plain)
	}
}
