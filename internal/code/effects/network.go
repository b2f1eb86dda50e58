package effects

import (
	"cmp"
	"net"
	"net/netip"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/countersign/countersign/signals"
)

var usualPorts = map[string]string{
	"http": "80", "https": "443", "ws": "80", "wss": "443", "ftp": "21", "ssh": "22", "git": "9418",
	"postgres": "5432", "postgresql": "5432", "mysql": "3306", "redis": "6379", "mongodb": "27017",
}

var urlStart = regexp.MustCompile(`^([\w+]+)://(?:[^/?#]*@)?([^/?#]*)`)

// connectTo reports whether a text is a URL, and if so adds the connection.
func (a *analysis) connectTo(address string) bool {
	if socket, found := strings.CutPrefix(strings.Replace(address, "/dev/udp/", "/dev/tcp/", 1), "/dev/tcp/"); found {
		a.connect(path.Dir(socket), path.Base(socket))
		return true
	}
	match := urlStart.FindStringSubmatch(address)
	if match == nil || match[2] == "" {
		return false
	}
	port := "443"
	for scheme := range strings.SplitSeq(strings.ToLower(match[1]), "+") {
		port = cmp.Or(usualPorts[scheme], port)
	}
	authority := url.URL{Host: match[2]}
	a.connect(authority.Hostname(), cmp.Or(authority.Port(), port))
	return true
}

func (a *analysis) connect(host, port string) {
	// A port that is computed leaves the colon in the host's name.
	if name, rest, found := strings.Cut(host, ":"); found && isWild(rest) {
		host, port = name, anyNumber
	}
	if ip, _ := netip.ParseAddr(host); host != "" && host != "localhost" && !ip.IsLoopback() && !ip.IsUnspecified() {
		a.noted[hintNetwork] = true
		a.add(signals.Effect{Kind: signals.EffectConnects, Target: net.JoinHostPort(strings.ToLower(host), port)})
	}
}

func (a *analysis) lookUpHost(c *invocation) {
	if len(c.operands) > 0 {
		a.connect(c.operands[len(c.operands)-1], "443")
	}
}

func (a *analysis) download(c *invocation) {
	for _, address := range c.operands {
		if !strings.Contains(address, "://") {
			address = "http://" + address
		}
		if a.connectTo(address); c.name == "curl" && c.has("O remote-name") || c.name == "wget" && !c.has("O output-document spider") {
			name, _, _ := strings.Cut(address, "?")
			a.writeAll(joinPaths(append(c.values("P"), baseName(name))...))
		}
	}
	a.writeAll(slices.DeleteFunc(c.values("o O D c output output-document"), func(file string) bool { return file == "" })...)
}

func (a *analysis) dial(c *invocation) {
	if len(c.operands) > 1 && !c.has("l") {
		a.connect(c.operands[0], c.operands[1])
	}
}

func connects(argument string) rule {
	return func(p *python, c call) value {
		for _, address := range c.argOrAny(argument).texts() {
			if !p.connectTo(address) {
				p.connect(anyText, anyNumber)
			}
		}
		return nil
	}
}

func (p *python) connectHost(c call) value {
	host, port := c.arg("0 host address"), c.arg("1 port")
	if items, inexact := host.items(); !inexact && len(items) == 2 {
		host, port = items[0], items[1]
	}
	for _, name := range host.texts() {
		name, given, _ := strings.Cut(name, ":")
		p.connect(name, cmp.Or(given, orElse(port, textOf(when(strings.HasSuffix(c.name, "HTTPConnection"), "80", "443"))).only()))
	}
	return nil
}
