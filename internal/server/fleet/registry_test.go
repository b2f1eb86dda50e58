package fleet

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/link"
)

type liveHost struct{ link.Host }

func (liveHost) Status(context.Context) (link.Status, error) { return link.Status{}, nil }

func TestAnUnsandboxedProfileNeedsTheServersConsentToo(t *testing.T) {
	for consent, want := range map[bool][]string{false: {"default"}, true: {"default", "local"}} {
		r := payload.Registration{ID: "a", Profiles: map[string]payload.Offer{"default": {}, "local": {Unsandboxed: true}}}
		f := Of(r, liveHost{})
		f.registry = &Registry{AllowUnsandboxed: consent, Log: zap.NewNop()}
		assert.Equal(t, want, profileNames([]member{f.visit(t.Context(), r)}), "with consent %v", consent)
	}
}
