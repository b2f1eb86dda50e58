// Package signon asks an OpenID Connect provider who a person is, by the authorization code flow with PKCE.
package signon

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/config"
)

// Where a sign-in starts, and where the provider sends the browser back to.
const (
	StartPath    = "/oidc/start"
	CallbackPath = "/oidc/callback"
)

// maxGroups and maxClaim bound what is kept of a person.
const (
	maxGroups = 500
	maxClaim  = 255
)

// Attempt is what the browser holds while it is with the provider.
type Attempt struct{ State, Nonce, Verifier, Redirect string }

// Rules are the settings as the store of tokens takes them.
func Rules(o *config.OIDC) auth.Provider {
	if o == nil {
		return auth.Provider{}
	}
	return auth.Provider{Issuer: o.Issuer, Groups: o.Roles, Life: o.SignInLife.Duration}
}

func discover(ctx context.Context, o *config.OIDC, redirect string) (context.Context, *oidc.Provider, *oauth2.Config, error) {
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: o.Authorities, MinVersion: tls.VersionTLS12}}
	ctx = oidc.ClientContext(ctx, &http.Client{Timeout: 15 * time.Second, Transport: transport})
	provider, err := oidc.NewProvider(ctx, o.Issuer)
	if err != nil {
		return nil, nil, nil, fmt.Errorf("the identity provider cannot be used (%.300w): the operator should check oidc.issuer", err)
	}
	return ctx, provider, &oauth2.Config{ClientID: o.ClientID, ClientSecret: o.ClientSecret, Endpoint: provider.Endpoint(), RedirectURL: redirect, Scopes: o.Scopes}, nil
}

// Begin returns the provider's address for a new attempt. The base is this server's.
func Begin(ctx context.Context, o *config.OIDC, base string) (string, Attempt, error) {
	a := Attempt{State: rand.Text(), Nonce: rand.Text(), Verifier: oauth2.GenerateVerifier(), Redirect: base + CallbackPath}
	_, _, client, err := discover(ctx, o, a.Redirect)
	if err != nil {
		return "", a, err
	}
	return client.AuthCodeURL(a.State, oidc.Nonce(a.Nonce), oauth2.S256ChallengeOption(a.Verifier)), a, nil
}

// Finish checks the provider's answer to an attempt, and returns whom it names.
func Finish(ctx context.Context, o *config.OIDC, a Attempt, answer url.Values) (who auth.Identity, err error) {
	if a.State == "" || answer.Get("state") != a.State {
		return who, errors.New("the sign-in was not begun in this browser, or took over ten minutes (its state does not match)")
	} else if answer.Has("error") {
		return who, fmt.Errorf("the identity provider refused: %.80s %.200s", answer.Get("error"), answer.Get("error_description"))
	} else if answer.Has("iss") && answer.Get("iss") != o.Issuer {
		return who, errors.New("the answer is from another issuer")
	}
	ctx, provider, client, err := discover(ctx, o, a.Redirect)
	if err != nil {
		return who, err
	}
	granted, err := client.Exchange(ctx, answer.Get("code"), oauth2.VerifierOption(a.Verifier))
	if err != nil {
		return who, fmt.Errorf("the identity provider gave no token: %.300w", err)
	}
	signed, _ := granted.Extra("id_token").(string)
	token, err := provider.Verifier(&oidc.Config{ClientID: o.ClientID}).Verify(ctx, signed)
	if err != nil {
		return who, fmt.Errorf("the identity provider's token is not valid: %.300w", err)
	} else if token.Nonce != a.Nonce || token.Subject == "" || len(token.Subject) > maxClaim {
		return who, errors.New("the identity provider's token is not for this sign-in (its nonce or its subject is wrong)")
	}
	var claims map[string]any
	if err := token.Claims(&claims); err != nil {
		return who, err
	}
	// Many providers give these only to those who ask.
	if (claims[o.GroupsClaim] == nil || claims[o.NameClaim] == nil) && provider.UserInfoEndpoint() != "" {
		info, err := provider.UserInfo(ctx, oauth2.StaticTokenSource(granted))
		if err != nil {
			return who, fmt.Errorf("the identity provider did not describe you: %.300w", err)
		} else if info.Subject != token.Subject || info.Claims(&claims) != nil {
			return who, errors.New("the identity provider described someone else")
		}
	}
	name, _ := claims[o.NameClaim].(string)
	email, _ := claims["email"].(string)
	who = auth.Identity{Issuer: o.Issuer, Subject: token.Subject, Name: cmp.Or(name, email, token.Subject)}
	groups, _ := claims[o.GroupsClaim].([]any)
	for _, value := range append(groups, claims[o.GroupsClaim]) { // some give one group without a list
		if group, _ := value.(string); group != "" && len(group) <= maxClaim {
			who.Groups = append(who.Groups, group)
		}
	}
	if slices.Sort(who.Groups); len(who.Groups) > maxGroups {
		return who, fmt.Errorf("the identity provider lists over %d groups for you: the operator should have it send only those that matter here", maxGroups)
	}
	return who, nil
}
