package console

import (
	"net/http"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/server/signon"
)

var errNoProvider = apierror.NotFound("this server has no identity provider: get a link with `countersign open`")

func (c *Console) startSignOn(w http.ResponseWriter, r *http.Request) error {
	provider := c.Provider()
	if provider == nil {
		return errNoProvider
	}
	address, attempt, err := signon.Begin(r.Context(), provider, c.Logins.Base(r))
	if err != nil {
		return apierror.New(codes.Unavailable, "%v", err)
	}
	c.Logins.Entrust(w, r, attempt)
	return redirect(w, r, address)
}

// finishSignOn leads to a one-time link, since the browser has come without its key.
func (c *Console) finishSignOn(w http.ResponseWriter, r *http.Request) error {
	provider := c.Provider()
	if provider == nil {
		return errNoProvider
	}
	var attempt signon.Attempt
	var fingerprint string
	c.Logins.TakeBack(w, r, &attempt)
	who, err := signon.Finish(r.Context(), provider, attempt, r.URL.Query())
	if err == nil {
		fingerprint, err = c.Logins.Tokens.SignIn(signon.Rules(provider), who)
	}
	if err != nil {
		c.Log.Warn("a sign-in was refused", zap.String("subject", who.Subject), zap.Strings("groups", who.Groups), zap.Error(err))
		return apierror.New(codes.Unauthenticated, "%v", err)
	}
	return redirect(w, r, c.Logins.Link(fingerprint))
}

func (c *Console) showTerminalCode(w http.ResponseWriter, r *http.Request) error {
	page := c.account(r)
	page.Code = c.Logins.CodeFor(r)
	return c.render(w, r, "account", "Your sign-in", page)
}
