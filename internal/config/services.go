package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/countersign/countersign/signals"
)

const maxServices = 20

func (c *Config) validateServices(check *checker) {
	for _, name := range slices.Sorted(maps.Keys(c.Services)) {
		s := c.Services[name]
		s.Name, s.SecretFile, s.CAFile = name, check.path(s.SecretFile), check.path(s.CAFile)
		if err := s.Validate(); err != nil && check.err == nil {
			check.err = fmt.Errorf("services.%.80s.%w", name, err)
		}
	}
}

func (p *Profile) validateServices(check *checker, c *Config) {
	check.that(p.Submitters == nil || len(p.Submitters) > 0, "submitters", "is empty, so nobody could submit: list tokens' names, or leave it out to allow any")
	check.that(len(p.Submitters) <= maxApprovers, "submitters", "can list at most %d names", maxApprovers)
	for _, name := range p.Submitters {
		check.that(signals.CheckName("", name) == nil, "submitters", "has %.80q, which cannot be a token's name", name)
	}
	if len(p.ServiceNames) == 0 || check.err != nil {
		return
	}
	check.that(p.Backend == BackendDocker, "services", "need the Docker backend: with %s, a block's connections do not pass through Countersign, so it cannot hold the credential or apply the rules", p.Backend)
	check.that(len(p.Submitters) > 0, "submitters", `must list the agents that may use the profile's services, as in submitters = ["analyst"]`)
	check.that(len(p.ServiceNames) <= maxServices, "services", "can list at most %d", maxServices)
	for _, name := range p.ServiceNames {
		s := c.Services[name]
		if check.that(s != nil, "services", "has %.80q, and there is no [services.%[1]s]", name); s == nil {
			return
		}
		for _, other := range p.Services {
			scheme := func(url string) string { return strings.TrimSuffix(url[:strings.Index(url, ":")], "ql") }
			check.that(s.Describe().Variable != other.Describe().Variable && s.URL != other.URL && (s.Destination() != other.Destination() || scheme(s.URL) == scheme(other.URL)),
				"services", "has %s and %s, which a block could not tell apart", other.Name, name)
		}
		p.Services = append(p.Services, s)
	}
}

// Admits reports whether an agent may use the profile. No two tokens' names differ only in case.
func (p *Profile) Admits(submitter string) bool {
	return len(p.Submitters) == 0 || slices.ContainsFunc(p.Submitters, func(name string) bool { return strings.EqualFold(name, submitter) })
}
