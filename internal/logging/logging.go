// Package logging builds the one zap logger that Countersign and Temporal share.
package logging

import (
	"io"

	sdklog "go.temporal.io/sdk/log"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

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
	if log.Level() == zapcore.DebugLevel || log.Level() >= level {
		return log.Named(name)
	}
	return log.Named(name).WithOptions(zap.IncreaseLevel(level))
}

// SDK adapts log for Temporal's SDK. It never passes on the SDK's Info level,
// at which an activity's late result is written out whole.
func SDK(log *zap.Logger) sdklog.Logger { return sdk{log.Named("temporal-sdk").Sugar()} }

type sdk struct{ log *zap.SugaredLogger }

func (sdk) Debug(string, ...any)              {}
func (sdk) Info(string, ...any)               {}
func (s sdk) Warn(message string, kv ...any)  { s.log.Warnw(message, kv...) }
func (s sdk) Error(message string, kv ...any) { s.log.Errorw(message, kv...) }
