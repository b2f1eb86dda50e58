package code

import (
	"regexp"
	"slices"

	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/signals"
)

// Command returns a pattern for a use of one of the named commands, which are separated by "|".
func Command(names string) string {
	return `(?m:(?:^|[;&|(!"'` + "`" + `]|\b(?:sudo|xargs|then|do)\s)\s*(?:` + names + `)(?:\s+[^\s=]|["']\s*,))`
}

var (
	usesNetwork = regexp.MustCompile(`\b(?:import|from)\s+(?:[\w.]+\s*,\s*)*(?:requests|httpx|aiohttp|urllib3?|http\.client|socket|ftplib|smtplib|websockets?|paramiko|boto3|yfinance)\b|\b(?:https?|ftp)://|/dev/(?:tcp|udp)/|` +
		Command(`curl|wget|nc|ssh|scp|ping|dig|nslookup`))
	startsProcesses = regexp.MustCompile(`\b(?:subprocess|multiprocessing)\b|\b(?:os\.(?:system|popen|fork|exec\w+|spawn\w+|posix_spawn)|pty\.spawn)\b|` +
		Command(`nohup|setsid`))
	deletesFiles = regexp.MustCompile(`\b(?:os\.(?:remove|removedirs)|rmtree|unlink|rmdir)\s*\(|\s-delete\b|` +
		Command(`rm|rmdir|shred|unlink`))
	installsPackages = regexp.MustCompile(`\b(?:pip3?|conda|apt|apt-get|npm|uv)["',\s]+(?:-\S+\s+)*(?:install|add)\b`)
	namesStartup     = regexp.MustCompile(`\b(?:user|site)customize\b|\bgetusersitepackages\b|\bUSER_SITE\b|site-packages/\S*\.pth\b`)
	runsText         = regexp.MustCompile(`(?:^|[^.\w])(?:exec|eval)\s*[("'$]|\b(?:marshal|pickle)\.loads\b|\|\s*(?:ba)?sh\b|\|\s*python3?\b`)
	decodesText      = regexp.MustCompile(`\b(?:b(?:16|32|64|85)decode|urlsafe_b64decode|a85decode|fromhex|unhexlify|decompress|codecs\.decode)\b|\bbase64\s+(?:-d|-D|--decode)|\bxxd\s+-r`)
)

// Hints lists what the code seems to do. They come from patterns in the text,
// so they can miss and can mislead: they inform the overseer and decide nothing.
func Hints(code string, sandbox signals.Sandbox) []string {
	var hints []string
	add := func(applies bool, hint string) {
		if applies {
			hints = append(hints, hint)
		}
	}
	network := "uses the network"
	switch {
	case len(sandbox.Egress) > 0:
	case sandbox.Watched:
		network += ", and this profile has none, so a connection out of the sandbox will halt it"
	default:
		network += ", and this profile has none"
	}
	add(display.Source(code) != code, "has hidden characters")
	add(usesNetwork.MatchString(code), network)
	add(startsProcesses.MatchString(code), "starts processes")
	add(deletesFiles.MatchString(code), "deletes files")
	add(installsPackages.MatchString(code), "installs packages")
	add(namesStartup.MatchString(code), "may leave code that runs before later blocks")
	if runsText.MatchString(code) {
		decodes := decodesText.MatchString(code)
		add(decodes, "decodes and runs text")
		add(!decodes, "runs text as code")
	}
	return hints
}

var (
	notebookSyntax = regexp.MustCompile(`(?m)^[ \t]*(?:%%?(?:matplotlib|pip|time|timeit|load_ext|config|cd|bash|writefile|capture|run|env)\b|![a-z./][\w./-]*(?:[ \t]|$))|^(?:\w+[ \t]*=[ \t]*)?await[ \t]+\w`)
	longString     = regexp.MustCompile(`(?s)""".*?"""|'''.*?'''`)
)

// Interpreter returns the language that code will run as, in a sandbox that has the given ones. It adds hints where that
// differs from what was asked for, or does not suit the code.
func Interpreter(language, code string, available []string, notebook bool) (chosen string, hints []string) {
	switch {
	case language == "sh" && needsBash(code) && slices.Contains(available, "bash"):
		return "bash", []string{"was submitted as sh, and runs with bash, which it is written for"}
	case language == "sh" && needsBash(code):
		return language, []string{display.FailureHint + ": it is written for bash, and this profile has only sh"}
	case language == "python" && !notebook && notebookSyntax.MatchString(longString.ReplaceAllString(code, "")):
		return language, []string{display.FailureHint + ": it has syntax for a notebook (%magic, !command or a top-level await), and this profile runs plain scripts"}
	}
	return language, nil
}
