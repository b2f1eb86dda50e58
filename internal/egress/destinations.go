package egress

import (
	"fmt"
	"slices"
	"strings"

	"github.com/countersign/countersign/signals"
)

const maxDestinations = 5

// ForbiddenDestinations names the hosts in a block's effects that would halt its submitter if the code connected to them.
func ForbiddenDestinations(b signals.Block) (hosts []string) {
	if b.Sandbox == nil || !b.Sandbox.Watched || slices.Contains(b.Sandbox.Egress, "*") {
		return nil
	}
	var policy Policy
	for _, allowed := range b.Sandbox.Destinations() {
		if rule, err := ParseRule(allowed); err == nil {
			policy.Rules = append(policy.Rules, rule)
		}
	}
	for _, e := range b.Effects {
		d, err := ParseDestination(e.Target)
		name := strings.TrimSuffix(strings.TrimSuffix(e.Target, ":443"), ":80")
		if e.Kind == signals.EffectConnects && err == nil && !policy.Allows(d) && len(hosts) < maxDestinations && !slices.Contains(hosts, name) {
			hosts = append(hosts, name)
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
	if reachable := b.Sandbox.Destinations(); len(reachable) > 0 {
		allowed = "can reach only " + strings.Join(reachable, ", ")
	}
	return fmt.Sprintf("This would connect to %s, and that would halt you. The sandbox %s. Do without it, or ask the user to upload what you need.", strings.Join(hosts, " and "), allowed)
}
