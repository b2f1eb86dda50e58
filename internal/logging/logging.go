// Package logging builds the one zap logger that Countersign and Temporal share.
package logging

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"go.temporal.io/api/serviceerror"
	sdklog "go.temporal.io/sdk/log"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/term"
	"google.golang.org/grpc/codes"

	"github.com/countersign/countersign/internal/secret"
)

// New logs to w, as JSON lines or for a person, with every secret masked.
func New(w io.Writer, level zapcore.Level, asJSON bool, secrets *secret.Set) *zap.Logger {
	config := zap.NewProductionEncoderConfig()
	config.EncodeTime, config.EncodeDuration = zapcore.ISO8601TimeEncoder, zapcore.StringDurationEncoder
	encoder := zapcore.NewConsoleEncoder(config)
	if asJSON {
		encoder = zapcore.NewJSONEncoder(config)
	}
	return zap.New(zapcore.NewCore(encoder, zapcore.Lock(zapcore.AddSync(masked{w, secrets})), level))
}

// masked relies on zap writing each entry whole.
type masked struct {
	w       io.Writer
	secrets *secret.Set
}

func (m masked) Write(entry []byte) (int, error) {
	return io.WriteString(m.w, m.secrets.String(string(entry)))
}

// Quiet returns a named logger that drops what is below level, unless log shows debugging.
func Quiet(log *zap.Logger, name string, level zapcore.Level) *zap.Logger {
	if log.Level() == zapcore.DebugLevel || log.Level() == zapcore.InvalidLevel {
		return log.Named(name)
	}
	return log.Named(name).WithOptions(zap.WrapCore(func(core zapcore.Core) zapcore.Core { return quiet{core} }), zap.IncreaseLevel(max(level, log.Level())))
}

// quiet drops complaints about a call that its caller gave up, as every finished heartbeat and cancelled block does.
type quiet struct{ zapcore.Core }

func (q quiet) With(fields []zapcore.Field) zapcore.Core { return quiet{q.Core.With(fields)} }

func (q quiet) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if !q.Enabled(entry.Level) {
		return checked
	}
	return checked.AddCore(entry, q)
}

func (q quiet) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	for _, field := range fields {
		if err, ok := field.Interface.(error); ok && (errors.Is(err, context.Canceled) || serviceerror.ToStatus(err).Code() == codes.Canceled) {
			return nil
		}
	}
	return q.Core.Write(entry, fields)
}

// SDK adapts log for Temporal's SDK. It never passes on the SDK's Info level,
// at which an activity's late result is written out whole.
func SDK(log *zap.Logger) sdklog.Logger {
	return sdk{Quiet(log, "temporal-sdk", zapcore.WarnLevel).Sugar()}
}

type sdk struct{ log *zap.SugaredLogger }

func (sdk) Debug(string, ...any)              {}
func (sdk) Info(string, ...any)               {}
func (s sdk) Warn(message string, kv ...any)  { s.log.Warnw(message, kv...) }
func (s sdk) Error(message string, kv ...any) { s.log.Errorw(message, kv...) }

// ToStderr is the log of a long-running command. It is JSON if that is asked for, or if standard error is no terminal.
func ToStderr(levelName string, asJSON bool, secrets *secret.Set) (*zap.Logger, error) {
	level, err := zapcore.ParseLevel(levelName)
	if err != nil {
		return nil, fmt.Errorf("--log-level %q is not debug, info, warn or error", levelName)
	}
	return New(os.Stderr, level, asJSON || !term.IsTerminal(int(os.Stderr.Fd())), secrets), nil
}
