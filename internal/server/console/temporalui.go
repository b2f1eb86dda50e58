package console

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"io/fs"
	"net/http"
	"strings"

	"github.com/labstack/echo/v4"
	"github.com/temporalio/ui-server/v2/server/api"
	"github.com/temporalio/ui-server/v2/server/config"
	"github.com/temporalio/ui-server/v2/server/route"
	"github.com/temporalio/ui-server/v2/ui"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

// TemporalUI serves Temporal's own Web UI from the root, since under a prefix it drops its content security policy.
//
// The UI has no token and no socket. Each of its calls goes to the door in this
// process, as the caller in the request's context. That covers its raw-history
// route too, which its API middleware does not.
func TemporalUI(door grpc.ClientConnInterface, namespace string) (http.Handler, error) {
	conn, err := grpc.NewClient("passthrough:///door", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithUnaryInterceptor(func(ctx context.Context, method string, request, reply any, _ *grpc.ClientConn, _ grpc.UnaryInvoker, _ ...grpc.CallOption) error {
			return door.Invoke(ctx, method, request, reply)
		}))
	if err != nil {
		return nil, err
	}
	// These only hide buttons. The door enforces the restrictions.
	settings, err := config.NewConfigProviderWithRefresh(&config.Config{
		TemporalGRPCAddress: "door", DefaultNamespace: namespace, DisableNewsFetch: true,
		WorkflowTerminateDisabled: true, WorkflowResetDisabled: true, WorkflowPauseDisabled: true, WorkflowUpdateDisabled: true,
		BatchActionsDisabled: true, StartWorkflowDisabled: true, ActivityCommandsDisabled: true,
	})
	if err != nil {
		return nil, err
	}
	assets, err := ui.Assets()
	if err == nil {
		assets, err = fs.Sub(assets, "local")
	}
	if err != nil {
		return nil, err
	}
	index, err := indexWithScript(assets)
	if err != nil {
		return nil, err
	}
	e := echo.New()
	calls := e.Group("/api/v1")
	calls.GET("/settings", api.GetSettings(settings))
	calls.GET(api.WorkflowRawHistoryUrl, api.WorkflowRawHistoryHandler(workflowservice.NewWorkflowServiceClient(door)))
	calls.Match([]string{http.MethodGet, http.MethodPost}, "/*", api.TemporalAPIHandler(settings, nil, conn))
	route.SetRenderRoute(e, "")
	if err := route.SetUIRoutes(e, "", assets); err != nil {
		return nil, err
	}
	e.GET("/*", func(c echo.Context) error { return c.HTML(http.StatusOK, index) })
	return e, nil
}

// indexWithScript returns the UI's page with one more script, which its content security policy allows by its hash.
func indexWithScript(assets fs.FS) (string, error) {
	index, err := fs.ReadFile(assets, "index.html")
	if err != nil {
		return "", err
	}
	script, err := files.ReadFile("assets/temporal.js")
	sum := sha256.Sum256(script)
	return strings.NewReplacer(
		"script-src ", "script-src 'sha256-"+base64.StdEncoding.EncodeToString(sum[:])+"' ",
		"</head>", "<script>"+string(script)+"</script></head>",
	).Replace(string(index)), err
}
