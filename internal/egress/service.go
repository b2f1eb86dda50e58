package egress

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/countersign/countersign/internal/code"
	"github.com/countersign/countersign/internal/secret"
	"github.com/countersign/countersign/signals"
)

// Service is an outside system, as the operator configured it. Its JSON is part of each digest, and so leaves out the files.
type Service struct {
	Name        string   `toml:"-" json:"name"`
	Description string   `toml:"description" json:"description,omitempty"`
	URL         string   `toml:"url" json:"url"`
	Header      string   `toml:"header" json:"header,omitempty"`
	Allow       []string `toml:"allow" json:"allow,omitempty"`
	Writable    bool     `toml:"writable" json:"writable,omitempty"`
	SecretFile  string   `toml:"secret_file" json:"-"`
	CAFile      string   `toml:"ca_file" json:"-"`

	url   *url.URL
	to    Destination
	rules []pathRule
}

type pathRule struct {
	method string
	path   *regexp.Regexp
}

const (
	secretMark = "{secret}"
	maxSecret  = 16 << 10
	maxRules   = 100
)

var (
	serviceName = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_-]{0,31}$`)
	ruleText    = regexp.MustCompile(`^([A-Z]+|\*) +(/[^\s?#%]{0,500})$`)
)

// Validate checks a service, and fills in its defaults. An error starts with the key at fault, and never quotes the URL.
func (s *Service) Validate() (err error) {
	if !serviceName.MatchString(s.Name) {
		return errors.New("url belongs to a service whose name is not a letter and then up to 31 letters, digits, _ or -")
	} else if s.url, err = url.Parse(s.URL); err != nil {
		return errors.New(`url must be one such as "https://api.example.org" or "postgres://reader@db.example.org/sales"`)
	}
	if s.to, err = destinationOf(s.url); err != nil || !slices.Contains([]string{"http", "https", "postgres", "postgresql"}, s.url.Scheme) {
		return errors.New("url must start with https://, http:// or postgres://, and name a host")
	} else if _, hasPassword := s.url.User.Password(); hasPassword {
		return errors.New("url holds a password, which every approval would show: put that in a secret_file")
	} else if s.IsDatabase() {
		return s.validateDatabase()
	}
	if s.SecretFile != "" {
		s.Header = cmp.Or(s.Header, "Authorization: Bearer "+secretMark)
	}
	name, template, _ := strings.Cut(s.Header, ":")
	switch {
	case s.url.User != nil || s.url.RawQuery != "" || s.url.Fragment != "":
		return errors.New("url must have no user and no query: a credential goes in secret_file")
	case s.Writable:
		return errors.New("writable is for a database: list the methods that may write in allow")
	case s.Header != "" && (s.SecretFile == "" || !httpguts.ValidHeaderFieldName(name) || !strings.Contains(template, secretMark)):
		return errors.New(`header needs a secret_file, and must be like "Authorization: Bearer {secret}"`)
	case s.Allow != nil && (len(s.Allow) == 0 || len(s.Allow) > maxRules):
		return fmt.Errorf("allow must list from 1 to %d rules", maxRules)
	case s.Allow == nil:
		s.Allow = []string{"GET " + s.base() + "/*", "HEAD " + s.base() + "/*"}
	}
	for _, rule := range s.Allow {
		parts := ruleText.FindStringSubmatch(strings.TrimSpace(rule))
		if parts == nil || !strings.HasPrefix(parts[2]+"/", s.base()+"/") {
			return fmt.Errorf(`allow has %.80q: write a method in capitals and a whole path under the url, as in "GET %s/items/*"`, rule, s.base())
		}
		// "/items/*" covers "/items" too.
		expression := strings.ReplaceAll(regexp.QuoteMeta(strings.TrimSuffix(parts[2], "/*")), `\*`, ".*")
		if strings.HasSuffix(parts[2], "/*") {
			expression += "(/.*)?"
		}
		s.rules = append(s.rules, pathRule{parts[1], regexp.MustCompile("^" + expression + "$")})
	}
	return nil
}

func (s *Service) validateDatabase() error {
	query := s.url.Query()
	modes := []string{"", "disable", "require", "verify-ca", "verify-full"}
	switch mode := query.Get("sslmode"); {
	case s.url.User.Username() == "" || s.database() == "":
		return errors.New(`url must name a role and a database, as in "postgres://reader@db.example.org/sales"`)
	case !slices.Contains(modes, mode) || len(query) > min(len(mode), 1):
		return errors.New("url may have only the parameter sslmode, as " + strings.Join(modes[1:], ", "))
	case s.Header != "" || s.Allow != nil:
		return errors.New("url is a database's, so header and allow do not apply: the role's own rights do")
	}
	return nil
}

// IsDatabase tells PostgreSQL from HTTP.
func (s *Service) IsDatabase() bool { return strings.HasPrefix(s.url.Scheme, "postgres") }

// Destination is where the service is.
func (s *Service) Destination() Destination { return s.to }

func (s *Service) base() string     { return strings.TrimSuffix(path.Clean("/"+s.url.Path), "/") }
func (s *Service) database() string { return strings.TrimPrefix(s.url.Path, "/") }

// Describe is the service as overseers and models see it.
func (s *Service) Describe() signals.Service {
	writes := func(r pathRule) bool {
		return r.method != http.MethodGet && r.method != http.MethodHead && r.method != http.MethodOptions
	}
	return signals.Service{
		Name: s.Name, Description: s.Description, URL: s.URL, Address: s.to.String(), Variable: strings.ToUpper(strings.ReplaceAll(s.Name, "-", "_")) + "_URL",
		Allow: s.Allow, Writable: s.Writable || slices.ContainsFunc(s.rules, writes),
	}
}

// InsideURL is what a sandbox is to use. A database is at the given address there.
func (s *Service) InsideURL(address string) string {
	if !s.IsDatabase() {
		return strings.TrimSuffix(s.URL, "/")
	}
	return (&url.URL{Scheme: "postgresql", User: s.url.User, Host: address, Path: s.url.Path}).String()
}

// credential reads the secret. It also returns what to mask: that, and the usual ways of writing it.
func (s *Service) credential() (string, *secret.Set, error) {
	masks := &secret.Set{}
	if s.SecretFile == "" {
		return "", masks, nil
	}
	text, err := code.ReadFile(s.SecretFile, maxSecret)
	if text = strings.TrimSpace(text); err != nil {
		return "", nil, fmt.Errorf("the secret_file of the service %s cannot be read, which is for the operator to mend", s.Name)
	} else if len(text) < secret.MinLength || strings.ContainsAny(text, "\r\n") {
		return "", nil, fmt.Errorf("the secret_file of the service %s must hold one line of at least %d characters", s.Name, secret.MinLength)
	}
	quoted, _ := json.Marshal(text) // a string can always be encoded
	inJSON := string(quoted[1 : len(quoted)-1])
	for _, form := range []string{text, inJSON, strings.ReplaceAll(inJSON, "/", `\/`), url.QueryEscape(text), url.PathEscape(text)} {
		masks.Add(form)
	}
	// Within longer base64, it may start at any of three offsets.
	for skip := range 3 {
		whole := []byte(text[skip:][:(len(text)-skip)/3*3])
		masks.Add(base64.StdEncoding.EncodeToString(whole))
		masks.Add(base64.URLEncoding.EncodeToString(whole))
	}
	return text, masks, nil
}

func (s *Service) tlsConfig() (*tls.Config, error) {
	config := &tls.Config{ServerName: s.to.Host, MinVersion: tls.VersionTLS12}
	if s.CAFile == "" {
		return config, nil
	}
	pem, err := code.ReadFile(s.CAFile, 4<<20)
	if config.RootCAs = x509.NewCertPool(); err != nil || !config.RootCAs.AppendCertsFromPEM([]byte(pem)) {
		return nil, fmt.Errorf("the ca_file of the service %s cannot be read, or holds no certificate in PEM", s.Name)
	}
	return config, nil
}

// servicesAt lists the services at a destination.
func (p Policy) servicesAt(to Destination) []*Service {
	return slices.DeleteFunc(slices.Clone(p.Services), func(s *Service) bool { return s.to != to })
}

// Try connects to a service as a block would, and says what it found.
func (p Policy) Try(ctx context.Context, s *Service) (string, error) {
	proxy := &Proxy{Policy: p, Log: &Log{}}
	defer proxy.Close()
	if s.IsDatabase() {
		conn, _, err := proxy.signIn(ctx, s, nil)
		if err != nil {
			return "", err
		}
		return "signed in to PostgreSQL " + conn.ParameterStatus("server_version"), conn.Close(ctx)
	}
	request, _ := http.NewRequestWithContext(ctx, http.MethodHead, s.URL, nil) // it has been parsed before
	response, _, err := proxy.roundTrip(s, request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusUnauthorized {
		return "", errors.New("it answers 401: check secret_file and header")
	}
	return fmt.Sprintf("it answers %d to HEAD of its url", response.StatusCode), nil
}
