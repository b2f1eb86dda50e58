// Package egress is the only way out of a sandbox: a proxy, run by the worker, that reaches just the destinations and the
// services that a profile lists. It adds a service's credential, and holds its requests to the service's rules.
package egress

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var hostName = regexp.MustCompile(`^([a-z0-9_]([a-z0-9_-]{0,61}[a-z0-9_])?\.)*[a-z]([a-z0-9-]{0,61}[a-z0-9])?$`)

// Destination is a host and port in canonical form: a lower-case name without a
// final dot, or an address in its usual form.
type Destination struct {
	Host string
	Port uint16
}

func (d Destination) String() string { return net.JoinHostPort(d.Host, strconv.Itoa(int(d.Port))) }

// ParseDestination reads host:port.
func ParseDestination(s string) (Destination, error) {
	host, portText, err := net.SplitHostPort(s)
	if err != nil || strings.Contains(s, "/") {
		return Destination{}, errors.New("write it as host:port, without a scheme or path")
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil || port == 0 {
		return Destination{}, errors.New("its port must be a number from 1 to 65535")
	}
	if addr, err := netip.ParseAddr(host); err == nil && addr.Zone() == "" {
		return Destination{addr.Unmap().String(), uint16(port)}, nil
	}
	host = strings.TrimSuffix(strings.ToLower(host), ".")
	if !IsHostName(host) {
		return Destination{}, errors.New("its host must be a name, a name after \"*.\", or an IP address")
	}
	return Destination{host, uint16(port)}, nil
}

func destinationOf(u *url.URL) (Destination, error) {
	return ParseDestination(net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443", "postgres": "5432", "postgresql": "5432"}[u.Scheme])))
}

// IsHostName reports whether name is a lower-case DNS name.
func IsHostName(name string) bool { return len(name) <= 253 && hostName.MatchString(name) }

// Rule allows one destination or, as a wildcard, every name below one.
type Rule struct {
	Destination
	Wildcard bool
}

// ParseRule reads "host:port" or "*.domain:port".
func ParseRule(s string) (Rule, error) {
	rest, wildcard := strings.CutPrefix(s, "*.")
	d, err := ParseDestination(rest)
	if err == nil && wildcard && (!IsHostName(d.Host) || !strings.Contains(d.Host, ".")) {
		err = errors.New("a wildcard needs a domain of two labels or more, as in *.example.org:443")
	}
	return Rule{d, wildcard}, err
}

// Policy is what one profile may reach. The zero value allows nothing.
type Policy struct {
	Rules []Rule
	// Hosts maps names to addresses that the operator chose. They take the place of DNS.
	Hosts map[string]netip.Addr
	// Services come before a rule for the same destination.
	Services []*Service
	// Seed is a secret of the host's, from which the authority for the services is made.
	Seed []byte
}

// Reachable is the rules, with one more for each service.
func (p Policy) Reachable() []Rule {
	rules := slices.Clone(p.Rules)
	for _, s := range p.Services {
		rules = append(rules, Rule{Destination: s.to})
	}
	return rules
}

// Allows reports whether a rule or a service covers d.
func (p Policy) Allows(d Destination) bool {
	return slices.ContainsFunc(p.Reachable(), func(r Rule) bool {
		if r.Wildcard {
			return r.Port == d.Port && strings.HasSuffix(d.Host, "."+r.Host)
		}
		return r.Destination == d
	})
}

// MayDial returns an error if an allowed name resolved to an address that must not be reached.
func (p Policy) MayDial(d Destination, addr netip.Addr) error {
	addr = addr.Unmap()
	if IsPublic(addr) || p.Hosts[d.Host] == addr || p.Allows(Destination{addr.String(), d.Port}) {
		return nil
	}
	return fmt.Errorf("%s resolves to %s, which is %w", d, addr, errPrivate)
}

var errPrivate = errors.New("not a public address and is not listed")

// reserved are the ranges, beyond those that netip knows, that are not the public internet.
var reserved = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"),
	netip.MustParsePrefix("100.64.0.0/10"),    // carrier-grade NAT, and Alibaba's metadata service
	netip.MustParsePrefix("168.63.129.16/32"), // Azure's host agent
	netip.MustParsePrefix("192.0.0.0/24"),
	netip.MustParsePrefix("198.18.0.0/15"),
	netip.MustParsePrefix("240.0.0.0/4"),
	netip.MustParsePrefix("2001::/32"), // Teredo, which wraps an IPv4 address
	netip.MustParsePrefix("2002::/16"), // 6to4, likewise
}

var globalIPv6 = netip.MustParsePrefix("2000::/3")

// IsPublic reports whether addr is on the public internet.
func IsPublic(addr netip.Addr) bool {
	addr = addr.Unmap()
	return addr.IsGlobalUnicast() && !addr.IsPrivate() && (addr.Is4() || globalIPv6.Contains(addr)) &&
		!slices.ContainsFunc(reserved, func(p netip.Prefix) bool { return p.Contains(addr) })
}
