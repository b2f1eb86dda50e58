package azure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
)

const (
	managementURL     = "https://management.azure.com"
	managementVersion = "2025-01-01"
)

var poolPath = regexp.MustCompile(`(?i)^https://[^/]+(/subscriptions/[^/]+/resourceGroups/[^/]+)(/sessionPools/[^/]+)$`)

// VerifyEgress checks the declared egress setting against Azure Resource
// Manager, the only place that has it. Nothing else contacts that host.
func (b *backend) VerifyEgress(ctx context.Context) (detail string, err error) {
	declared := b.declared
	parts := poolPath.FindStringSubmatch(declared.Endpoint)
	if parts == nil {
		return "", errors.New("azure.endpoint does not end in /subscriptions/ID/resourceGroups/GROUP/sessionPools/POOL, so the pool cannot be looked up")
	}
	manager := *b.pool
	manager.endpoint, manager.version = managementURL, managementVersion
	manager.tokens = &tokens{credential: b.pool.tokens.credential, scope: managementURL + "/.default", secrets: b.pool.secrets}
	var pool struct {
		Properties struct {
			PoolManagementEndpoint      string
			SessionNetworkConfiguration struct{ Status string }
		}
	}
	if err := manager.call(ctx, http.MethodGet, parts[1]+"/providers/Microsoft.App"+parts[2], "", &pool); err != nil {
		return "", fmt.Errorf("read the pool from Azure Resource Manager, which needs the permission Microsoft.App/sessionPools/read: %w", err)
	}
	if actual := strings.TrimRight(pool.Properties.PoolManagementEndpoint, "/"); !strings.EqualFold(actual, declared.Endpoint) {
		return "", fmt.Errorf("the pool's management endpoint is %.300q, which is not azure.endpoint", actual)
	}
	status := cmp.Or(pool.Properties.SessionNetworkConfiguration.Status, "EgressDisabled") // Azure's default
	if !strings.EqualFold(status, "Egress"+declared.Egress) {
		return "", fmt.Errorf("azure.egress declares %q, but the pool has %.40q: change one of them", declared.Egress, status)
	}
	return "Azure confirms that the pool's egress is " + declared.Egress, nil
}
