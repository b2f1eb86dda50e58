package code

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestLeadingImports(t *testing.T) {
	allowed := strings.Fields("os json numpy matplotlib matplotlib.pyplot typing")
	for program, want := range map[string]string{
		"import os, json\nimport numpy as np  # arrays\nprint(1)":                "os json numpy",
		"#!/usr/bin/env python\n\n\"\"\"Sums.\n\nimport json\n\"\"\"\nimport os": "os",
		"import os; import json; print(1)\nimport numpy":                         "os json",
		"from typing import (\n  List,  # (a note)\n  Dict,\n)\nimport os":       "typing os",
		"from matplotlib import pyplot as plt\r\nimport os\r\n":                  "matplotlib matplotlib.pyplot os",
		"import os\nos.environ['X'] = '1'\nimport numpy":                         "os",
		"import os, mine, json\nimport numpy":                                    "os",
		"from mine import os\nimport numpy":                                      "",
		"from . import os":                                                       "",
		"import os\nimport os":                                                   "os",
		"import numpy.evil":                                                      "",
		"try:\n    import numpy\nexcept ImportError: pass":                       "",
		"\"\"\"a\"\"\"; setup(); \"\"\"b\"\"\"\nimport os":                       "",
		"import os\n  import json":                                               "os",
		"import os \\\n, json":                                                   "",
		"":                                                                       "",
	} {
		assert.Equal(t, want, strings.Join(LeadingImports(program, allowed), " "), program)
	}
}
