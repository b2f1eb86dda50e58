package config

import (
	"errors"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/countersign/countersign/signals"
)

// fixedKeys keep, until a restart, the values that the process started with.
var fixedKeys = []string{"allow_unsandboxed", "checkpoint_quota", "docker", "host_timeout", "lease", "max_sandboxes", "public_url", "retention"}

// Succeed makes a configuration fit to replace a running one, and names the keys in which they differ.
func (c *Config) Succeed(running *Config) (signals.Reload, error) {
	done := signals.Reload{Changed: []string{}, NeedsRestart: []string{}}
	old, next := reflect.ValueOf(running).Elem(), reflect.ValueOf(c).Elem()
	for field, value := range next.Fields() {
		key, was := field.Tag.Get("toml"), old.FieldByIndex(field.Index)
		if keys := differences(key, was, value); slices.Contains(fixedKeys, key) {
			done.NeedsRestart = append(done.NeedsRestart, keys...)
			value.Set(was)
		} else {
			done.Changed = append(done.Changed, keys...)
		}
	}
	for _, name := range running.ProfileNames() {
		if c.Profiles[name] == nil {
			done.Warnings = append(done.Warnings, "the profile "+name+" is gone, so any block that waited in it is skipped")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.Services)) {
		if file := c.Services[name].SecretFile; file != "" {
			if _, err := os.Stat(file); err != nil {
				done.Warnings = append(done.Warnings, "the service "+name+" lacks its secret_file: "+err.Error())
			}
		}
	}
	for _, name := range c.ProfileNames() {
		p, was := c.Profiles[name], running.Profiles[name]
		if p.Unsandboxed() && !running.AllowUnsandboxed {
			return done, errors.New("the profile " + name + " runs code on this host, and allow_unsandboxed takes effect only with a restart")
		} else if key := "profiles." + name; was != nil && was.Sandbox("").Settings != p.Sandbox("").Settings && !HasKey(done.Changed, key) {
			done.Changed = append(done.Changed, key) // through its services, or a file that it names
		}
	}
	return done, nil
}

// HasKey reports whether a list has a key, or any under it.
func HasKey(keys []string, key string) bool {
	return slices.ContainsFunc(keys, func(k string) bool { return strings.HasPrefix(k+".", key+".") })
}

// differences names the keys that differ between two values of a setting. It gives no value, since that may be a secret.
func differences(key string, a, b reflect.Value) (keys []string) {
	switch {
	case a.Kind() == reflect.Pointer && !a.IsNil() && b.IsValid() && !b.IsNil():
		return differences(key, a.Elem(), b.Elem())
	case a.Kind() == reflect.Map && a.Type().Elem().Kind() == reflect.Pointer:
		names := map[string]reflect.Value{}
		for _, name := range append(a.MapKeys(), b.MapKeys()...) {
			names[name.String()] = name
		}
		for _, name := range slices.Sorted(maps.Keys(names)) {
			keys = append(keys, differences(key+"."+name, a.MapIndex(names[name]), b.MapIndex(names[name]))...)
		}
	case a.Kind() == reflect.Struct && a.Type() != reflect.TypeFor[Duration]() && a.Type() != reflect.TypeFor[Size]():
		for field, value := range a.Fields() {
			name, _, _ := strings.Cut(field.Tag.Get("toml"), ",")
			if name == "-" && strings.HasSuffix(field.Name, "Secret") { // what a file holds
				name = "secret"
			}
			if field.Anonymous || name != "" && name != "-" {
				keys = append(keys, differences(strings.TrimSuffix(key+"."+name, "."), value, b.FieldByIndex(field.Index))...)
			}
		}
	case !a.IsValid() || !b.IsValid() || !reflect.DeepEqual(a.Interface(), b.Interface()):
		return []string{key}
	}
	return keys
}
