package service

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/display"
)

// record adds an event of the caller's to the chain and the log.
func (s *Service) record(ctx context.Context, e audit.Event) error {
	clean := func(text string) string {
		return strings.ToValidUTF8(display.Cut(s.secrets.String(text), 1000), "\ufffd")
	}
	e.At, e.By = time.Now().UTC(), callerOf(ctx).Name
	e.Name, e.Detail = clean(e.Name), clean(e.Detail)
	s.log.Info(strings.ReplaceAll(e.Kind, "_", " "), zap.String("session", e.Session), zap.String("block", e.Block), zap.String("name", display.Line(e.Name)), zap.String("detail", display.Line(e.Detail)), zap.String("by", e.By))
	err := s.recorder.Note(context.WithoutCancel(ctx), e)
	if err != nil {
		s.log.Error("an event is missing from the signed chain", zap.String("kind", e.Kind), zap.String("by", e.By), zap.Error(err))
	}
	return err
}

// recordAct does an act only once its request is on record, so that no crash can hide it. It then records the outcome: done,
// with the detail that do returns, or else a failure. An act that was interrupted, or has no outcome, may have taken effect.
func (s *Service) recordAct(ctx context.Context, action string, done audit.Event, do func() (detail string, err error)) error {
	request := done
	request.ID, request.Kind = rand.Text(), action+"_requested"
	if err := s.record(ctx, request); err != nil {
		return fmt.Errorf("nothing was done, because the %s cannot be put on record: %w", action, err)
	}
	detail, err := do()
	outcome := done
	outcome.ID, outcome.Detail = request.ID+" outcome", cmp.Or(detail, done.Detail)
	if err != nil {
		outcome.Kind, outcome.Detail = action+"_failed", err.Error()
		if apierror.IsTransient(err) || ctx.Err() != nil {
			outcome.Kind = action + "_interrupted"
		}
	}
	_ = s.record(ctx, outcome) // the request is on record, and the caller must hear how it went
	return err
}

// recordDownload gives a download only once it is on record. The same one within ten minutes, as a page asks for, is recorded once.
func (s *Service) recordDownload(ctx context.Context, d Download, e audit.Event, version any) (Download, error) {
	e.ID = fmt.Sprintf("%.16x", sha256.Sum256(fmt.Append(nil, e, version, d.Size, callerOf(ctx).Name, time.Now().Truncate(10*time.Minute).Unix())))
	if d.Size >= 0 {
		e.Detail = fmt.Sprint(d.Size, " bytes")
	}
	if err := s.record(ctx, e); err != nil {
		d.Contents.Close()
		return Download{}, fmt.Errorf("the download cannot be put on record: %w", err)
	}
	return d, nil
}
