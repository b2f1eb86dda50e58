package e2e

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	sdk "go.temporal.io/sdk/client"
	"go.temporal.io/server/common/authorization"
	servercluster "go.temporal.io/server/common/cluster"
	serverconfig "go.temporal.io/server/common/config"
	"go.temporal.io/server/common/dynamicconfig"
	serverlog "go.temporal.io/server/common/log"
	"go.temporal.io/server/common/membership/static"
	"go.temporal.io/server/common/persistence/sql/sqlplugin/postgresql"
	"go.temporal.io/server/common/primitives"
	"go.temporal.io/server/schema"
	versions "go.temporal.io/server/schema/postgresql/v12"
	temporalserver "go.temporal.io/server/temporal"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/countersign/countersign/internal/logging"
	"github.com/countersign/countersign/internal/testing/testenv"
)

const (
	clusterNamespace = "team.a1b2c"
	clusterAPIKey    = "the-test-cluster's-api-key"
)

// temporalCluster is a Temporal server in a process of its own, on PostgreSQL, with its stock limits.
// A client needs both its certificate and its API key.
type temporalCluster struct {
	t        *testing.T
	postgres *testenv.Postgres
	// addresses are those of the frontend, history and matching.
	addresses []string
	pem, log  string
	process   *exec.Cmd
	admin     sdk.Client
}

func startTemporalCluster(t *testing.T) *temporalCluster {
	dir := t.TempDir()
	c := &temporalCluster{t: t, postgres: testenv.StartPostgres(t), pem: filepath.Join(dir, "cluster.pem"), log: filepath.Join(dir, "log")}
	for database, version := range map[string]string{"temporal": versions.Version, "visibility": versions.VisibilityVersion} {
		tables, err := fs.ReadFile(schema.Assets(), "postgresql/v12/"+database+"/schema.sql")
		require.NoError(t, err)
		c.postgres.Exec("postgres", "CREATE DATABASE "+database)
		c.postgres.Exec(database, fmt.Sprintf("%s; CREATE TABLE schema_version AS SELECT 0 version_partition, '%s' db_name, '%s' curr_version", tables, database, version))
	}
	for range 3 {
		c.addresses = append(c.addresses, testenv.FreeAddress(t))
	}
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "temporal.test"}, DNSNames: []string{"temporal.test"}, NotAfter: time.Now().AddDate(1, 0, 0), IsCA: true, BasicConstraintsValid: true}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(t, err)
	both := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	require.NoError(t, os.WriteFile(c.pem, both, 0o600))

	pair, err := tls.X509KeyPair(both, both)
	require.NoError(t, err)
	settings := &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: x509.NewCertPool(), ServerName: "temporal.test"}
	settings.RootCAs.AddCert(pair.Leaf)
	c.admin, err = sdk.NewLazyClient(sdk.Options{
		HostPort: c.addresses[0], Namespace: clusterNamespace, Credentials: sdk.NewAPIKeyStaticCredentials(clusterAPIKey),
		ConnectionOptions: sdk.ConnectionOptions{TLS: settings}, Logger: logging.SDK(zap.NewNop()),
	})
	require.NoError(t, err)
	t.Cleanup(func() {
		c.admin.Close()
		if c.crash(); t.Failed() {
			log, _ := os.ReadFile(c.log)
			t.Logf("the end of Temporal's log:\n%s", log[max(len(log)-3000, 0):])
		}
	})
	c.start()
	_, err = c.admin.WorkflowService().RegisterNamespace(t.Context(), &workflowservice.RegisterNamespaceRequest{Namespace: clusterNamespace, WorkflowExecutionRetentionPeriod: durationpb.New(72 * time.Hour)})
	require.NoError(t, err)
	testenv.Eventually(t, "the namespace can be used", func() bool {
		_, err := c.admin.CountWorkflow(t.Context(), &workflowservice.CountWorkflowExecutionsRequest{})
		return err == nil
	})
	return c
}

// env is how Temporal's tools are told of the cluster, but for its address.
func (c *temporalCluster) env() []string {
	return []string{
		"TEMPORAL_NAMESPACE=" + clusterNamespace, "TEMPORAL_API_KEY=" + clusterAPIKey, "TEMPORAL_TLS_SERVER_NAME=temporal.test", "TEMPORAL_CONFIG_FILE=" + os.DevNull,
		"TEMPORAL_TLS_CLIENT_CERT_PATH=" + c.pem, "TEMPORAL_TLS_CLIENT_KEY_PATH=" + c.pem, "TEMPORAL_TLS_SERVER_CA_CERT_PATH=" + c.pem,
	}
}

