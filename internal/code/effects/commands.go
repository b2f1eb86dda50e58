package effects

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/countersign/countersign/signals"
)

// invocation is a command with its arguments.
type invocation struct {
	name           string
	args, operands []string
	// options has the values of each, by its name without dashes.
	options map[string][]string
	// output is what it prints, which is any text unless its rule says otherwise.
	input, output script
}

// parseOptions reads arguments as getopt would. valued has the letters of the options that take a value, and then the long ones.
func parseOptions(args []string, valued string) *invocation {
	c := &invocation{args: args, options: map[string][]string{}}
	letters, long, _ := strings.Cut(valued, " ")
	for i := 0; i < len(args); i++ {
		next := func() string {
			if i++; i < len(args) {
				return args[i]
			}
			return ""
		}
		switch arg := args[i]; {
		case arg == "--":
			c.operands = append(c.operands, args[i+1:]...)
			return c
		case strings.HasPrefix(arg, "--"):
			name, given, attached := strings.Cut(arg[2:], "=")
			if !attached && slices.Contains(strings.Fields(long), name) {
				given = next()
			}
			c.options[name] = append(c.options[name], given)
		case len(arg) > 1 && arg[0] == '-':
			for at := 1; at < len(arg); at++ {
				name, given := arg[at:at+1], ""
				if strings.Contains(letters, name) {
					if given, at = arg[at+1:], len(arg); given == "" {
						given = next()
					}
				}
				c.options[name] = append(c.options[name], given)
			}
		default:
			c.operands = append(c.operands, arg)
		}
	}
	return c
}

// values returns those of any of the named options.
func (c *invocation) values(names string) (values []string) {
	for name := range strings.FieldsSeq(names) {
		values = append(values, c.options[name]...)
	}
	return values
}

func (c *invocation) has(names string) bool { return len(c.values(names)) > 0 }

// from returns the operands after the first so many.
func (c *invocation) from(first int) []string { return c.operands[min(first, len(c.operands)):] }

func (c *invocation) print(lines ...string) {
	c.output.text = strings.TrimPrefix(strings.Join(lines, "\n")+"\n", "\n")
}

// command says what a program does.
type command struct {
	// valued is as for parseOptions.
	valued string
	run    func(*analysis, *invocation)
}

var (
	shellBuiltins = setOf(`: [ test true false echo printf pwd exit return break continue wait unset export umask ulimit shopt hash type command exec set cd`)
	versionEnding = regexp.MustCompile(`^(python|pip)[\d.]+$`)
)

func (a *analysis) runCommand(words []string, input script) script {
	defer a.leave(a.enter(0))
	if len(words) == 0 {
		return script{}
	}
	unknownOutput := script{text: anyText + "\n", origin: a.here()}
	name := versionEnding.ReplaceAllString(path.Base(words[0]), "$1")
	known, isKnown := commands[name]
	if isScript := strings.Contains(words[0], "/") && !isWild(words[0]) && (!isKnown || a.exists(words[0]) && !strings.Contains(words[0], "bin/")); isScript {
		a.runScript(words, input)
		return unknownOutput
	}
	// A file's lines are not shown: see crossing.
	shown := strings.Join(words, " ")
	if a.origin.file != "" {
		shown = when(isKnown, name, "a command")
	}
	if !shellBuiltins[name] {
		a.add(signals.Effect{Kind: signals.EffectRuns, Target: strings.ReplaceAll(shown, "\n", " ")})
	}
	switch {
	case isWild(name):
		a.unknown("", "it runs a command that is known only when the block runs")
	case len(words) == 2 && (words[1] == "--version" || words[1] == "--help") && !strings.Contains(words[0], "/"):
	case !isKnown:
		a.unknown(strings.Fields(shown + " *")[0], "Countersign does not know what that command does")
	default:
		c := parseOptions(words[1:], known.valued)
		c.name, c.input, c.output = name, input, unknownOutput
		known.run(a, c)
		return c.output
	}
	return unknownOutput
}

var commands map[string]command

