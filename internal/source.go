// Package internal holds the source of the guest, the program that runs inside each sandbox, so that it can be built offline.
package internal

import "embed"

// GuestSource has the guest's packages and the two that it shares with the host, by their paths in this folder.
//
//go:embed guest/agent/*.go guest/main/*.go guest/protocol/*.go outcome/*.go tree/*.go
var GuestSource embed.FS