func (c *temporalCluster) start() {
	log, err := os.OpenFile(c.log, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	require.NoError(c.t, err)
	defer log.Close()
	c.process = exec.Command("temporal-on-postgres", append([]string{c.postgres.Address, c.pem}, c.addresses...)...)
	c.process.Stdout, c.process.Stderr = log, log
	require.NoError(c.t, c.process.Start())
	testenv.Eventually(c.t, "Temporal answers", func() bool {
		_, err := c.admin.WorkflowService().GetClusterInfo(c.t.Context(), &workflowservice.GetClusterInfoRequest{})
		return err == nil
	})
}

func (c *temporalCluster) crash() {
	if c.process != nil {
		_ = c.process.Process.Kill()
		_ = c.process.Wait()
		c.process = nil
	}
}

// temporalOnPostgres is the command "temporal-on-postgres DATABASE PEM FRONTEND HISTORY MATCHING".
func temporalOnPostgres() {
	database, pemFile, addresses := os.Args[1], os.Args[2], os.Args[3:]
	store := func(name string) serverconfig.DataStore {
		return serverconfig.DataStore{SQL: &serverconfig.SQL{PluginName: postgresql.PluginName, DatabaseName: name, ConnectAddr: database, ConnectProtocol: "tcp", User: "postgres", MaxConns: 8, MaxIdleConns: 8}}
	}
	group := serverconfig.GroupTLS{
		Server: serverconfig.ServerTLS{CertFile: pemFile, KeyFile: pemFile, ClientCAFiles: []string{pemFile}, RequireClientAuth: true},
		Client: serverconfig.ClientTLS{RootCAFiles: []string{pemFile}, ServerName: "temporal.test"},
	}
	names := []string{string(primitives.FrontendService), string(primitives.HistoryService), string(primitives.MatchingService)}
	services, hosts := map[string]serverconfig.Service{}, map[primitives.ServiceName]static.Hosts{primitives.WorkerService: static.SingleLocalHost(addresses[0])}
	for i, name := range names {
		port, _ := strconv.Atoi(strings.TrimPrefix(addresses[i], "127.0.0.1:"))
		services[name], hosts[primitives.ServiceName(name)] = serverconfig.Service{RPC: serverconfig.RPC{GRPCPort: port, BindOnIP: "127.0.0.1"}}, static.SingleLocalHost(addresses[i])
	}
	server, err := temporalserver.NewServer(
		temporalserver.WithConfig(&serverconfig.Config{
			Global:   serverconfig.Global{Membership: serverconfig.Membership{BroadcastAddress: "127.0.0.1"}, TLS: serverconfig.RootTLS{Internode: group, Frontend: group}},
			Services: services, PublicClient: serverconfig.PublicClient{HostPort: addresses[0]},
			Persistence: serverconfig.Persistence{
				DefaultStore: "temporal", VisibilityStore: "visibility", NumHistoryShards: 4,
				DataStores: map[string]serverconfig.DataStore{"temporal": store("temporal"), "visibility": store("visibility")},
			},
			ClusterMetadata: &servercluster.Config{
				FailoverVersionIncrement: 10, MasterClusterName: "active", CurrentClusterName: "active",
				ClusterInformation: map[string]servercluster.ClusterInformation{"active": {Enabled: true, InitialFailoverVersion: 1, RPCAddress: addresses[0]}},
			},
		}),
		temporalserver.ForServices(names), temporalserver.WithStaticHosts(hosts), temporalserver.InterruptOn(temporalserver.InterruptCh()),
		temporalserver.WithDynamicConfigClient(dynamicconfig.StaticClient{dynamicconfig.EnableServerVersionCheck.Key(): false}),
		temporalserver.WithLogger(serverlog.NewZapLogger(serverlog.BuildZapLogger(serverlog.Config{Level: "error"}))),
		temporalserver.WithAuthorizer(authorization.NewNoopAuthorizer()),
		temporalserver.WithChainedFrontendGrpcInterceptors(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
			// The server's calls to itself have no key, and alone lack the header by which Temporal Cloud routes.
			key, routed := metadata.ValueFromIncomingContext(ctx, "authorization"), metadata.ValueFromIncomingContext(ctx, "temporal-namespace")
			if len(key)+len(routed) > 0 && !slices.Contains(key, "Bearer "+clusterAPIKey) {
				return nil, serviceerror.NewPermissionDenied("wrong API key", "")
			}
			return handle(ctx, request)
		}),
	)
	if err == nil {
		err = server.Start()
	}
	if err != nil {
		panic(err)
	}
}
