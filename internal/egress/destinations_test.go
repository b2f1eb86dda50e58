package egress

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/countersign/countersign/signals"
)

func TestForbiddenDestinations(t *testing.T) {
	sandbox := &signals.Sandbox{Watched: true, Egress: []string{"*.allowed.test:443"}}
	for source, want := range map[string][]string{
		"import requests\nrequests.get('https://api.test/v1')":          {"api.test"},
		"pd.read_csv(\"http://user:pw@Data.test:8080/a.csv\")":          {"data.test:8080"},
		"socket.create_connection(('db.test', 5432))":                   {"db.test:5432"},
		"curl -s api.test/x | head":                                     {"api.test"},
		"git clone https://code.test/a.git":                             {"code.test"},
		"await fetch(`https://a.allowed.test`); fetch('http://b.test')": {"b.test"},
		"curl http://a.allowed.test/":                                   {"a.allowed.test"},
		"curl -o out.json http://127.0.0.1:8000/ http://localhost:1":    nil,
		"import requests\n# see https://docs.test":                      nil,
		"svg = '<svg xmlns=\"http://www.w3.test/2000/svg\"/>'":          nil,
		"import socket, sqlite3\nsqlite3.connect('sales.db')":           nil,
	} {
		assert.Equal(t, want, ForbiddenDestinations(signals.Block{Code: source, Sandbox: sandbox}), source)
	}
	assert.Empty(t, ForbiddenDestinations(signals.Block{Code: "curl https://a.test", Sandbox: &signals.Sandbox{}}), "nothing halts an unwatched block")
}
