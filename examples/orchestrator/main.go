// Command orchestrator submits one block to a running server and prints its result.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/countersign/countersign/starter"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	client, err := starter.Dial(starter.Options{})
	if err != nil {
		return err
	}
	defer client.Close()

	blocks, err := client.Submit(ctx, starter.Request{
		Blocks: []starter.Code{{Language: "python", Code: "print(6 * 7)"}},
		Origin: "the example orchestrator",
	})
	if err != nil {
		return err
	}
	fmt.Println("submitted", blocks[0].ID)

	block, err := client.Wait(ctx, blocks[0].ID)
	if err != nil {
		return err
	}
	fmt.Printf("%s: %q %q\n", block.Status, block.Output, block.Reason)
	return nil
}
