package payload

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/countersign/countersign/signals"
)

// ApproversMemoKey is where a block's memo holds its signals.Approvers, if it has any.
const ApproversMemoKey = "countersign-approvers"

// ApprovalRule is a profile's rule on who approves. The zero value takes one approval, from any overseer.
//
// It is no part of the digest, so that an operator can add a person without ending the blocks that wait.
type ApprovalRule struct {
	Allowed []string `json:"allowed,omitempty"`
	Needed  int      `json:"needed,omitempty"`
	// RestoredAt is when the host was restored from a backup, if it was. An older approval may have been used since the backup.
	RestoredAt time.Time `json:"restored_at,omitzero"`
}

// Describe returns the rule as callers see it, with the given approvals. It is nil for the zero rule.
func (r ApprovalRule) Describe(approvals []Decision) *signals.Approvers {
	if len(r.Allowed) == 0 && r.Needed <= 1 {
		return nil
	}
	described := &signals.Approvers{Allowed: r.Allowed, Needed: max(r.Needed, 1)}
	for _, d := range approvals {
		described.ApprovedBy = append(described.ApprovedBy, d.Signature.Name)
	}
	return described
}

// Count returns those of a block's verified approvals that count, in order, and reports whether they are enough.
func (r ApprovalRule) Count(submitter string, approvals []Decision) (counted []Decision, enough bool) {
	needed := max(r.Needed, 1)
	for _, d := range approvals {
		if len(counted) < needed && MayApprove(r.Describe(counted), submitter, d.Signature.Name, d.Groups...) == nil {
			counted = append(counted, d)
		}
	}
	beforeRestore := func(d Decision) bool { return d.Signature.At.Before(r.RestoredAt) }
	// If all were given before the restore, the host ends the block as one that may have run.
	if len(counted) < needed || !beforeRestore(counted[needed-1]) {
		counted = slices.DeleteFunc(counted, beforeRestore)
	}
	return counted, len(counted) == needed
}

// Acts lists some approvals, and a denial if that is not nil.
func Acts(approvals []Decision, denial *Decision) (acts []signals.Act) {
	for _, d := range approvals {
		acts = append(acts, signals.Act{By: d.Signature.Name, Act: "approved", Reason: d.Reason, At: d.Signature.At})
	}
	if denial != nil {
		acts = append(acts, signals.Act{By: denial.Signature.Name, Act: "denied", Reason: denial.Reason, At: denial.Signature.At})
	}
	return acts
}

// ListedGroups returns those of a person's groups that are among some approvers.
func ListedGroups(a *signals.Approvers, groups []string) []string {
	return slices.DeleteFunc(slices.Clone(groups), func(group string) bool { return a == nil || !slices.Contains(a.Allowed, signals.GroupPrefix+group) })
}

// MayApprove says why a person's approval would not count for a block, or returns nil if it would.
// Someone who has groups is listed only through those, since they may have chosen their own name.
func MayApprove(a *signals.Approvers, submitter, person string, groups ...string) error {
	isPerson := func(name string) bool { return strings.EqualFold(name, person) } // no two tokens' names differ only in case
	switch {
	case person == submitter:
		return fmt.Errorf("%s submitted the block, and so may not approve it: ask another overseer", person)
	case a == nil:
		return nil
	case len(a.Allowed) > 0 && len(ListedGroups(a, groups)) == 0 && (len(groups) > 0 || !slices.ContainsFunc(a.Allowed, isPerson)):
		return fmt.Errorf("%s is not one of this profile's approvers: ask %s", person, strings.Join(a.Allowed, " or "))
	case slices.ContainsFunc(a.ApprovedBy, isPerson):
		return fmt.Errorf("%s has approved the block already, and it needs %d different people", person, a.Needed)
	}
	return nil
}
