package egress

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"
)

func policy(t *testing.T, rules ...string) Policy {
	t.Helper()
	var p Policy
	for _, text := range rules {
		rule, err := ParseRule(text)
		require.NoError(t, err)
		p.Rules = append(p.Rules, rule)
	}
	return p
}

func TestParseRuleRefuses(t *testing.T) {
	for _, rule := range []string{
		"", "a.test", "a.test:0", "a.test:65536", "a.test:https", "https://a.test", "a.test:443/x", ":443", "*:443",
		"*.test:443", "*.10.0.0.1:80", "a.*.test:80", "a..test:80", "127.1:80", "0x7f000001:80", "[fe80::1%eth0]:80",
	} {
		_, err := ParseRule(rule)
		require.Error(t, err, rule)
	}
}

func TestAllows(t *testing.T) {
	p := policy(t, "A.test:443", "*.b.test:443", "10.0.0.1:80")
	for text, want := range map[string]bool{
		"a.test:443": true, "a.TEST.:443": true, "x.b.test:443": true, "x.y.b.test:443": true, "[::ffff:10.0.0.1]:80": true,
		"a.test:80": false, "x.a.test:443": false, "b.test:443": false, "xb.test:443": false, "x.b.test:80": false, "x.b.test.c.test:443": false,
	} {
		d, err := ParseDestination(text)
		require.NoError(t, err)
		require.Equal(t, want, p.Allows(d), text)
		require.False(t, Policy{}.Allows(d))
	}
}

func TestIsPublic(t *testing.T) {
	for _, text := range []string{"8.8.8.8", "172.32.0.1", "::ffff:8.8.8.8", "2606:4700::1"} {
		require.True(t, IsPublic(netip.MustParseAddr(text)), text)
	}
	for _, text := range []string{
		"0.0.0.0", "0.1.2.3", "127.0.0.1", "10.0.0.1", "172.16.0.1", "192.168.0.1", "169.254.169.254", "100.100.100.200",
		"168.63.129.16", "192.0.0.192", "198.18.0.1", "224.0.0.1", "255.255.255.255", "::", "::1", "::ffff:10.0.0.1", "::10.0.0.1",
		"fe80::1", "fec0::1", "fd00:ec2::254", "ff02::1", "64:ff9b::a00:1", "2002:a00:1::", "2001::1", "2606:4700::1%eth0",
	} {
		require.False(t, IsPublic(netip.MustParseAddr(text)), text)
	}
}

func TestMayDial(t *testing.T) {
	p := policy(t, "a.test:80", "10.0.0.1:80", "10.0.0.2:81")
	p.Hosts = map[string]netip.Addr{"a.test": netip.MustParseAddr("10.0.0.3"), "b.test": netip.MustParseAddr("10.0.0.4")}
	for text, want := range map[string]bool{"8.8.8.8": true, "10.0.0.1": true, "::ffff:10.0.0.3": true, "10.0.0.2": false, "10.0.0.4": false} {
		require.Equal(t, want, p.MayDial(Destination{"a.test", 80}, netip.MustParseAddr(text)) == nil, text)
	}
}
