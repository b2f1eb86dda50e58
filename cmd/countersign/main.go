// Command countersign runs AI-written code, once a person has approved it, in a sandbox.
package main

import (
	"os"

	"github.com/countersign/countersign/internal/cli"
)

func main() { os.Exit(cli.Main()) }
