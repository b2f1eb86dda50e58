package cli

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/server/notify"
)

func (a *app) notifyCommand() *cobra.Command {
	return parent("notify", "Try the notifications", command("test", "Send a test message to each [[notify]] table of the configuration", 0, 0, a.testNotifications))
}

func (a *app) testNotifications(ctx context.Context, _ []string) error {
	c, err := a.loadConfig()
	if err != nil {
		return err
	} else if len(c.Notify) == 0 {
		return fmt.Errorf("%s has no [[notify]] table: see docs/notifications.md", cmp.Or(a.configPath(), a.dir.Path(config.FileName)))
	}
	server, _ := a.dir.Server()
	base := cmp.Or(c.PublicURL, server.Address, "http://"+defaultListen)
	if c.PublicURL == "" {
		note("The links lead to %s. To open them on another device, set public_url.", base)
	}
	d := &doctor{app: a}
	d.checkNotifiedProfiles(c)
	for i, place := range c.Notify {
		d.report(fmt.Sprintf("notify %d (%s)", i+1, place.Format), "the message was accepted", notify.Test(ctx, place, base))
	}
	return d.exit
}
