package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/logging"
	"github.com/countersign/countersign/internal/runner/session"
	"github.com/countersign/countersign/internal/server"
	"github.com/countersign/countersign/internal/server/signon"
	"github.com/countersign/countersign/internal/workspace"
	"github.com/countersign/countersign/signals"
	"github.com/countersign/countersign/worker"
)

// doctor prints each finding as it is made.
type doctor struct {
	*app
	temporalAddress string
	// exit is the command's result, which is an exit code once a check has failed.
	exit error
}

func (d *doctor) report(check, detail string, err error) {
	mark := "ok  "
	if err != nil {
		d.exit, mark, detail = exitCode(1), "FAIL", d.secrets.String(err.Error())
	}
	_ = d.print(map[string]any{"check": check, "ok": err == nil, "detail": detail}, "%s  %-16s  %s", mark, check, detail)
}

// warn reports a danger that keeps nothing from working.
func (d *doctor) warn(check, detail string) {
	_ = d.print(map[string]any{"check": check, "ok": true, "warning": true, "detail": detail}, "WARN  %-16s  %s", check, detail)
}

func (a *app) doctorCommand() *cobra.Command {
	d := &doctor{app: a}
	cmd := command("doctor", "Check the configuration and what it would end, the data directory, each profile and the server", 0, 0, func(ctx context.Context, _ []string) error {
		if err := checkCanServe(); err != nil && os.Getenv("COUNTERSIGN_ADDRESS") == "" {
			return err
		} else if os.Getenv("COUNTERSIGN_ADDRESS") == "" {
			d.checkData(ctx)
			path := a.configPath()
			c, err := config.Load(path, os.Getenv("COUNTERSIGN_IMAGE"))
			if d.report("configuration", cmp.Or(path, "no file, so the defaults"), err); err == nil && a.dir.Use() != datadir.Cluster {
				d.checkStore(c)
				d.checkProfiles(ctx, c)
				d.checkWaiting(ctx, c)
				d.checkApprovers(c)
			}
		}
		if a.dir.Use() != datadir.Worker || os.Getenv("COUNTERSIGN_ADDRESS") != "" {
			d.checkServer(ctx)
		}
		d.checkAgents()
		return d.exit
	})
	cmd.Flags().StringVar(&d.temporalAddress, "temporal-address", "", "on a worker's host, host:port of the Temporal cluster (TEMPORAL_ADDRESS)")
	return cmd
}

// checkWaiting names what a start with the configuration would end.
func (d *doctor) checkWaiting(ctx context.Context, c *config.Config) {
	blocks, sessions, err := server.Outdated(ctx, server.Options{Dir: d.dir, Config: c, TemporalAddress: d.temporalAddress, Secrets: &d.secrets, Log: zap.NewNop()})
	if errors.Is(err, server.ErrNotChecked) {
		d.warn("waiting blocks", err.Error())
	} else if err != nil || len(blocks) == 0 {
		d.report("waiting blocks", "this configuration ends none", err)
	}
	for _, b := range blocks {
		if c.Profiles[b.Profile] == nil {
			d.report("waiting block", "", fmt.Errorf("this configuration would end %s, from %s, since it removes the profile %s: have it decided first", b.ID, b.Submitter, b.Profile))
		} else {
			d.report("waiting block", fmt.Sprintf("%s, from %s, would get a new digest and lose any approval, since this configuration changes the profile %s", b.ID, b.Submitter, b.Profile), nil)
		}
	}
	for _, name := range sessions {
		d.report("session", "", fmt.Errorf("with this configuration nothing more could run in the session %s", name))
	}
}

// checkApprovers finds the names in a configuration that would leave a block waiting in vain, or nobody told of it.
func (d *doctor) checkApprovers(c *config.Config) {
	tokens, err := auth.OpenTokens(d.dir).Known()
	if err != nil { // a worker has none, and a new directory none yet
		return
	}
	tokens = slices.DeleteFunc(tokens, func(t auth.Token) bool { return !t.Has(auth.Overseer) || t.Expired() || t.Subject != "" })
	for _, name := range c.ProfileNames() {
		p := c.Profiles[name]
		for _, person := range p.Approvers {
			if signals.IsGroup(person) && c.OIDC == nil {
				d.warn("approvers", fmt.Sprintf("the profile %s lists %s, and there is no [oidc] table", name, person))
			} else if !signals.IsGroup(person) && !slices.ContainsFunc(tokens, func(t auth.Token) bool { return strings.EqualFold(t.Name, person) }) {
				d.warn("approvers", fmt.Sprintf("the profile %s lists %s, who has no overseer's token: run `countersign token add %[2]s --role overseer`", name, person))
			}
		}
		if len(p.Approvers) == 0 && c.OIDC == nil && *p.Approvals > len(tokens) {
			d.warn("approvers", fmt.Sprintf("the profile %s needs %s, and there are tokens for %s: add one for each person", name, display.Count(*p.Approvals, "approval"), display.Count(len(tokens), "overseer")))
		}
	}
	if d.checkNotifiedProfiles(c); c.OIDC != nil {
		_, _, err := signon.Begin(context.Background(), c.OIDC, "")
		d.report("sign-in", "the provider answers, and must allow the redirect to "+cmp.Or(c.PublicURL, "http://"+defaultListen)+signon.CallbackPath, err)
	}
}

