// Package embedded runs a Temporal server in this process, on SQLite.
//
// It is the only package that imports the server, which takes minutes to build.
package embedded

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	"go.temporal.io/server/common/authorization"
	"go.temporal.io/server/common/cluster"
	"go.temporal.io/server/common/config"
	"go.temporal.io/server/common/dynamicconfig"
	serverlog "go.temporal.io/server/common/log"
	"go.temporal.io/server/common/membership/static"
	"go.temporal.io/server/common/metrics"
	"go.temporal.io/server/common/primitives"
	"go.temporal.io/server/temporal"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/countersign/countersign/internal/datadir/sqlitedb"
	"github.com/countersign/countersign/internal/logging"
)

// Namespace is the server's one namespace. It is the one that Temporal's tools use unless told otherwise.
const Namespace = "default"

// Folder is the name of the server's folder in the data directory.
const Folder = "temporal"

const (
	clusterName = "active"
	loopback    = "127.0.0.1"
)

// Server is a running Temporal server. All its ports take mTLS only, since the
// internal ones have no other protection and loopback does not keep out an agent.
type Server struct {
	// Address and TLS reach the frontend, behind the door.
	Address string
	TLS     *tls.Config

	dir    string
	server temporal.Server
	level  zap.AtomicLevel
}

// Start runs a server on the files in dir, which the caller has locked.
func Start(dir string, retention time.Duration, log *zap.Logger) (*Server, error) {
	stores, err := openStores(dir, retention, log)
	if err != nil {
		return nil, err
	}
	rootTLS, clientTLS, err := newCredentials(dir)
	if err != nil {
		return nil, fmt.Errorf("make the embedded server's certificate: %w", err)
	}
	names := []primitives.ServiceName{primitives.FrontendService, primitives.HistoryService, primitives.MatchingService}
	ports, err := freePorts(len(names))
	if err != nil {
		return nil, err
	}
	services, hosts := map[string]config.Service{}, map[primitives.ServiceName]static.Hosts{}
	var run []string
	for i, name := range names {
		run = append(run, string(name))
		services[string(name)] = config.Service{RPC: config.RPC{GRPCPort: ports[i], BindOnIP: loopback}}
		hosts[name] = static.SingleLocalHost(net.JoinHostPort(loopback, strconv.Itoa(ports[i])))
	}
	// The system worker is not run: Countersign needs none of its batch jobs and scanners.
	// It must still have an address, which nothing dials.
	hosts[primitives.WorkerService] = hosts[primitives.FrontendService]
	s := &Server{Address: hosts[primitives.FrontendService].Self, TLS: clientTLS, dir: dir, level: zap.NewAtomicLevel()}

	log = logging.Quiet(log, "temporal", zapcore.ErrorLevel)
	s.level.SetLevel(max(log.Level(), zapcore.InfoLevel))
	s.server, err = temporal.NewServer(
		temporal.WithConfig(&config.Config{
			Global:      config.Global{Membership: config.Membership{BroadcastAddress: loopback}, TLS: rootTLS},
			Persistence: stores,
			Services:    services,
			ClusterMetadata: &cluster.Config{
				FailoverVersionIncrement: 10, MasterClusterName: clusterName, CurrentClusterName: clusterName,
				ClusterInformation: map[string]cluster.ClusterInformation{clusterName: {Enabled: true, InitialFailoverVersion: 1, RPCAddress: s.Address}},
			},
			DCRedirectionPolicy: config.DCRedirectionPolicy{Policy: "noop"},
			PublicClient:        config.PublicClient{HostPort: s.Address},
		}),
		temporal.ForServices(run),
		temporal.WithStaticHosts(hosts),
		temporal.WithDynamicConfigClient(settings()),
		temporal.WithLogger(serverlog.NewZapLogger(log.WithOptions(zap.IncreaseLevel(s.level)))),
		temporal.WithCustomMetricsHandler(metrics.NoopMetricsHandler),
		temporal.WithAuthorizer(authorization.NewNoopAuthorizer()),
		temporal.WithClaimMapper(func(*config.Config) authorization.ClaimMapper { return authorization.NewNoopClaimMapper() }),
	)
	if err == nil {
		err = s.server.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("start the embedded Temporal server: %w", err)
	}
	return s, nil
}

// Stop stops the server.
func (s *Server) Stop() error {
	s.level.SetLevel(zapcore.FatalLevel) // its services complain as each other goes away
	err := s.server.Stop()
	// Temporal never closes its databases. Without this, whoever copied or kept only the .db files would lose the latest workflows.
	for _, path := range Databases(s.dir) {
		_ = sqlitedb.EmptyLog(path) // failing that, the log is still there for the next start
	}
	return err
}

// settings suit one host, one namespace and one SQLite file.
func settings() dynamicconfig.StaticClient {
	return dynamicconfig.StaticClient{
		// No connection to anywhere that was not configured.
		dynamicconfig.EnableServerVersionCheck.Key(): false,

		dynamicconfig.MatchingNumTaskqueueReadPartitions.Key():  1,
		dynamicconfig.MatchingNumTaskqueueWritePartitions.Key(): 1,
		// At the default of 20, each step of a workflow waits for the next poll.
		dynamicconfig.TransferProcessorMaxPollRPS.Key():   2000,
		dynamicconfig.VisibilityProcessorMaxPollRPS.Key(): 20,
		// The default of 512 suits a database that takes many writers. Here each would only hold a stack.
		dynamicconfig.TransferProcessorSchedulerWorkerCount.Key():    16,
		dynamicconfig.TimerProcessorSchedulerWorkerCount.Key():       8,
		dynamicconfig.VisibilityProcessorSchedulerWorkerCount.Key():  2,
		dynamicconfig.MemoryTimerProcessorSchedulerWorkerCount.Key(): 2,
		dynamicconfig.ArchivalProcessorSchedulerWorkerCount.Key():    1,
		// Memory must not grow with the blocks that wait or have ended.
		dynamicconfig.HistoryCacheHostLevelMaxSize.Key(): 1000,
		// No payload is kept elsewhere, and looking for one takes a walk through every event.
		dynamicconfig.ExternalPayloadsEnabled.Key(): false,
		// Events pass between the services as they are stored.
		dynamicconfig.SendRawHistoryBetweenInternalServices.Key(): true,

		dynamicconfig.FrontendMaxNamespaceVisibilityRPSPerInstance.Key():        30,
		dynamicconfig.FrontendMaxNamespaceRPSPerInstance.Key():                  20_000,
		dynamicconfig.FrontendRPS.Key():                                         20_000,
		dynamicconfig.FrontendMaxConcurrentLongRunningRequestsPerInstance.Key(): 20_000,
	}
}

// freePorts holds each port until it has them all, so that they differ.
func freePorts(count int) (ports []int, err error) {
	for range count {
		listener, listenErr := net.Listen("tcp", net.JoinHostPort(loopback, "0"))
		if listenErr != nil {
			return nil, fmt.Errorf("find a free port: %w", listenErr)
		}
		defer func() { err = errors.Join(err, listener.Close()) }()
		ports = append(ports, listener.Addr().(*net.TCPAddr).Port)
	}
	return ports, nil
}
