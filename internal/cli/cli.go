// Package cli is the countersign command.
//
// Results go to stdout, and everything meant only for a person goes to stderr.
// Text that someone else wrote passes through package display on its way to a terminal.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/secret"
)

// version is set by the linker in a release.
var version string

// app holds the flags that every command takes.
type app struct {
	data, configFile string
	json             bool

	dir     datadir.Dir
	secrets secret.Set
}

// exitCode ends the command with that code and no further message.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

// Main runs the command line and returns the exit code.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	// A later signal ends the process at once. One that follows closely does not, since timeout(1) sends each twice.
	context.AfterFunc(ctx, func() { time.AfterFunc(300*time.Millisecond, stop) })

	a := &app{}
	cmd, err := a.root().ExecuteContextC(ctx)
	if code, ok := errors.AsType[exitCode](err); ok || err == nil {
		return int(code)
	}
	if ctx.Err() != nil && errors.Is(err, context.Cause(ctx)) {
		return exitCancelled
	}
	message := err.Error()
	if s, ok := err.(interface{ GRPCStatus() *status.Status }); ok { //nolint:errorlint // only an unwrapped status error needs gRPC's prefix removed
		message = s.GRPCStatus().Message()
	}
	fmt.Fprintln(os.Stderr, "countersign:", display.Text(a.secrets.String(message)))
	if cmd.Name() == "run" || cmd.Name() == "submit" {
		return exitNotRun // a lower exit code could be mistaken for the block's own
	}
	return 1
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "countersign",
		Short: "Run AI-written code only after a person approves it, at most once, in a sandbox",
		Example: `  countersign run script.py        ask on this terminal, then run it
  countersign serve                keep a server up for agents and overseers`,
		SilenceUsage: true, SilenceErrors: true,
		PersistentPreRunE: func(*cobra.Command, []string) (err error) {
			a.dir, err = datadir.Find(cmp.Or(a.data, os.Getenv("COUNTERSIGN_DATA")))
			return err
		},
	}
	flags := root.PersistentFlags()
	flags.StringVar(&a.data, "data", "", "data directory (COUNTERSIGN_DATA; default ~/.local/share/countersign)")
	flags.StringVar(&a.configFile, "config", "", "configuration file (COUNTERSIGN_CONFIG; default countersign.toml in the data directory)")
	flags.BoolVar(&a.json, "json", false, "print one JSON object per line")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w: see `%s --help`", err, cmd.CommandPath())
	})

	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, command := range commands {
			command.GroupID = title
			root.AddCommand(command)
		}
	}
	group("Run code:", a.runCommand(), a.submitCommand(), a.outputCommand(), a.cancelCommand(), a.sessionCommand(), a.filesCommand(), a.diffCommand(), a.undoCommand(), a.profilesCommand(), a.mcpCommand())
	group("Oversee:", a.reviewCommand(), a.openCommand(), a.loginCommand(), a.logoutCommand(), a.listCommand(), a.showCommand(), a.approveCommand(), a.denyCommand())
	group("Operate:", a.serveCommand(), a.workerCommand(), a.reloadCommand(), a.hostsCommand(), a.usageCommand(), a.alertsCommand(), a.haltsCommand(), a.haltCommand(), a.resumeCommand(), a.notifyCommand(),
		a.tokenCommand(), a.keyCommand(), a.auditCommand(), a.backupCommand(), a.restoreCommand(), a.orphansCommand(), a.rebindCommand(), a.doctorCommand())
	root.AddCommand(a.versionCommand())
	return root
}

// command makes a command that takes from minArgs to maxArgs arguments.
func command(use, short string, minArgs, maxArgs int, run func(ctx context.Context, args []string) error) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) < minArgs || len(args) > maxArgs {
				return fmt.Errorf("usage: %s", cmd.UseLine())
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error { return run(cmd.Context(), args) },
	}
}

// parent makes a command that only holds others.
func parent(use, short string, children ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(children...)
	return cmd
}

// action is a command's work, given a client.
type action func(ctx context.Context, c *client.Client, args []string) error

// as runs an action with COUNTERSIGN_TOKEN or, failing that, the data directory's token for a role.
func (a *app) as(role auth.Role, do action) func(context.Context, []string) error {
	return func(ctx context.Context, args []string) error {
		c, err := a.dial(role)
		if err != nil {
			return err
		}
		defer c.Close()
		return do(ctx, c, args)
	}
}

func (a *app) target(role auth.Role) client.Target {
	return withLogin(client.Target{Address: os.Getenv("COUNTERSIGN_ADDRESS"), Dir: a.dir, Token: os.Getenv("COUNTERSIGN_TOKEN"), Role: role})
}

func (a *app) dial(role auth.Role) (*client.Client, error) { return client.Dial(a.target(role)) }

// configPath returns the configuration file's path, or "" if there is none. A file in the working directory is read
// only if it is named explicitly, since an agent may be able to write there.
func (a *app) configPath() string {
	if path := cmp.Or(a.configFile, os.Getenv("COUNTERSIGN_CONFIG")); path != "" {
		return path
	}
	if _, err := os.Lstat(a.dir.Path(config.FileName)); err == nil {
		return a.dir.Path(config.FileName)
	}
	if _, err := os.Lstat(config.FileName); err == nil {
		note("%s in this folder is not used: name it with --config, or move it to %s.", config.FileName, a.dir)
	}
	return ""
}

func (a *app) loadConfig() (*config.Config, error) {
	return config.Load(a.configPath(), os.Getenv("COUNTERSIGN_IMAGE"))
}

func currentVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" && info.Main.Version != "(devel)" {
		return cmp.Or(info.Main.Version, "devel")
	}
	return cmp.Or(version, "devel")
}

func (a *app) versionCommand() *cobra.Command {
	return command("version", "Print the version", 0, 0, func(context.Context, []string) error {
		platform := runtime.GOOS + "/" + runtime.GOARCH
		return a.print(map[string]string{"version": currentVersion(), "go": runtime.Version(), "platform": platform},
			"countersign %s (%s, %s)", currentVersion(), runtime.Version(), platform)
	})
}