// checkNotifiedProfiles only warns, since in a cluster the profiles are in the workers' configurations.
func (d *doctor) checkNotifiedProfiles(c *config.Config) {
	for i, place := range c.Notify {
		for _, name := range place.Profiles {
			if c.Profiles[name] == nil {
				d.warn("notifications", fmt.Sprintf("[[notify]] number %d names the profile %s, which does not exist", i+1, name))
			}
		}
	}
}

func (d *doctor) checkData(ctx context.Context) {
	err := d.dir.Check()
	if errors.Is(err, fs.ErrNotExist) {
		d.report("data directory", string(d.dir)+" (made on first use)", nil)
		return
	}
	d.report("data directory", string(d.dir), err)
	problems := server.CheckStorage(ctx, d.dir)
	for _, problem := range problems {
		d.report("storage", "", problem)
	}
	if len(problems) == 0 {
		d.report("storage", "the databases are whole, and their disk has room", nil)
	}
}

func (d *doctor) checkStore(c *config.Config) {
	quota := c.CheckpointQuota.Bytes
	store, err := workspace.Open(d.dir, quota)
	usage := fmt.Sprintf("%s of %s is used", display.Bytes(store.Used()), display.Bytes(quota))
	if err == nil && store.Used() > quota/10*9 {
		err = fmt.Errorf("%s, and sessions whose files do not fit cannot sleep: close some, as `countersign session prune` does, or raise checkpoint_quota", usage)
	}
	d.report("checkpoints", usage, err)
	for _, damage := range session.CheckStore(d.dir) {
		d.report("checkpoints", "", damage)
	}
	if orphans, _ := d.orphans(); len(orphans) > 0 { // a ledger that cannot be read has been reported
		d.warn("orphans", fmt.Sprintf("the files of %s that ended without being closed are kept: see `countersign orphans`", display.Count(len(orphans), "session")))
	}
}

// backendOptions are for a command that uses the backends by itself, apart from any server's sandboxes.
func (a *app) backendOptions(c *config.Config) worker.BackendOptions {
	return worker.BackendOptions{
		Config: c, Dir: a.dir, HostID: "doctor", HostSecret: []byte(rand.Text()), Secrets: &a.secrets, AllowUnsandboxed: true,
		Log: logging.New(io.Discard, zap.InfoLevel, true, &a.secrets).WithOptions(zap.Hooks(showPull)),
	}
}

func (d *doctor) checkProfiles(ctx context.Context, c *config.Config) {
	options := d.backendOptions(c)
	backends, err := worker.NewBackends(options)
	if err != nil {
		d.report("profiles", "", err)
		return
	}
	var engineChecked bool
	var engineErr error
	for _, name := range c.ProfileNames() {
		p := c.Profiles[name]
		if p.Backend == config.BackendDocker && !engineChecked {
			var version string
			version, engineErr = options.Engine().Version(ctx)
			engineChecked = true
			d.report("docker", version, engineErr)
		}
		for _, s := range p.Services {
			brief, cancel := context.WithTimeout(ctx, 20*time.Second)
			found, err := p.Settings().Egress.Try(brief, s)
			cancel()
			d.report("service "+s.Name, "in the profile "+name+", "+found, err)
		}
		if p.Backend == config.BackendDocker && engineErr != nil {
			continue
		}
		image, err := backends[name].Resolve(ctx)
		d.report("profile "+name, fmt.Sprintf("%s runs %s", cmp.Or(p.SandboxImage(), p.Backend), strings.Join(image.Languages, ", ")), err)
		if tried, ok := backends[name].(interface{ MountProblems() []string }); ok {
			for _, problem := range tried.MountProblems() {
				d.report("mount "+name, "", errors.New(problem))
			}
		}
		if pool, ok := backends[name].(interface {
			VerifyEgress(context.Context) (string, error)
		}); ok && err == nil {
			detail, err := pool.VerifyEgress(ctx)
			d.report("egress "+name, detail, err)
		}
	}
}

func (d *doctor) checkServer(ctx context.Context) {
	c, err := d.dial(auth.Operator)
	if errors.Is(err, client.ErrNoServer) {
		d.report("server", "none is running: `countersign serve` starts one, and `countersign run` needs none", nil)
		return
	} else if err != nil {
		d.report("server", "", err)
		return
	}
	defer c.Close()
	me, err := c.Me(ctx)
	if d.report("server", fmt.Sprintf("%s, as %s (%s)", c.Address(), me.Name, auth.JoinRoles(me.Roles, ", ")), err); err != nil {
		return
	}
	hosts, err := c.Hosts(ctx)
	if err == nil && !slices.ContainsFunc(hosts, func(h signals.Host) bool { return h.State == signals.HostUp }) {
		err = errors.New("none takes work: mend any listed below, or start `countersign worker` on one")
	}
	if status.Code(err) != codes.PermissionDenied {
		d.report("hosts", display.Count(len(hosts), "host"), err)
	}
	for _, h := range hosts {
		if h.State == signals.HostDown {
			d.report("host", "", fmt.Errorf("%s (%s): %s", h.Name, h.ID, h.Problem))
		}
	}
	halts, err := c.Halts(ctx)
	if err != nil {
		d.report("halts", "", err)
	}
	for _, halt := range halts {
		d.report("halt", "", fmt.Errorf("the %[1]s %[2]s is halted because %[3]s: lift that with `countersign resume --%[1]s %[2]s`", halt.Scope, halt.Name, halt.Reason))
	}
}
