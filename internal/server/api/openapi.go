package api

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/signals"
)

type object = map[string]any

var pathParameter = regexp.MustCompile(`\{(\w+)`)

// schemas turns Go types into JSON schemas, with the named ones as references.
type schemas struct {
	known map[reflect.Type]*jsonschema.Schema
	err   error
}

func (s *schemas) of(t reflect.Type, inline bool) *jsonschema.Schema {
	known := maps.Clone(s.known)
	if inline {
		delete(known, t)
	}
	schema, err := jsonschema.ForType(t, &jsonschema.ForOptions{TypeSchemas: known})
	s.err = errors.Join(s.err, err)
	return open(schema)
}

// parameterTypes has the query parameters that are not strings.
var parameterTypes = map[string]string{
	"wait": "number", "limit": "integer", "budget": "integer", "step": "integer", "size": "integer", "entries": "integer",
	"all": "boolean", "exact": "boolean", "partial": "boolean", "earlier": "boolean", "dry_run": "boolean", "purge": "boolean", "kept": "boolean", "executable": "boolean",
}

// open lets objects have more fields, as a later release may give them. A list is never null.
func open(s *jsonschema.Schema) *jsonschema.Schema {
	if s != nil {
		if s.AdditionalProperties = nil; slices.Contains(s.Types, "array") {
			s.Type, s.Types = "array", nil
		}
		open(s.Items)
		for _, property := range s.Properties {
			open(property)
		}
	}
	return s
}

func (s *schemas) content(value any) object {
	if kind, ok := value.(media); ok {
		return object{string(kind): object{}}
	}
	return object{"application/json": object{"schema": s.of(reflect.TypeOf(value), false)}}
}

// OpenAPI returns the document that describes the routes.
func OpenAPI() (map[string]any, error) {
	named := map[string]reflect.Type{
		"Block": reflect.TypeFor[signals.Block](), "Session": reflect.TypeFor[signals.Session](), "File": reflect.TypeFor[signals.File](),
		"Receipt": reflect.TypeFor[audit.Receipt](), "Problem": reflect.TypeFor[problem](), "Profile": reflect.TypeFor[signals.Profile](),
		"Report": reflect.TypeFor[display.Report](), "Edit": reflect.TypeFor[signals.Edit](),
	}
	s := &schemas{known: map[reflect.Type]*jsonschema.Schema{
		reflect.TypeFor[[]byte](): {Type: "string", ContentEncoding: "base64"}, reflect.TypeFor[json.RawMessage](): {Type: "object"},
		reflect.TypeFor[signals.Status](): {Type: "string", Enum: statuses()},
	}}
	for name, t := range named {
		s.known[t] = &jsonschema.Schema{Ref: "#/components/schemas/" + name}
	}
	components := object{"Piece": s.of(reflect.TypeFor[signals.Piece](), false)} // an output event
	for name, t := range named {
		components[name] = s.of(t, true)
	}
	paths := map[string]object{}
	for _, r := range new(API).routes() {
		method, path, _ := strings.Cut(strings.ReplaceAll(r.pattern, "...", ""), " ")
		operation := object{"summary": r.summary, "responses": object{
			"200": object{"description": "Done", "content": s.content(r.answer)}, "default": object{"$ref": "#/components/responses/Problem"},
		}}
		var parameters []object
		parameter := func(name, in string) {
			parameters = append(parameters, object{"name": name, "in": in, "required": in == "path", "schema": object{"type": cmp.Or(parameterTypes[name], "string")}})
			operation["parameters"] = parameters
		}
		for _, match := range pathParameter.FindAllStringSubmatch(path, -1) {
			parameter(match[1], "path")
		}
		for _, name := range r.query {
			parameter(name, "query")
		}
		if _, submits := r.body.(submission); submits {
			parameter("Idempotency-Key", "header")
		}
		if r.body != nil {
			operation["requestBody"] = object{"content": s.content(r.body)}
		}
		if paths[path] == nil {
			paths[path] = object{}
		}
		paths[path][strings.ToLower(method)] = operation
	}
	return object{
		"openapi": "3.1.0", "info": object{"title": "Countersign", "version": "1"}, "paths": paths, "security": []object{{"token": []string{}}},
		"components": object{
			"schemas": components, "securitySchemes": object{"token": object{"type": "http", "scheme": "bearer"}},
			"responses": object{"Problem": object{"description": "Refused or failed, as RFC 9457 describes", "content": object{
				"application/problem+json": object{"schema": s.known[named["Problem"]]},
			}}},
		},
	}, s.err
}

func statuses() (all []any) {
	for _, status := range signals.Statuses() {
		all = append(all, string(status))
	}
	return all
}
