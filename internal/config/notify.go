package config

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/countersign/countersign/signals"
)

// Webhook says where alerts are posted. The zero value posts nothing.
type Webhook struct {
	URL        string `toml:"url"`
	SecretFile string `toml:"secret_file"`
	// Secret is SecretFile's contents.
	Secret string `toml:"-"`
}

// Notify is one place where people are told of waiting blocks and of alerts.
type Notify struct {
	// URL is read from URLFile, if that is set.
	URL     string `toml:"url"`
	URLFile string `toml:"url_file"`
	Format  string `toml:"format"`
	// SecretFile holds the Secret that signs the format "json".
	SecretFile string `toml:"secret_file"`
	Secret     string `toml:"-"`
	// Profiles limits it to what happens in those profiles. Empty means all.
	Profiles    []string `toml:"profiles"`
	Events      []string `toml:"events"`
	RemindAfter Duration `toml:"remind_after"`
}

// The values of Notify.Format.
const (
	FormatSlack = "slack"
	FormatTeams = "teams"
	FormatNtfy  = "ntfy"
	FormatJSON  = "json"
	// FormatWebhook is that of the table [webhook], which gets each alert whole and by itself.
	FormatWebhook = "webhook"
)

// The values in Notify.Events. A denial raises an alert too, but is an event of its own, since there are many.
const (
	EventWaiting = "waiting"
	EventAlert   = "alert"
	EventDenial  = "denial"
)

const maxNotify = 20

// Places lists all that are notified, with the webhook.
func (c *Config) Places() []*Notify {
	places := slices.Clone(c.Notify)
	if c.Webhook.URL != "" {
		places = append(places, &Notify{URL: c.Webhook.URL, Secret: c.Webhook.Secret, Format: FormatWebhook, Events: []string{EventAlert, EventDenial}})
	}
	return places
}

// isPrivateURL reports whether what is sent to an address is hidden from the network.
func isPrivateURL(address string) bool {
	u, err := url.Parse(address)
	return err == nil && u.Hostname() != "" && (u.Scheme == "https" || u.Scheme == "http" && IsLoopback(u.Hostname()))
}

const needsPrivateURL = "must be an https:// URL, or http:// on loopback"

// signingSecret reads the secret in the file at path, which it makes absolute.
func (c *checker) signingSecret(key string, path *string) string {
	c.that(*path != "", key, "is needed to sign the requests")
	*path = c.path(*path)
	secret := strings.TrimSpace(c.file(key, *path, 4<<10))
	c.that(len(secret) >= 16, key, "must hold at least 16 characters")
	return secret
}

func (w *Webhook) validate(check *checker) {
	if *w != (Webhook{}) {
		check.that(isPrivateURL(w.URL), "webhook.url", needsPrivateURL)
		w.Secret = check.signingSecret("webhook.secret_file", &w.SecretFile)
	}
}

func (c *Config) validateNotify(check *checker) {
	if c.PublicURL = strings.TrimRight(strings.TrimSpace(c.PublicURL), "/"); c.PublicURL != "" {
		u, err := url.Parse(c.PublicURL)
		check.that(isPrivateURL(c.PublicURL), "public_url", needsPrivateURL)
		check.that(err != nil || strings.EqualFold(c.PublicURL, u.Scheme+"://"+u.Host), "public_url", "must have only a host and a port, such as https://countersign.example.org:8240")
		check.that(err != nil || !c.AllowUnsandboxed || IsLoopback(u.Hostname()), "public_url", "must be on loopback, since allow_unsandboxed is set")
	}
	check.that(len(c.Notify) <= maxNotify, "notify", "can have at most %d tables", maxNotify)
	for i, n := range c.Notify {
		check.prefix = fmt.Sprintf("in [[notify]] number %d, ", i+1)
		n.validate(check)
	}
	check.prefix = ""
}

func (n *Notify) validate(check *checker) {
	check.that((n.URL == "") != (n.URLFile == ""), "url", "or url_file is needed, and not both")
	check.that(!strings.Contains(n.URLFile, "://"), "url_file", "must name a file that holds the URL: to give the URL itself, use the key url")
	key := "url"
	if n.URLFile = check.path(n.URLFile); n.URLFile != "" {
		key, n.URL = "what url_file holds", check.file("url_file", n.URLFile, 8<<10)
	}
	n.URL, n.Format = strings.TrimSpace(n.URL), strings.ToLower(n.Format)
	check.that(isPrivateURL(n.URL), key, needsPrivateURL)
	check.that(slices.Contains([]string{FormatSlack, FormatTeams, FormatNtfy, FormatJSON}, n.Format), "format", `must be "slack", "teams", "ntfy" or "json"`)
	if n.Format == FormatJSON {
		n.Secret = check.signingSecret("secret_file", &n.SecretFile)
	}
	check.that(n.Format == FormatJSON || n.SecretFile == "", "secret_file", `applies only to the format "json"`)
	// In a cluster the profiles are the workers', so the server cannot tell whether they exist.
	for _, name := range n.Profiles {
		check.that(signals.CheckName("", name) == nil, "profiles", "has %.80q, which cannot be a profile's name", name)
	}
	all := []string{EventWaiting, EventAlert, EventDenial}
	if len(n.Events) == 0 {
		n.Events = all
	}
	for i, event := range n.Events {
		n.Events[i] = strings.TrimSuffix(strings.ToLower(event), "s")
		check.that(slices.Contains(all, n.Events[i]), "events", `has %.40q: use "waiting", "alert" or "denial"`, event)
	}
	check.duration("remind_after", &n.RemindAfter, time.Hour, time.Second, 365*24*time.Hour)
}
