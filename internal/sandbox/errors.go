package sandbox

import (
	"errors"
	"fmt"
)

// ErrOtherRelease is ErrLost for a sandbox that exists, but that speaks another version of the protocol.
var ErrOtherRelease = fmt.Errorf("%w: it is another release's", ErrLost)

// Package backends gives these their public names, and says what each means.
var (
	ErrLost         = errors.New("the sandbox is gone")
	ErrUnresponsive = errors.New("the sandbox does not answer")
	ErrNotStarted   = errors.New("the block was not started")
	ErrResultLost   = errors.New("the block's result is lost")
	ErrImageGone    = errors.New("the image is gone")
	ErrNoFile       = errors.New("no such file")
	ErrNoSpace      = errors.New("the workspace has no room for it")
	ErrRefused      = errors.New("refused")
)
