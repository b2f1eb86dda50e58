// A Python session pool for Countersign, with egress off. See docs/backends.md.
// This template has not been deployed to Azure.

@description('The name of the pool: lower-case letters and digits.')
param name string = 'countersign'

param location string = resourceGroup().location

@description('The object ID of the identity that the Countersign worker signs in as.')
param principalId string

@allowed(['ServicePrincipal', 'User', 'Group'])
param principalType string = 'ServicePrincipal'

@description('Each open session takes one, and so does each running block that has no session.')
@minValue(1)
@maxValue(600)
param maxConcurrentSessions int = 20

@description('How long an unused session lasts: the longest worker outage that sessions survive.')
@minValue(300)
@maxValue(3600)
param cooldownSeconds int = 900

@description('Lets the identity read the pool, so that `countersign doctor` can verify its egress.')
param allowVerification bool = true

var sessionExecutor = '0fb8eba5-a2bb-4abe-b1c1-49dfad359bb0'
var reader = 'acdd72a7-3385-48ef-bd42-f606fba81ae7'
var roles = allowVerification ? [sessionExecutor, reader] : [sessionExecutor]

resource pool 'Microsoft.App/sessionPools@2025-01-01' = {
  name: name
  location: location
  properties: {
    containerType: 'PythonLTS'
    poolManagementType: 'Dynamic'
    scaleConfiguration: {
      maxConcurrentSessions: maxConcurrentSessions
    }
    dynamicPoolConfiguration: {
      lifecycleConfiguration: {
        lifecycleType: 'Timed'
        cooldownPeriodInSeconds: cooldownSeconds
      }
    }
    sessionNetworkConfiguration: {
      status: 'EgressDisabled'
    }
  }
}

resource assignments 'Microsoft.Authorization/roleAssignments@2022-04-01' = [
  for role in roles: {
    name: guid(pool.id, principalId, role)
    scope: pool
    properties: {
      roleDefinitionId: subscriptionResourceId('Microsoft.Authorization/roleDefinitions', role)
      principalId: principalId
      principalType: principalType
    }
  }
]

@description('The value for azure.endpoint.')
output endpoint string = pool.properties.poolManagementEndpoint
