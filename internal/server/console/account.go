package console

import (
	"encoding/base64"
	"errors"
	"html/template"
	"net/http"
	"net/url"

	"google.golang.org/grpc/codes"
	"rsc.io/qr"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/display"
)

// offerSignIn shows a button. Only that uses the link up.
func (c *Console) offerSignIn(w http.ResponseWriter, r *http.Request) error {
	code := r.URL.Query().Get("code")
	holder, err := c.Logins.Holder(r, code)
	if err != nil {
		return badLink(w, r, err)
	}
	life := "a week"
	if provider := c.Provider(); provider != nil && len(holder.Groups) > 0 {
		life = "up to " + display.Age(provider.SignInLife.Duration)
	}
	return c.render(w, r, "login", "Sign in", map[string]string{"Name": holder.Name, "Code": code, "Life": life})
}

func (c *Console) signIn(w http.ResponseWriter, r *http.Request) error {
	next, err := c.Logins.SignIn(w, r, r.PostFormValue("code"))
	if errors.Is(err, auth.ErrBadLink) {
		return badLink(w, r, err)
	} else if errors.Is(err, auth.ErrNoKey) {
		return apierror.Invalid("%v", err)
	}
	return redirectUnless(w, r, next, err)
}

// badLink is no error for someone who has opened their own link twice.
func badLink(w http.ResponseWriter, r *http.Request, err error) error {
	if errors.Is(err, auth.ErrSignedIn) {
		return redirect(w, r, "/console/")
	} else if name := callerOf(r).Name; name != "" {
		return apierror.Conflict("%v, so you are still signed in as %s: to sign in as someone else, get a new link with `countersign open`", err, name)
	}
	return apierror.New(codes.Unauthenticated, "%v", err)
}

func (c *Console) signOut(w http.ResponseWriter, r *http.Request) error {
	return redirectUnless(w, r, "/console/", c.Logins.SignOut(w, r))
}

type accountPage struct {
	// OnlyLoopback means that no other device can follow a link to this server.
	OnlyLoopback bool
	// Link signs a browser in, and Code a terminal.
	Link, Code string
	QRCode     template.URL
}

func (c *Console) account(r *http.Request) accountPage {
	base, err := url.Parse(c.Logins.Base(r))
	return accountPage{OnlyLoopback: err == nil && config.IsLoopback(base.Hostname())}
}

func (c *Console) showAccount(w http.ResponseWriter, r *http.Request) error {
	return c.render(w, r, "account", "Your sign-in", c.account(r))
}

func (c *Console) showQRCode(w http.ResponseWriter, r *http.Request) error {
	page := c.account(r)
	page.Link = c.Logins.LinkFor(r)
	code, err := qr.Encode(page.Link, qr.M)
	if err != nil {
		return err
	}
	page.QRCode = template.URL("data:image/png;base64," + base64.StdEncoding.EncodeToString(code.PNG())) //nolint:gosec // it is an image of our own
	return c.render(w, r, "account", "Your sign-in", page)
}
