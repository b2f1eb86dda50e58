package egress

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/countersign/countersign/internal/code"
	"github.com/countersign/countersign/signals"
)

const maxDestinations = 5

var (
	commentLine = regexp.MustCompile(`(?m)^[ \t]*(?:#|//).*$`)
	// A URL alone proves nothing: it may be an XML namespace, or text to print.
	connects = regexp.MustCompile(`\b(?:requests|httpx|aiohttp|urllib3?|urlopen|http\.client|socket|ftplib|websockets?|axios|fetch|read_(?:csv|json|html|excel|parquet|table))\b|` +
		code.Command(`curl|wget|nc|ssh|ping|dig|nslookup|git|pip3?|npm`))
	urlHost    = regexp.MustCompile(`\b(https?|wss?|ftp)://(?:[^\s/@"']*@)?([\w.-]+)(?::(\d+))?`)
	socketHost = regexp.MustCompile(`\b(?:connect|create_connection|gethostbyname|getaddrinfo|HTTPS?Connection)\(\(?\s*["']([\w.-]+\.[\w-]+)["'](?:\s*,\s*(\d+))?`)
	toolHost   = regexp.MustCompile(`(?m)(?:^|[;&|(])\s*(?:curl|wget|nc|ping|dig|nslookup)\s+(?:-[a-zA-Z]+\s+(?:\d+\s+)?)*["']?([\w-]+(?:\.[\w-]+)+)(?::(\d+))?(?:[/"']|\s*$|\s+[^\sh"'])`)
	// databaseFile is what sqlite3.connect takes, which looks like a host's name.
	databaseFile = regexp.MustCompile(`\.(?:db|sqlite3?|duckdb)$`)
)

// ForbiddenDestinations names the hosts in a block's code that would halt its submitter if the code connected to them.
// Like the hints, they come from patterns in the text, and can miss.
func ForbiddenDestinations(b signals.Block) (hosts []string) {
	text := commentLine.ReplaceAllString(b.Code, "")
	if b.Sandbox == nil || !b.Sandbox.Watched || slices.Contains(b.Sandbox.Egress, "*") || !connects.MatchString(text) {
		return nil
	}
	var policy Policy
	for _, allowed := range b.Sandbox.Egress {
		if rule, err := ParseRule(allowed); err == nil {
			policy.Rules = append(policy.Rules, rule)
		}
	}
	consider := func(host, port, usualPort string) {
		d, err := ParseDestination(net.JoinHostPort(host, cmp.Or(port, usualPort)))
		address, _ := netip.ParseAddr(d.Host)
		if err != nil || d.Host == "localhost" || address.IsLoopback() || address.IsUnspecified() || policy.Allows(d) {
			return
		}
		name := d.Host
		if port != "" {
			name = d.String()
		}
		if len(hosts) < maxDestinations && !slices.Contains(hosts, name) {
			hosts = append(hosts, name)
		}
	}
	for _, m := range urlHost.FindAllStringSubmatch(text, -1) {
		consider(m[2], m[3], cmp.Or(map[string]string{"https": "443", "wss": "443", "ftp": "21"}[m[1]], "80"))
	}
	for _, m := range slices.Concat(socketHost.FindAllStringSubmatch(text, -1), toolHost.FindAllStringSubmatch(text, -1)) {
		if !databaseFile.MatchString(m[1]) {
			consider(m[1], m[2], "443")
		}
	}
	return hosts
}

// DestinationWarning tells an overseer of a block's forbidden destinations.
func DestinationWarning(b signals.Block, hosts []string) string {
	return fmt.Sprintf("The code names %s, which this profile does not allow. If it connects there, %s is halted until an operator resumes it.", strings.Join(hosts, " and "), b.SubmittedBy)
}

// DestinationDenial is the reason for denying a block because of its forbidden destinations, worded for the agent.
func DestinationDenial(b signals.Block, hosts []string) string {
	allowed := "has no network"
	if len(b.Sandbox.Egress) > 0 {
		allowed = "can reach only " + strings.Join(b.Sandbox.Egress, ", ")
	}
	return fmt.Sprintf("This would connect to %s, and that would halt you. The sandbox %s. Do without it, or ask the user to upload what you need.", strings.Join(hosts, " and "), allowed)
}