func init() {
	commands = byName(map[string]command{
		": [ test true false exit return break continue wait unset export umask ulimit shopt hash type set cd sleep sync kill clear": {"", func(_ *analysis, c *invocation) { c.print() }},
		`whoami id uname hostname printenv which whereis ps pgrep top free df nproc uptime lscpu locale expr bc cal tty getconf ldd yes tr rev factor
		numfmt groups getent lsb_release`: {"", (*analysis).readOperands},
		"dig nslookup host ping": {"cWw", (*analysis).lookUpHost},
		"wc du stat file tree cmp diff comm join paste column nl od hexdump strings fold fmt expand tac cut zcat zgrep bzcat xzcat zipinfo jq rg cksum " +
			"md5sum sha1sum sha256sum sha512sum b2sum less more readlink realpath": {"", (*analysis).readOperands},
		"head tail":                {"nc", (*analysis).filter},
		"grep egrep fgrep":         {"efmABC include exclude exclude-dir", (*analysis).grep},
		"sort shuf":                {"okt output", (*analysis).filter},
		"uniq":                     {"fsw", (*analysis).filter},
		"cat":                      {"", (*analysis).cat},
		"echo printf":              {"", (*analysis).echo},
		"ls":                       {"", (*analysis).ls},
		"pwd basename dirname seq": {"", (*analysis).namePart},
		"date":                     {"d", (*analysis).date},
		"mktemp":                   {"p", (*analysis).makeTemporary},
		"base64 xxd iconv":         {"fto", (*analysis).decode},
		"find":                     {"", (*analysis).findFiles},
		"xargs":                    {"InPLdaE", (*analysis).xargs},

		"rm rmdir unlink shred":             {"", onOperands((*analysis).remove)},
		"mkdir":                             {"m", onOperands((*analysis).makeFolder)},
		"touch mkfifo":                      {"dtr", onOperands((*analysis).touch)},
		"truncate fallocate sponge":         {"slr size", onOperands(func(a *analysis, p string) { a.write(p, nil) })},
		"dos2unix unix2dos":                 {"", onOperands(func(a *analysis, p string) { a.alter(p, false) })},
		"chmod chown chgrp":                 {"", (*analysis).changeMode},
		"cp mv install ln":                  {"tmS target-directory", (*analysis).transfer},
		"tee":                               {"", (*analysis).tee},
		"dd":                                {"", (*analysis).dd},
		"split":                             {"lbna lines", (*analysis).split},
		"sed":                               {"ef expression file", (*analysis).sed},
		"awk gawk mawk":                     {"Fvfi", (*analysis).awk},
		"perl":                              {"eE", (*analysis).perl},
		"sqlite3":                           {"", (*analysis).sqlite},
		"tar":                               {"fCTX file directory exclude", (*analysis).tar},
		"zip unzip":                         {"dxP", (*analysis).zip},
		"gzip gunzip bzip2 bunzip2 xz unxz": {"S", (*analysis).compress},
		"git":                               {"mCcbBno message output", (*analysis).git},
		"black isort ruff autopep8":         {"l line-length", (*analysis).format},
		"flake8 pyflakes pylint pycodestyle mypy": {"", (*analysis).readOperands},

		"curl":         {"odHXuAeFTwmDc output data data-raw data-binary header request user json form max-time retry connect-timeout write-out", (*analysis).download},
		"wget":         {"OPoTt output-document", (*analysis).download},
		"nc telnet":    {"wq", (*analysis).dial},
		"psql":         {"cdfhpUoFv command file output", (*analysis).psql},
		"pip":          {"ercitf requirement editable target index-url find-links", (*analysis).pip},
		"python":       {"", (*analysis).python},
		"pytest":       {"kmpcWon basetemp log-file junitxml junit-xml html ignore rootdir", (*analysis).pytest},
		"sh bash dash": {"", (*analysis).subshell},
		"node ruby Rscript make npm npx yarn apt apt-get conda uv": {"", (*analysis).otherTool},

		"env command exec builtin time nice nohup setsid sudo stdbuf timeout": {"", (*analysis).wrapper},
	})
}

func onOperands(effect func(*analysis, string)) func(*analysis, *invocation) {
	return func(a *analysis, c *invocation) {
		for _, operand := range c.operands {
			effect(a, operand)
		}
	}
}

// readOperands is for a command that only reads, so that an option's value which is taken for a file does no harm.
func (a *analysis) readOperands(c *invocation) {
	for _, operand := range c.operands {
		if a.exists(operand) {
			a.read(operand)
		}
	}
}

// afterOptions returns the command that follows a wrapper's own options.
func afterOptions(args []string, valued string) []string {
	for len(args) > 0 && strings.HasPrefix(args[0], "-") {
		if len(args[0]) == 2 && strings.Contains(valued, args[0][1:]) && len(args) > 1 {
			args = args[1:]
		}
		args = args[1:]
	}
	return args
}
