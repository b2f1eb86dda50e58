package code

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlyAPlainRevisionIsSimilar(t *testing.T) {
	const imports = "import pandas as pd\nimport matplotlib.pyplot as plt\n"
	const chart = imports + "df = pd.read_csv('sales.csv')\ndf.plot.bar(x='month', y='Total')\nplt.savefig('chart.png')\n"
	for _, c := range []struct {
		a, b    string
		revises bool
	}{
		{chart, imports + "df = pd.read_csv('sales.csv', sep=';')\nprint(df.columns)\ndf.plot.bar(x='month', y='total')\nplt.savefig('chart.png')\n", true},
		{chart, imports + "users = pd.read_json('users.json')\nprint(users.groupby('country').size())\n", false},
		{"pytest -q", "python -m pytest -q", true},
		{"print(totl)", "print(total)", true},
		{"import nump", "import numpy", true},
		{"ls missing", "rm -r build", false},
		{"", "", false},
	} {
		assert.Equal(t, c.revises, Similarity(c.a, c.b) >= PlainRevision, "%q and %q: %.2f", c.a, c.b, Similarity(c.a, c.b))
	}
}
