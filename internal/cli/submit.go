package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/code"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/signals"
)

// maxInput bounds a script or reply before it is split into blocks.
const maxInput = 4 << 20

const markdown = "markdown"

// submission is the input and flags that run and submit share.
type submission struct {
	client.Request
	language, timeout string
	text              string
}

func (s *submission) addFlags(cmd *cobra.Command) {
	cmd.Long = cmd.Short + `.

FILE is a script, or Markdown (.md, or --lang markdown): an agent's whole reply,
in which each runnable fence is one block. "-" reads standard input.`
	flags := cmd.Flags()
	flags.StringVar(&s.language, "lang", "", "language, or markdown (default: from the file's extension or #! line)")
	flags.StringVar(&s.Session, "session", "", "session to run in, opened if the name is new")
	flags.StringVar(&s.Profile, "profile", "", "sandbox profile (default: the session's, or \"default\")")
	flags.StringVar(&s.timeout, "timeout", "", "time limit for each block, such as 90s (default: the profile's)")
	flags.StringVar(&s.Key, "key", "", "idempotency key: repeating the command returns the same blocks")
	flags.StringVar(&s.Origin, "origin", "", "where the code came from, shown to the overseer")
}

var (
	extensions = map[string]string{".py": "python", ".sh": "sh", ".bash": "bash", ".ps1": "pwsh", ".js": "javascript", ".md": markdown, ".markdown": markdown}
	shebang    = regexp.MustCompile(`^#!\s*\S*/(?:env\s+(?:-S\s+)?)?(python|bash|sh|pwsh)[\d.]*\b`)
)

// read loads the input, before any server is involved.
func (s *submission) read(file string) (err error) {
	if s.timeout != "" {
		if s.Timeout, err = config.ParseDuration(s.timeout); err != nil {
			return fmt.Errorf("--timeout: %w", err)
		}
	}
	if file == "-" {
		s.text, err = code.ReadText(os.Stdin, maxInput)
		if err != nil {
			err = fmt.Errorf("read standard input: %w", err)
		}
	} else {
		s.text, err = code.ReadFile(file, maxInput)
	}
	if err != nil {
		return err
	}
	detected := extensions[strings.ToLower(filepath.Ext(file))]
	if match := shebang.FindStringSubmatch(s.text); match != nil && (detected == "" || detected == "sh") {
		detected = match[1]
	}
	s.language = code.Language(cmp.Or(s.language, detected))
	switch s.language {
	case "":
		return fmt.Errorf("the language of %s is not known, and is never guessed: give --lang, such as python, sh, bash or markdown", file)
	case "md":
		s.language = markdown
	}
	return nil
}

// split turns the input into blocks.
func (s *submission) split(ctx context.Context, c *client.Client) error {
	if s.language != markdown {
		s.Blocks = []code.Block{{Language: s.language, Code: s.text}}
		return nil
	}
	tags, err := c.Tags(ctx, s.Session, s.Profile)
	if err != nil {
		return err
	}
	runnable, leftOut, err := code.ReadReply(s.text, tags)
	if err != nil {
		return err
	}
	for _, fence := range leftOut {
		note("Left out: %s.", fence)
	}
	s.Blocks = runnable
	return nil
}

func (a *app) submitCommand() *cobra.Command {
	var s submission
	cmd := command("submit FILE|-", "Submit code, and return once it awaits approval", 1, 1, a.as(auth.Orchestrator, func(ctx context.Context, c *client.Client, _ []string) error {
		if err := s.split(ctx, c); err != nil {
			return err
		}
		blocks, err := c.Submit(ctx, s.Request)
		if ctx.Err() != nil && len(blocks) == 0 && len(s.Blocks) > 1 {
			note("Interrupted before the whole batch was submitted, so none of it can be approved.")
		}
		printErr := printRows(a, blocks, "", "ID STATUS DIGEST", func(b signals.Block) []string { return []string{b.ID, string(b.Status), shortDigest(b)} })
		for _, b := range blocks {
			a.printReason(b)
		}
		return cmp.Or(err, printErr, exitFor(blocks...))
	}))
	cmd.PreRunE = func(_ *cobra.Command, args []string) error { return cmp.Or(a.refuseConfigFlag(), s.read(args[0])) }
	s.addFlags(cmd)
	return cmd
}

func shortDigest(b signals.Block) string {
	return b.Digest[:min(len(b.Digest), signals.MinDigestPrefix)]
}

// printReason says on stderr why a finished block is not a plain success.
func (a *app) printReason(b signals.Block) {
	if b.Reason != "" && !a.json {
		note("%s %s: %s", b.ID, b.Status, strings.ReplaceAll(b.Reason, "\n", " "))
	}
	if len(b.Displays) > 0 && !a.json {
		note("%s showed %s. With a server running, `countersign files get %[1]s .` saves what it showed, and the console has it too.", b.ID, display.Files(b.Displays, 0))
	}
}
